"""Time grouped GEMM beside MKL, PyTorch and NumPy, and write tables and raw JSON."""

import argparse
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from itertools import product

from tqdm import tqdm

from benchmarks import machine, report
from benchmarks.__main__ import add_shared_options, require_device, select, start_workers
from benchmarks.checks import WrongResultError
from benchmarks.gemm.problems import ROWS_ON, TRANSPOSES, Problem, Row
from benchmarks.libraries import PEERS, SUBJECT
from benchmarks.measure import turn
from benchmarks.results import Case, Run, Timing, grouped
from benchmarks.worker import Worker


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gemm",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add_shared_options(parser)
    parser.set_defaults(rounds=5)
    add = parser.add_argument
    add("--only", nargs="+", metavar="NAME", help="workloads to time, if not all")
    add("--transposes", nargs="+", choices=TRANSPOSES, default=TRANSPOSES, help="of a and b")
    return parser


def measure_rows(
    rows: list[Row], workers: list[Worker], options: argparse.Namespace
) -> Iterator[Case]:
    workloads = [(row, name) for row in rows for name in row.workloads if name in options.only]
    choices = list(product(workloads, options.dtypes, options.transposes))
    for (row, name), dtype, transposes in tqdm(choices, unit="case"):
        case = Case(row.title, f"{name}, {transposes}", dtype)
        rivals = [worker for worker in workers if worker.library in (SUBJECT, *row.peers)]
        timed = check(case, row.method, Problem(row.workloads[name], transposes, dtype), rivals)
        for _ in range(options.rounds):
            timed.reverse()
            for worker, timing in timed:
                with worker.awake():
                    seconds = worker.ask("median_seconds", timing.call, options.budget, True)
                timing.rounds.append(seconds)
        case.timings = [timing for _, timing in timed]
        yield case


def check(
    case: Case, method: str, problem: Problem, workers: list[Worker]
) -> list[tuple[Worker, Timing]]:
    """Sets up each library's call. One that fails or gives a wrong result gets no time."""
    expected, passed = problem.expected(), []
    for worker in workers:
        with turn([case], worker):
            call, found = worker.ask("set_up_and_run_gemm", method, problem)
            try:
                expected.check(found)
            except WrongResultError as error:
                case.failures.append(f"{worker.library}: wrong result: {error}")
            else:
                passed.append((worker, Timing(worker.library, call)))
    return passed


def summary_section(run: Run, rows: list[Row]) -> str:
    cases = grouped(run.cases, "operation")
    return report.section(
        "Summary",
        "Speed of msparse over the fastest peer in each case.",
        ["Work", *report.SUMMARY_COLUMNS],
        (
            line
            for row in rows
            for line in report.target_rows(row.title, row.target, cases.get((row.title,), []))
        ),
    )


def case_sections(run: Run) -> Iterator[str]:
    for (title,), cases in grouped(run.cases, "operation").items():
        libraries = [name for name in (SUBJECT, *run.peers) if any(c.best(name) for c in cases)]
        lines = (
            [
                case.label,
                case.dtype,
                *(report.time_of(case.best(library)) for library in libraries),
                report.ratio(case.speedup),
            ]
            for case in cases
        )
        yield report.section(title, "", ["Workload", "dtype", *libraries, "Speed"], lines)


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    device, output, rows = options.device, options.output, ROWS_ON[options.device]
    offered = [name for row in rows for name in row.workloads]
    try:
        options.only = select(options.only, offered, device)
    except ValueError as error:
        parser.error(str(error))
    require_device(parser, device)
    rows = [row for row in rows if row.workloads.keys() & options.only]
    peers = sorted({peer for row in rows for peer in row.peers})
    versioned = [peer for peer in peers if peer in PEERS]
    run = Run(machine.describe(options.threads, options.rounds, versioned), peers, device)
    output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        run.cases += measure_rows(rows, start_workers(run, options.threads, stack), options)

    summary = report.machine_section(run), summary_section(run, rows), report.failure_section(run)
    parts = "# Grouped GEMM benchmark", *summary, *case_sections(run)
    (output / "gemm.md").write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")
    (output / "gemm.json").write_text(json.dumps(asdict(run), indent=1))
    print(*filter(None, summary), f"Wrote gemm.md and gemm.json in {output}", sep="\n\n")
    return int(any(case.has_fault for case in run.cases))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave no suspended process behind
    sys.exit(main())
