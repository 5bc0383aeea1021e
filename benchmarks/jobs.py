"""Time whole programs with their usual library, and again with the one line that brings msparse."""

import argparse
import json
import statistics
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import numpy as np
from scipy.sparse.linalg import lsqr, svds

from benchmarks import matrices, report
from benchmarks.__main__ import positive
from benchmarks.machine import processor, versions
from msparse.interop.scipy import accelerate

ENTRIES = 3_000_000
MEAN_TARGET, WORST_TARGET = 1.7, 1.0
SIDES = {"usual": lambda counts: counts, "msparse": accelerate}


def topics(counts: Any) -> np.ndarray:
    return np.arange(counts.shape[0]) % matrices.TOPICS


def truncated_svd(counts: Any) -> Any:
    from sklearn.decomposition import TruncatedSVD

    return TruncatedSVD(20, random_state=0).fit(counts).singular_values_


def nmf(counts: Any) -> Any:
    from sklearn.decomposition import NMF

    return NMF(10, max_iter=30, tol=0, random_state=0).fit(counts).reconstruction_err_


def logistic_regression(counts: Any) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=30).fit(counts, topics(counts)).score(counts, topics(counts))


# Each returns numbers on which both sides must agree.
JOBS: dict[str, Callable[[Any], Any]] = {
    "TruncatedSVD": truncated_svd,
    "NMF": nmf,
    "LogisticRegression": logistic_regression,
    "svds": lambda counts: svds(counts, k=10, rng=0)[1],
    "lsqr": lambda counts: lsqr(counts, topics(counts).astype(float), damp=10)[4],
}


def run_here(job: str, side: str, entries: int) -> dict[str, Any]:
    """The second call is timed, since the first imports libraries and loads kernels."""
    warnings.simplefilter("ignore")  # of iterations that are capped on purpose
    counts = matrices.word_counts(entries)
    JOBS[job](SIDES[side](counts))
    started, started_cpu = perf_counter(), process_time()
    answer = JOBS[job](SIDES[side](counts))
    seconds = {"wall": perf_counter() - started, "cpu": process_time() - started_cpu}
    return seconds | {"answer": np.ravel(answer).tolist()}


def run_apart(job: str, side: str, entries: int) -> dict[str, Any]:
    """In a new process, so that neither side meets the other's threads."""
    call = f"print(jobs.json.dumps(jobs.run_here({job!r}, {side!r}, {entries})))"
    command = [sys.executable, "-c", f"from benchmarks import jobs; {call}"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))


def table(names: list[str], entries: int, rounds: int) -> Iterator[str]:
    yield "| Job | Usual | With msparse | Speed-up | Processor time saved | Target |"
    yield "| --- | --- | --- | --- | --- | --- |"
    speedups = []
    for job in names:
        runs = [[run_apart(job, side, entries) for side in SIDES] for _ in range(rounds)]
        usual, ours = zip(*runs, strict=True)
        np.testing.assert_allclose(ours[0]["answer"], usual[0]["answer"], rtol=1e-3, err_msg=job)
        wall, cpu = (
            [statistics.median(run[clock] for run in side) for side in (usual, ours)]
            for clock in ("wall", "cpu")
        )
        speedups.append(wall[0] / wall[1])
        cells = (
            *map(report.duration, wall),
            report.ratio(speedups[-1]),
            f"{1 - cpu[1] / cpu[0]:.0%}",
        )
        yield f"| {job} | {' | '.join(cells)} | {report.verdict(WORST_TARGET, speedups[-1])} |"
    mean = statistics.geometric_mean(speedups)
    yield f"| Geometric mean | | | {report.ratio(mean)} | | {report.verdict(MEAN_TARGET, mean)} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), help="jobs to time")
    parser.add_argument("--entries", type=positive, default=ENTRIES, help="of the count matrix")
    parser.add_argument("--rounds", type=positive, default=3, help="processes for each side")
    options = parser.parse_args(arguments)
    print(f"{processor()}; {versions([])}\n")
    for line in table(options.only, options.entries, options.rounds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
