"""A projection, not a measurement: the most that each call could gain from many cores.

Each call is timed on one thread. Then it is planned for many but still run on one, and the time
inside each launch is divided among the threads that its items could occupy. Everything else counts
in full. Items are taken to cost the same, and memory to keep up with the cores, which it does not.
Beside that stand the same with assumed costs of threads, and the measured gain on this machine.
"""

import contextlib
import statistics
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from unittest import mock

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks import matrices
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.tables import ABSENT, Row, duration, print_table, ratio, verdict
from msparse._sparse.convolution.pairs import Points, pairs_of
from msparse._sparse.convolution.windows import sliding
from msparse.interop.scipy import accelerate
from msparse.kernels_cpu import sharing
from msparse.kernels_cpu.compiler import jit
from msparse.kernels_cpu.compiler.threads import pool

TARGET, WORST_TARGET = 7, 3
LAUNCH_SECONDS, LOCKED_SECONDS = 5e-6, 10e-6  # the second is each tile's time with the GIL
ROW_LENGTH, WIDTH = 15, 16

# `A` is a random graph and `K` a 3-D Laplacian. `new(A)` is the same matrix without its plans.
CALLS = {
    "mv": "A @ x",
    "mm": "A @ X",
    "sparse @ sparse": "new(K) @ new(K)",
    "row sums": "A.sum(1)",
    "row gather": "A[rows]",
    "astype": "A.astype('float32')",
    "cg": "ms.linalg.cg(K, b, maxiter=30)",
    "COO to CSR": "new(C).to_csr()",
    "first transpose": "new(A).T",
    "A + A.T": "(B := new(A)) + B.T",
    "to_coo": "new(A).to_coo()",
    "column mask": "A[:, mask]",
    "optimize()": "new(A).optimize()",
    "x @ A": "x @ A",
    "sum(0)": "A.sum(0)",
    "var(0)": "A.var(0)",
    "checked construction": "ms.CSRTensor(S.indptr, S.indices, S.data, S.shape)",
    "abs": "abs(A)",
    "log1p": "ms.sparse.log1p(A)",
    "to_dense": "W.to_dense()",
    "cg with ic0": "ms.linalg.cg(K, b, M=factor, maxiter=10)",
    "dense training step": "train(scores, keep, labels)",
    "multigrid set-up": "ms.linalg.amg(new(K))",
    "SciPy switch": "in_scipy(triplets, x.numpy())",
    "convolution plan": "plan_convolutions(voxels)",
}
SERIAL = "cg with ic0"  # whose sweeps take one thread


def new(tensor: ms.SparseTensor) -> ms.SparseTensor:
    """The tensor, once it has forgotten its plans."""
    for owner in tensor._pattern, getattr(tensor._pattern, "csr", tensor._pattern):
        owner._plans.clear()
    return tensor


def train(scores: ms.Tensor, keep: ms.Tensor, labels: ms.Tensor) -> None:
    ms.cross_entropy(ms.relu(scores.detach().requires_grad_()) * keep, labels).backward()


def in_scipy(triplets: sp.coo_array, x: np.ndarray) -> None:
    with accelerate():
        matrix = triplets.tocsr()
        matrix = matrix + matrix.T
        matrix @ (x @ matrix)


def plan_convolutions(voxels: np.ndarray) -> None:
    """The pairs of a submanifold layer and of one with a stride of 2, for a new cloud."""
    shape = (1, *[int(voxels.max()) + 1] * 3)
    points = Points.from_sorted(list(voxels), shape, voxels.dtype)
    for stride in 1, 2:
        pairs_of(points, sliding(shape[1:], (3, 3, 3), stride, 1, 1), is_submanifold=stride == 1)


