"""Grouped GEMM beside MKL, PyTorch and NumPy. It writes tables and raw JSON."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from tqdm import tqdm

from benchmarks.harness.command import select
from benchmarks.harness.machine import CORES
from benchmarks.harness.processes import in_turns
from benchmarks.harness.tables import paragraphs
from benchmarks.libraries import SUBJECT
from benchmarks.suite import report
from benchmarks.suite.checks import WrongResultError
from benchmarks.suite.gemm_problems import COMPARISONS_ON, Comparison, Problem
from benchmarks.suite.measure import turn
from benchmarks.suite.results import Case, Run, Timing
from benchmarks.suite.worker import Worker, new_run, workers_of


def measure(
    case: Case, method: str, problem: Problem, workers: list[Worker], rounds: int, seconds: float
) -> None:
    """A library that fails or gives a wrong result gets no time."""
    expected, timings = problem.expected(), {}
    for worker in workers:
        with turn([case], worker):
            call, found = worker.ask("set_up_and_run_gemm", method, problem)
            try:
                expected.check(found)
            except WrongResultError as error:
                case.failures.append(f"{worker.name}: wrong result: {error}")
            else:
                timings[worker] = Timing(worker.name, call)
    for worker, timing in in_turns(list(timings.items()), rounds):
        with worker.awake():
            timing.rounds.append(worker.ask("median_seconds", timing.call, seconds, True))
    case.timings = list(timings.values())


def write(results: Run, comparisons: list[Comparison], folder: Path) -> None:
    summary, tables = [], []
    for each in comparisons:
        cases = [case for case in results.cases if case.operation in each.workloads]
        summary += report.target_rows(each.title, each.target, cases, results.processor)
        tables.append(report.case_section(each.title, cases, results.peers))
    digest = paragraphs(
        report.machine_section(results),
        report.summary_section(summary),
        report.failure_section(results),
    )
    text = paragraphs("# Grouped GEMM benchmark", digest, *tables)
    (folder / "gemm.md").write_text(text + "\n", encoding="utf-8")
    results.save(folder / "gemm.json")
    print(paragraphs(digest, f"Wrote gemm.md and gemm.json in {folder}"))


def run(
    *,
    only: Sequence[str] = (),
    transposes: Sequence[str] = ("NN", "NT", "TN", "TT"),
    dtypes: Sequence[str] = ("float32", "float64"),
    device: str = "cpu",
    threads: int = CORES,
    rounds: int = 5,
    seconds: float = 0.02,
    output: Path = Path("benchmark-results"),
) -> int:
    offered = {name: each for each in COMPARISONS_ON[device] for name in each.workloads}
    names = select(offered, only)
    peers = sorted({peer for name in names for peer in offered[name].peers})
    results = new_run(peers, device, threads, rounds)
    output.mkdir(parents=True, exist_ok=True)
    try:
        with workers_of(results, threads) as workers:
            for name, dtype, letters in tqdm(list(product(names, dtypes, transposes)), unit="case"):
                comparison = offered[name]
                case = Case(name, f"{name}, {letters}", dtype)
                rivals = [each for each in workers if each.name in (SUBJECT, *comparison.peers)]
                problem = Problem(comparison.workloads[name], letters, dtype)
                measure(case, comparison.method, problem, rivals, rounds, seconds)
                results.cases.append(case)
    except BaseException as error:
        results.machine["Incomplete, stopped by"] = repr(error)
        raise
    finally:
        write(results, COMPARISONS_ON[device], output)
    return results.exit_status
