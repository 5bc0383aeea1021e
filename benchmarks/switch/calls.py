"""Time single SciPy calls with and without the switch, at many sizes, to find where it hurts."""

import argparse
import itertools
import statistics
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks import matrices, report
from benchmarks.__main__ import positive
from benchmarks.machine import processor, versions
from msparse.interop.scipy import accelerate

ALLOWED_FACTOR, ALLOWED_SECONDS = 1.1, 3e-6
SIZES = [300, 30_000, 100_000, 400_000, 3_000_000]
KINDS: dict[str, Callable[[int], Any]] = {
    "words": lambda entries: matrices.word_counts(entries),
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


def operands(pattern: Any) -> dict[str, Any]:
    random, A = np.random.default_rng(0), sp.csr_matrix(matrices.with_random_values(pattern, "d"))
    height, width = A.shape
    shuffled = random.permutation(A.nnz)
    listed = A.tocoo()
    return {
        **{"A": A, "B": A[random.permutation(height)], "T": A.T.tocsr(), "row": A[[1]]},
        "block": A[: max(1, 20 * A.nnz // width)],
        **{"U": A[:, random.permutation(width)], "D": sp.diags(random.random(height)).tocsr()},
        "C": sp.coo_matrix((A.data, (listed.row[shuffled], listed.col[shuffled])), A.shape),
        "Z": sp.csr_matrix((A.data * (A.data > 1), A.indices, A.indptr), A.shape),
        **{"x": random.random(width), "X": random.random((width, 16))},
        **{"u": random.random(height), "Y": random.random((height, 16))},
        "rows": random.integers(height, size=height // 2),
        "columns": np.flatnonzero(random.random(width) < 0.5),
    }


def seconds_per_call(call: str, names: dict[str, Any], budget: float) -> tuple[float, float]:
    """The medians without and with the switch, in alternating batches."""
    code = compile(call, call, "eval")

    def batch(calls: int) -> float:
        started = perf_counter()
        for _ in range(calls):
            eval(code, names)
        return (perf_counter() - started) / calls

    def both(calls: int) -> tuple[float, float]:
        usual = batch(calls)
        with accelerate():
            return usual, batch(calls)

    both(1)
    once = sum(both(1))
    calls = max(1, int(min(budget / 10, 4e-3) / once))
    usual, ours = zip(
        *(both(calls) for _ in range(max(5, int(budget / once / calls)))), strict=True
    )
    return statistics.median(usual), statistics.median(ours)


def table(calls: list[str], sizes: list[int], budget: float) -> Iterator[str]:
    yield f"| Call | {' | '.join(f'{size:,} entries' for size in sizes)} |"
    yield "| --- " * (len(sizes) + 1) + "|"
    cells: dict[tuple[str, int], list[str]] = {}
    for size, make in itertools.product(sizes, KINDS.values()):
        names = operands(make(size))
        for call in calls:
            usual, ours = seconds_per_call(call, names, budget)
            mark = "!" if ours > ALLOWED_FACTOR * usual + ALLOWED_SECONDS else ""
            cells.setdefault((call, size), []).append(report.ratio(usual / ours) + mark)
    for call in calls:
        yield f"| `{call}` | {' | '.join(' '.join(cells[call, size]) for size in sizes)} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.switch.calls", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="calls that contain these texts")
    parser.add_argument("--sizes", nargs="+", type=positive, default=SIZES, help="in entries")
    parser.add_argument("--threads", type=positive, default=ms.get_num_threads())
    parser.add_argument("--seconds", type=float, default=0.15, help="to spend on each case")
    options = parser.parse_args(arguments)
    ms.set_num_threads(options.threads)
    calls = [call for call in CALLS if any(text in call for text in options.only)]
    print(f"{processor()}; {versions([])}")
    print(f"Speed-ups on {', '.join(KINDS)}; ! marks over 1.1 times SciPy's time plus 3 µs\n")
    for line in table(calls, options.sizes, options.seconds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
