"""Single SciPy calls with and without the switch, at many sizes, to find where it hurts."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks import matrices
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.tables import print_table, ratio
from msparse.interop.scipy import accelerate

ALLOWED_FACTOR, ALLOWED_SECONDS = 1.1, 3e-6
KINDS: dict[str, Callable[[int], sp.csr_array]] = {
    "words": matrices.word_counts,
    "stencil": lambda entries: matrices.laplacian(round((entries / 5) ** 0.5), 2),
    "scattered": lambda entries: matrices.uniform_rows(entries // 6, 6),
}
# `B` has the rows of `A` in another order, and `U` has them unsorted. A `.copy()` is timed too.
CALLS = [
    *("A @ x", "u @ A", "A @ X", "A.T @ Y", "A[:500] @ T", "D @ A", "row @ T"),
    *("A + B", "A + U", "A.multiply(B)", "C.tocsr()", "A.tocsc()", "block.toarray()"),
    *("U.sorted_indices()", "C.copy().sum_duplicates()", "Z.copy().eliminate_zeros()"),
    *("A[rows]", "A[:, columns]", "A[1:]", "A[:, 1:]", "A[3, 4]"),
    *("A.sum(axis=0)", "A.sum(axis=1)", "A.getnnz(axis=0)", "Z.count_nonzero(axis=1)"),
]


def operands(pattern: sp.csr_array) -> dict[str, object]:
    random, A = np.random.default_rng(0), sp.csr_matrix(matrices.with_random_values(pattern, "d"))
    height, width = A.shape
    return {
        **{"A": A, "B": A[random.permutation(height)], "T": A.T.tocsr(), "row": A[[1]]},
        "block": A[: max(1, 20 * A.nnz // width)],
        **{"U": A[:, random.permutation(width)], "D": sp.diags(random.random(height)).tocsr()},
        "C": sp.coo_matrix(matrices.shuffled(A)),
        "Z": sp.csr_matrix((A.data * (A.data > 1), A.indices, A.indptr), A.shape),
        **{"x": random.random(width), "X": random.random((width, 16))},
        **{"u": random.random(height), "Y": random.random((height, 16))},
        "rows": random.integers(height, size=height // 2),
        "columns": np.flatnonzero(random.random(width) < 0.5),
    }


def speedup(call: str, names: dict[str, object], seconds: float) -> str:
    without_switch = timing.of_code(call, names)

    def with_switch(calls: int) -> float:
        with accelerate():
            return without_switch(calls)

    stopwatches = [without_switch, with_switch]
    usual, ours = timing.medians(stopwatches, seconds, batch_seconds=4e-3, fewest_samples=5)
    return ratio(usual / ours) + ("!" if ours > ALLOWED_FACTOR * usual + ALLOWED_SECONDS else "")


def column(calls: list[str], size: int, seconds: float) -> list[str]:
    """Each call's speed-ups on all kinds of matrix."""
    kinds = (operands(make(size)) for make in KINDS.values())
    by_kind = [[speedup(call, names, seconds) for call in calls] for names in kinds]
    return [" ".join(speedups) for speedups in zip(*by_kind, strict=True)]


def run(
    *,
    only: Sequence[str] = (),
    sizes: Sequence[int] = (300, 30_000, 100_000, 400_000, 3_000_000),
    threads: int = ms.get_num_threads(),
    seconds: float = 0.15,
) -> None:
    calls = select(CALLS, only)
    ms.set_num_threads(threads)
    print_machine("scipy")
    print(f"Speed-ups on {', '.join(KINDS)}; ! marks over 1.1 times SciPy's time plus 3 µs")
    columns = [[f"`{call}`" for call in calls], *(column(calls, size, seconds) for size in sizes)]
    print_table(["Call", *(f"{size:,} entries" for size in sizes)], zip(*columns, strict=True))
