"""Sparse products and operations on patterns, beside MKL, GraphBLAS, PyTorch and SciPy.

It writes tables, raw JSON and a chart. `--only` and `--skip` name matrices.
"""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness.command import select
from benchmarks.harness.machine import CORES
from benchmarks.libraries import PEERS_ON
from benchmarks.matrices import suite
from benchmarks.suite import report
from benchmarks.suite.measure import Settings, measure_first_calls, measure_suite
from benchmarks.suite.operations import OPERATIONS_ON, WIDTHS_ON
from benchmarks.suite.worker import new_run, workers_of


def run(
    *,
    matrices: Path | None = None,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    operations: Sequence[str] = (),
    peers: Sequence[str] = (),
    columns: Sequence[int] = (),
    dtypes: Sequence[str] = ("float32", "float64"),
    device: str = "cpu",
    threads: int = CORES,
    rounds: int = 3,
    seconds: float = 0.02,
    first_calls: bool = True,
    output: Path = Path("benchmark-results"),
) -> int:
    offered = suite(matrices, device)
    skipped = select(offered, skip) if skip else []
    chosen = {name: offered[name] for name in select(offered, only) if name not in skipped}
    operations, columns = select(OPERATIONS_ON[device], operations), columns or WIDTHS_ON[device]
    settings = Settings(operations, dtypes, columns, threads, rounds, seconds, device)
    results = new_run(select(PEERS_ON[device], peers), device, threads, rounds)
    output.mkdir(parents=True, exist_ok=True)
    try:
        with workers_of(results, threads) as workers:
            for case in measure_suite(chosen, workers, settings):
                results.cases.append(case)
        if first_calls and device == "cpu":
            results.first_calls = measure_first_calls(settings)
    except BaseException as error:
        results.machine["Incomplete, stopped by"] = repr(error)
        raise
    finally:
        report.write(results, output)
    print(report.digest(results, output))
    return results.exit_status
