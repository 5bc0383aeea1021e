"""Bytes and times of distributed products on a local Dask cluster."""

import logging
import operator
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

import msparse as ms
from benchmarks import matrices
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.tables import Row, duration, print_table
from msparse.interop.dask import distribute

MATRICES: matrices.Suite = {
    "laplacian-100x100": partial(matrices.laplacian, 100, 2),
    "laplacian-100x100x100": partial(matrices.laplacian, 100, 3),
    "uniform-500000-by-16": partial(matrices.uniform_rows, 500_000, 16),
    "uniform-20000-by-2000": partial(matrices.uniform_rows, 20_000, 2000),
}
COLUMNS = 16


def loopback_bytes() -> int:
    """All that this machine has sent to itself, so keep other local servers quiet."""
    counters = psutil.net_io_counters(pernic=True)
    return sum(counters[name].bytes_sent for name in ("lo", "lo0") if name in counters)


def cost(operation: Callable[[], object], rounds: int) -> tuple[str, str]:
    """The median megabytes and time of a call."""
    moved = []

    def stopwatch(calls: int) -> float:
        sent, seconds = loopback_bytes(), timing.seconds_per_call(operation, calls)
        moved.append((loopback_bytes() - sent) / calls)
        return seconds

    seconds = timing.median(stopwatch, 0, warm_up_calls=0, fewest_samples=rounds)
    return f"{statistics.median(moved) / 1e6:.2f}", duration(seconds)


def lazy_cost(matrix: object, shape: tuple[int, ...], rounds: int) -> tuple[str, str]:
    """Each operand is the last product, since workers would keep their copies of a repeated one."""
    last = da.ones(shape)

    def step() -> None:
        nonlocal last
        last = (matrix @ last).persist()
        wait(last)

    step()
    return cost(step, rounds)


def rows(name: str, client: Client, workers: int, rounds: int) -> Iterator[Row]:
    reference = matrices.with_random_values(MATRICES[name](), "float64")
    local, entries = ms.from_scipy(reference), f"{reference.nnz:,}"
    vector = matrices.random_values(local.shape[0], seed=2)
    dense = matrices.random_values((local.shape[0], COLUMNS), seed=2)
    copies = []
    yield name, entries, "`distribute`", *cost(lambda: copies.append(distribute(local, client)), 1)
    with copies[0] as remote:
        for label, there, here, expected, operand in [
            ("mv", remote, local, reference, vector),
            ("transposed mv", remote.T, local.T, reference.T, vector),
            (f"mm, {COLUMNS} columns", remote, local, reference, dense),
        ]:
            if not np.allclose((there @ operand).asnumpy(), expected @ operand):
                raise RuntimeError(f"{label} of {name} differs from SciPy's")
            cells = ["", "", label, *cost(partial(operator.matmul, there, operand), rounds)]
            cells.extend(lazy_cost(there, operand.shape, rounds))
            for threads in (1, workers):
                ms.set_num_threads(threads)
                _, time = cost(partial(operator.matmul, here, operand), rounds)
                cells.append(time)
            yield cells


def run(
    *, only: Sequence[str] = (), workers: int = 2, rounds: int = 5, via_scheduler: bool = False
) -> None:
    names = select(MATRICES, only)
    print_machine("distributed")
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster, direct_to_workers=not via_scheduler) as client:
        distribute(matrices.laplacian(10, 2), client).sum()  # so that workers import msparse
        header = ["Matrix", "Entries", "Product", "MB", "NumPy", "MB", "dask.array"]
        header += ["Serial", "Threaded"]
        print_table(header, (row for name in names for row in rows(name, client, workers, rounds)))
