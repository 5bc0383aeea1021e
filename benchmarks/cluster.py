"""Bytes and times of distributed products on a local cluster: `python -m benchmarks.cluster`."""

import argparse
import logging
import operator
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import psutil
from distributed import Client, LocalCluster

import msparse as ms
from benchmarks import machine, matrices
from msparse.interop.dask import distribute

MATRICES: matrices.Suite = {
    "laplacian-100x100": partial(matrices.laplacian, 100, 2),
    "laplacian-100x100x100": partial(matrices.laplacian, 100, 3),
    "uniform-500000-by-16": partial(matrices.uniform_rows, 500_000, 16),
    "uniform-20000-by-2000": partial(matrices.uniform_rows, 20_000, 2000),
}
COLUMNS = 16
HEADINGS = ["Matrix", "Entries", "Product", "MB moved", "Cluster ms", "Serial ms", "Threaded ms"]


def loopback_bytes() -> int:
    """All that this machine has sent to itself, so keep other local servers quiet."""
    counters = psutil.net_io_counters(pernic=True)
    return sum(counters[name].bytes_sent for name in ("lo", "lo0") if name in counters)


def measure(operation: Callable[[], object], rounds: int) -> tuple[float, float]:
    """The median milliseconds and megabytes of a call."""
    samples = []
    for _ in range(rounds):
        sent, start = loopback_bytes(), time.perf_counter()
        operation()
        samples.append((time.perf_counter() - start, loopback_bytes() - sent))
    seconds, moved = map(statistics.median, zip(*samples, strict=True))
    return 1e3 * seconds, moved / 1e6


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(name: str, client: Client, workers: int, rounds: int) -> None:
    reference = matrices.with_random_values(MATRICES[name](), "float64")
    local, entries = ms.from_scipy(reference), f"{reference.nnz:,}"
    vector = matrices.random_values(local.shape[0], seed=2)
    dense = matrices.random_values((local.shape[0], COLUMNS), seed=2)
    copies = []
    milliseconds, moved = measure(lambda: copies.append(distribute(local, client)), 1)
    print_row(name, entries, "`distribute`", f"{moved:.1f}", f"{milliseconds:.0f}", "", "")
    with copies[0] as remote:
        for label, there, here, expected, operand in [
            ("mv", remote, local, reference, vector),
            ("transposed mv", remote.T, local.T, reference.T, vector),
            (f"mm, {COLUMNS} columns", remote, local, reference, dense),
        ]:
            if not np.allclose((there @ operand).asnumpy(), expected @ operand):
                raise RuntimeError(f"{label} of {name} differs from SciPy's")
            milliseconds, moved = measure(partial(operator.matmul, there, operand), rounds)
            local_times = []
            for threads in (1, workers):
                ms.set_num_threads(threads)
                local_time, _ = measure(partial(operator.matmul, here, operand), rounds)
                local_times.append(f"{local_time:.3g}")
            print_row("", "", label, f"{moved:.2f}", f"{milliseconds:.0f}", *local_times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matrices", nargs="+", choices=MATRICES, default=list(MATRICES))
    parser.add_argument("--workers", type=int, default=2, help="processes of one thread each")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--via-scheduler", action="store_true", help="Dask's default route")
    options = parser.parse_args()
    cluster = LocalCluster(
        n_workers=options.workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster, direct_to_workers=not options.via_scheduler) as client:
        distribute(matrices.laplacian(10, 2), client).sum()  # so that workers import msparse
        print(machine.processor(), machine.versions([]), sep="\n", end="\n\n")
        print_row(*HEADINGS)
        print_row(*["---"] * len(HEADINGS))
        for name in options.matrices:
            compare(name, client, options.workers, options.rounds)


if __name__ == "__main__":
    main()
