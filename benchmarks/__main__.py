"""Time msparse's public calls beside its peers, and write tables, raw JSON and a chart."""

import argparse
import os
import signal
import sys
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

import msparse as ms
from benchmarks import machine, matrices, report
from benchmarks.libraries import PEERS, PEERS_ON, SUBJECT, is_installed
from benchmarks.measure import Settings, measure_first_calls, measure_suite
from benchmarks.operations import OPERATIONS, OPERATIONS_ON, WIDTHS_ON
from benchmarks.results import Run
from benchmarks.worker import LibraryError, Worker


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    add, dtypes = parser.add_argument, ["float32", "float64"]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    add("--device", choices=OPERATIONS_ON, default="cpu", help="where the products run")
    add("--output", type=Path, metavar="DIR", default="benchmark-results", help="where to write")
    add("--dtypes", nargs="+", choices=dtypes, default=dtypes, help="of the values")
    add("--threads", type=positive, default=cores, help="for every library")
    add("--rounds", type=positive, default=3, help="turns that each library takes on a case")
    add("--budget", type=float, default=0.02, help="seconds of samples for a call in a round")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add_shared_options(parser)
    add = parser.add_argument
    add("--matrices", type=Path, metavar="DIR", help="SciPy .npz files, in place of mid-size ones")
    add("--only", nargs="+", metavar="GLOB", default=["*"], help="names of matrices to time")
    add("--skip", nargs="+", metavar="GLOB", default=[], help="names of matrices to leave out")
    add("--operations", nargs="+", choices=OPERATIONS, help="to time, if not all")
    add("--peers", nargs="+", choices=PEERS, help="to compare with, if not all")
    add("--columns", nargs="+", type=positive, help=f"dense columns in mm, if not {WIDTHS_ON}")
    add("--no-first-calls", action="store_true", help="skip the CPU's disk cache timings")
    return parser


def select_matrices(options: argparse.Namespace) -> matrices.Suite:
    suite = matrices.suite(options.matrices, options.device)
    for glob in options.only:
        if not any(fnmatch(name, glob) for name in suite):
            raise ValueError(f"no matrix matches {glob!r}; there are {', '.join(suite)}")
    return {
        name: make
        for name, make in suite.items()
        if any(fnmatch(name, glob) for glob in options.only)
        and not any(fnmatch(name, glob) for glob in options.skip)
    }


def select(chosen: list[str] | None, offered: list[str], device: str) -> list[str]:
    for name in chosen or []:
        if name not in offered:
            raise ValueError(f"{name} is not timed on {device}; there are {', '.join(offered)}")
    return chosen or offered


def require_device(parser: argparse.ArgumentParser, device: str) -> None:
    if device == "cuda" and not ms.cuda_is_available():
        parser.error("--device cuda needs an NVIDIA GPU and msparse's cuda12 or cuda13 extra")


def start_workers(run: Run, threads: int, stack: ExitStack) -> list[Worker]:
    """msparse's worker, then those of the peers that can run here."""
    workers = [stack.enter_context(Worker(SUBJECT, threads, run.device))]
    if run.device == "cuda":
        with workers[0].awake():
            run.machine |= workers[0].ask("describe_gpu")
    for peer in run.peers.copy():
        try:
            workers.append(stack.enter_context(Worker(peer, threads, run.device)))
        except LibraryError as error:
            run.machine[f"Peer skipped, {peer}"] = str(error)
            run.peers.remove(peer)
    return workers


def run_benchmark(
    suite: matrices.Suite, peers: list[str], settings: Settings, output: Path, first_calls: bool
) -> Run:
    installed = [peer for peer in peers if is_installed(peer)]
    description = machine.describe(settings.threads, settings.rounds, installed)
    if missing := [peer for peer in peers if peer not in installed]:
        description["Peers skipped, not installed"] = ", ".join(missing)
    run = Run(description, installed, settings.device)
    output.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as stack:
            workers = start_workers(run, settings.threads, stack)
            for case in measure_suite(suite, workers, settings):
                run.cases.append(case)
        if first_calls:
            run.first_calls = measure_first_calls(settings)
    except BaseException as error:
        description["Incomplete, stopped by"] = repr(error)
        raise
    finally:
        report.write(run, output)
    return run


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    device = options.device
    try:
        suite = select_matrices(options)
        operations = select(options.operations, list(OPERATIONS_ON[device]), device)
        peers = select(options.peers, PEERS_ON[device], device)
    except ValueError as error:
        parser.error(str(error))
    require_device(parser, device)
    settings = Settings(
        operations,
        options.dtypes,
        options.columns or WIDTHS_ON[device],
        options.threads,
        options.rounds,
        options.budget,
        device,
    )
    first_calls = device == "cpu" and not options.no_first_calls
    run = run_benchmark(suite, peers, settings, options.output, first_calls)
    print(report.digest(run, options.output))
    return int(any(case.has_fault for case in run.cases))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave no suspended process behind
    sys.exit(main())
