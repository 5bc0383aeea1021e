"""Time calls of libraries that stand on SciPy, with and without the switch."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.__main__ import positive
from benchmarks.apart import run_apart
from benchmarks.machine import processor, versions
from benchmarks.switch.jobs import JOBS, TARGETED
from msparse.interop.scipy import accelerate

MEAN_TARGET, WORST_TARGET = 1.7, 0.95
PIPELINE = Path(__file__).parents[2] / "examples" / "text_topics.py"
_LEAST_SECONDS = 1.0


def run_here(job: str, is_on: bool, entries: int) -> dict[str, Any]:
    """Calls are timed from the second, since the first imports libraries and loads kernels."""
    call, samples = JOBS[job](entries), []
    with (
        warnings.catch_warnings(action="ignore"),
        accelerate() if is_on else contextlib.nullcontext(),
    ):
        answer = call()
        while sum(samples) < _LEAST_SECONDS and len(samples) < 9:
            started = perf_counter()
            call()
            samples.append(perf_counter() - started)
    return {"seconds": statistics.median(samples), "answer": np.ravel(answer).tolist()}


def time_job(job: str, is_on: bool, entries: int) -> dict[str, Any]:
    if job in JOBS:
        return run_apart("switch.__main__", "run_here", job, is_on, entries)
    command = [
        sys.executable,
        *["-m", "msparse", "run"] * is_on,
        PIPELINE,
        f"--texts={entries // 100}",
    ]
    started = perf_counter()
    printed = subprocess.check_output(command, cwd=PIPELINE.parents[1])
    return {"seconds": perf_counter() - started, "answer": printed}


def table(names: list[str], entries: int, rounds: int) -> Iterator[str]:
    yield "| Job | Usual | With the switch | Speed-up | Target |"
    yield "| --- | --- | --- | --- | --- |"
    speedups = {}
    for job in names:
        runs = [[time_job(job, is_on, entries) for is_on in (False, True)] for _ in range(rounds)]
        if runs[0][0]["answer"] != runs[0][1]["answer"]:
            raise AssertionError(f"the switch changes the answer of {job}")
        seconds = [
            statistics.median(it["seconds"] for it in side) for side in zip(*runs, strict=True)
        ]
        speedup = speedups[job] = seconds[0] / seconds[1]
        cells = *map(report.duration, seconds), report.ratio(speedup)
        yield f"| {job} | {' | '.join(cells)} | {report.verdict(WORST_TARGET, speedup)} |"
    if speedups.keys() >= TARGETED.keys():
        mean = statistics.geometric_mean(speedups[job] for job in TARGETED)
        cells = report.ratio(mean), report.verdict(MEAN_TARGET, mean)
        yield f"| Geometric mean of the first {len(TARGETED)} | | | {' | '.join(cells)} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.switch", description=__doc__)
    names = [*JOBS, PIPELINE.name]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="jobs to time")
    parser.add_argument("--entries", type=positive, default=3_000_000, help="of the matrices")
    parser.add_argument("--rounds", type=positive, default=3, help="processes for each side")
    options = parser.parse_args(arguments)
    print(f"{processor()}; {versions([])}\n")
    for line in table(options.only, options.entries, options.rounds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
