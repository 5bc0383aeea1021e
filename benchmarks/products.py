"""Sparse products and other operations, beside MKL, AOCL-Sparse, GraphBLAS, PyTorch and SciPy.

It writes tables, raw JSON and a chart. `--only` and `--skip` name matrices. AOCL-Sparse takes part
only with `--aocl`.
"""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness.command import UsageError, select
from benchmarks.harness.machine import CORES
from benchmarks.libraries import PEERS_ON
from benchmarks.matrices import suite
from benchmarks.suite import report
from benchmarks.suite.measure import Settings, measure_first_calls, measure_suite
from benchmarks.suite.operations import OPERATIONS_ON, WIDTHS_ON
from benchmarks.suite.worker import new_run, workers_of


def choose_peers(texts: Sequence[str], device: str, aocl: Path | None) -> list[str]:
    peers = select(PEERS_ON[device], texts)
    if aocl and not aocl.is_file():
        raise UsageError(f"--aocl needs AOCL-Sparse's shared library, and {aocl} is not a file")
    if not aocl and texts and "aocl" in peers:
        raise UsageError("the peer aocl needs --aocl, the path of its shared library")
    return [peer for peer in peers if aocl or peer != "aocl"]


def run(
    *,
    matrices: Path | None = None,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    operations: Sequence[str] = (),
    peers: Sequence[str] = (),
    aocl: Path | None = None,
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
    results = new_run(choose_peers(peers, device, aocl), device, threads, rounds)
    if "aocl" in results.peers:
        results.machine["AOCL-Sparse"] = aocl.name
    output.mkdir(parents=True, exist_ok=True)
    try:
        with workers_of(results, threads, aocl) as workers:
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