def operands(entries: int) -> dict[str, object]:
    """Each matrix has about so many entries in float64, and the dense scores so many in float32."""
    random, size = np.random.default_rng(0), entries // ROW_LENGTH
    graph = matrices.with_random_values(matrices.uniform_rows(size, ROW_LENGTH), "d")
    wide = matrices.with_random_values(matrices.uniform(entries // 1500, 6000, 0.25), "d")
    triplets = matrices.shuffled(graph)
    grid = matrices.laplacian(round((entries / 7) ** (1 / 3)), 3)
    sources = {"A": graph, "C": triplets, "K": grid, "W": wide}
    names = {name: ms.from_scipy(source) for name, source in sources.items()}
    scores, side = ms.randn(entries // 64, 64), round((entries / 30) ** 0.5)
    heights = side / 8 * (1 + np.sin(np.add.outer(np.arange(side), np.arange(side)) * 9 / side))
    sheet = np.stack([np.zeros_like(heights), *np.indices(heights.shape), heights], dtype=float)
    return (
        globals()
        | names
        | {
            "S": graph,
            "triplets": triplets,
            "x": ms.Tensor(random.random(size)),
            "X": ms.Tensor(random.random((size, WIDTH))),
            "b": ms.Tensor(random.random(grid.shape[0])),
            "rows": random.integers(size, size=size // 2),
            "mask": random.random(size) < 0.5,
            "factor": ms.linalg.ic0(names["K"]),
            "scores": scores,
            "keep": ms.rand(*scores.shape),
            "labels": ms.Tensor(random.integers(64, size=len(scores))),
            "voxels": sheet.reshape(4, -1).astype(np.int32),
        }
    )


@dataclass
class Ledger:
    """The seconds that the threads would save, and the fixed costs that they would add."""

    saved: float = 0.0
    added: float = 0.0

    def share(self, seconds: float, items: int, threads: int) -> None:
        if threads > 1 and items > 1:
            busiest = -(-items // threads) / items
            self.saved += seconds * (1 - busiest)
            self.added += LAUNCH_SECONDS


@contextlib.contextmanager
def planned_for(threads: int) -> Iterator[Ledger]:
    """Let calls plan for `threads`, but run each launch on this one."""
    ledger, written = Ledger(), sharing._written

    def launch(
        kernel: jit.ParallelKernel,
        count: int,
        offsets: np.ndarray | None,
        work: int,
        *arguments: object,
        threads: int = 0,
    ) -> None:
        start = perf_counter()
        kernel.compiled(0, 1, 1, work, count, offsets, *arguments)
        seconds, most = perf_counter() - start, jit.worker_count(work)
        ledger.share(seconds, count, min(threads or most, most))

    def tile(function: object, operands: Sequence[object], out: object) -> object:
        ledger.added += LOCKED_SECONDS * (out is not None)
        return written(function, operands, out)

    with (
        mock.patch.object(pool, "count", threads),
        mock.patch.object(sharing, "_written", tile),
        mock.patch.object(jit.ParallelKernel, "__call__", launch),
    ):
        yield ledger


def on_threads(threads: int, stopwatch: timing.Stopwatch) -> timing.Stopwatch:
    def timed(calls: int) -> float:
        with mock.patch.object(pool, "count", threads):
            return stopwatch(calls)

    return timed


def projected(threads: int, stopwatch: timing.Stopwatch) -> timing.Stopwatch:
    def timed(calls: int) -> float:
        with planned_for(threads) as ledger:
            return stopwatch(calls) - ledger.saved / calls

    return timed


def gains(call: timing.Stopwatch, threads: int, seconds: float) -> tuple[float, list[float]]:
    """The seconds on one thread, and the three gains. No real thread spins beside a projection."""
    alone, together = on_threads(1, call), on_threads(min(threads, pool.count), call)
    one, measured = timing.medians([alone, together], seconds, warm_up_calls=2)
    again, least = timing.medians([alone, projected(threads, call)], seconds, warm_up_calls=1)
    with planned_for(threads) as ledger:
        call(1)
    return again, [one / measured, again / (least + ledger.added), again / least]


def rows(names: list[str], entries: int, threads: int, seconds: float) -> Iterator[Row]:
    known, table = operands(entries), []
    for name in names:
        one, found = gains(timing.of_code(CALLS[name], known), threads, seconds)
        table.append(found)
        target = None if name == SERIAL else WORST_TARGET
        yield name, duration(one), *map(ratio, found), verdict(target, found[-1])
    means = [statistics.geometric_mean(column) for column in zip(*table, strict=True)]
    yield "Geometric mean", ABSENT, *map(ratio, means), verdict(TARGET, means[-1])


def run(
    *, only: Sequence[str] = (), entries: int = 6_000_000, threads: int = 16, seconds: float = 1.0
) -> None:
    warnings.simplefilter("ignore", ms.linalg.ConvergenceWarning)
    print_machine("scipy")
    measured = f"Measured on {min(threads, pool.count)}"
    projections = f"Projected for {threads}, with fixed costs", f"Projected for {threads}, at most"
    table = rows(select(CALLS, only), entries, threads, seconds)
    print_table(["Call", "One thread", measured, *projections, "Target"], table)
