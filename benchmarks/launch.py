"""What calls on a GPU cost the host: its time, its launches, and its waits for the GPU.

With `--simulate` it runs on the tests' driver, which then executes nothing, and counts the launches
and waits. A real driver adds its own few microseconds to each launch, and the time of each wait.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks.harness import timing
from benchmarks.harness.command import ROOT
from benchmarks.harness.tables import ABSENT, Row, duration, judged, print_table
from benchmarks.matrices import laplacian, uniform_rows
from msparse import linalg
from msparse.sparse.nn import functional

Call = Callable[[], object]

WARM_UP_CALLS = 3  # by which every plan is built
BATCH_SECONDS = 2e-3  # so few calls that a real GPU's queue never fills
# Both end a batch of cg's iterations. Otherwise the rest of that batch would run, and be counted.
FEW_ITERATIONS, MORE_ITERATIONS = 29, 53


class Cost(NamedTuple):
    seconds: float
    launches: float | None = None  # only the simulated driver counts
    waits: float | None = None


def on_gpu(matrix: sp.sparray) -> ms.SparseTensor:
    return ms.from_scipy(matrix.tocsr().astype(np.float32)).to("cuda")


def product(*columns: int) -> Call:
    matrix, dense = on_gpu(uniform_rows(20_000, 4)), ms.ones(20_000, *columns, device="cuda")
    return lambda: matrix @ dense


def segment_mm() -> Call:
    x, weights = ms.ones(10**6, 64, device="cuda"), ms.ones(1000, 64, 64, device="cuda")
    cuts = np.sort(np.random.default_rng(0).integers(len(x), size=len(weights) - 1))
    offsets = np.concatenate([[0], cuts, [len(x)]])
    return lambda: ms.segment_mm(x, offsets, weights)


def bmm() -> Call:
    batch = ms.ones(4096, 64, 64, device="cuda")
    return lambda: ms.bmm(batch, batch)


def sweep() -> Call:
    matrix, b = on_gpu(sp.tril(laplacian(1000, 2))), ms.ones(1000**2, device="cuda")
    matrix.is_coalesced()  # the only part of its plan that the GPU computes
    return lambda: linalg.solve_triangular(matrix, b)


def cg(iterations: int) -> Call:
    # With noise for `b` the residual falls from the start, so every solve ends with the same check.
    noise = np.random.default_rng(0).standard_normal(70**2, np.float32)
    matrix, b = on_gpu(laplacian(70, 2)), ms.tensor(noise, device="cuda")

    def solve() -> None:
        with warnings.catch_warnings(action="ignore", category=linalg.ConvergenceWarning):
            if (done := linalg.cg(matrix, b, maxiter=iterations).iterations) != iterations:
                raise RuntimeError(f"cg stopped after {done} of {iterations} iterations")

    return solve


def attention(heads: int) -> Call:
    links = on_gpu(uniform_rows(200, 4))
    leaves = [ms.ones(heads, 200, 16, device="cuda", requires_grad=True) for _ in range(3)]
    (queries, keys, values), seed = leaves, ms.ones(heads, 200, 16, device="cuda")

    def step() -> None:
        scores = ms.sparse.masked_matmul(queries, keys.transpose(1, 2), links)
        functional.softmax(scores).mm(values).backward(seed)
        for leaf in leaves:
            leaf.grad = None

    return step


def prepared(call: Call, idling: ModuleType | None) -> Call:
    for _ in range(WARM_UP_CALLS):
        call()
    return idling.rehearsed(call) if idling else call


def cost_of(call: Call, seconds: float, idling: ModuleType | None) -> Cost:
    def stopwatch(calls: int) -> float:
        ms.synchronize("cuda")
        return timing.seconds_per_call(call, calls)

    host = timing.median(stopwatch, seconds, batch_seconds=BATCH_SECONDS)
    return Cost(host, *idling.launches_and_waits(call)) if idling else Cost(host)


def of_one_iteration(few: Cost, more: Cost) -> Cost:
    """The difference of two solves leaves out their start and their last check."""
    iterations = MORE_ITERATIONS - FEW_ITERATIONS
    known = (pair for pair in zip(few, more, strict=True) if None not in pair)
    return Cost(*((larger - smaller) / iterations for smaller, larger in known))


def row(name: str, cost: Cost, **most: float | None) -> Row:
    """`most` has the targets, by the fields of `Cost`."""
    counts = (ABSENT if count is None else f"{count:.3g}" for count in cost[1:])
    verdicts = [
        judged(duration(limit) if field == "seconds" else f"{limit:g} {field}", found <= limit)
        for field, limit in most.items()
        if limit is not None and (found := getattr(cost, field)) is not None
    ]
    return name, duration(cost.seconds), *counts, "; ".join(verdicts) or ABSENT


def rows(seconds: float, idling: ModuleType | None) -> Iterator[Row]:
    # These need their kernels to have run. The others are too large to simulate, and do not.
    small = product(), product(64), cg(FEW_ITERATIONS), cg(MORE_ITERATIONS)
    mv, mm, few, more, one_head, eight_heads = (
        prepared(call, idling) for call in (*small, attention(1), attention(8))
    )
    solve = sweep()
    if idling:
        idling.start()

    def cost(call: Call) -> Cost:
        return cost_of(call, seconds, idling)

    yield row("`A @ x`", cost(mv), seconds=30e-6)
    yield row("`A @ X`", cost(mm))
    name = "`segment_mm`, a million rows by 64 x 64 in 1,000 segments"
    yield row(name, cost(segment_mm()), seconds=300e-6)
    yield row("`bmm` of 4,096 matrices of 64 x 64", cost(bmm()), seconds=100e-6)
    yield row("A triangular sweep on a 1000 x 1000 grid", cost(solve), launches=5)
    iteration = of_one_iteration(cost(few), cost(more))
    yield row("One iteration of `cg`", iteration, launches=4, waits=0.5)
    yield row("Attention with one head, forward and backward", alone := cost(one_head))
    yield row("The same with 8 heads", cost(eight_heads), launches=alone.launches)


def run(*, seconds: float = 0.3, simulate: bool = False) -> None:
    idling = None
    if simulate:
        sys.path.append(str(ROOT / "tests" / "kernels_cuda"))
        import_module("simulator").install()
        idling = import_module("simulator.idling")
    print_table(["Call", "Host time", "Launches", "Waits", "Target"], rows(seconds, idling))
