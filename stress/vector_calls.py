"""Public calls that reach the vector kernels, each with the result that it should give.

All numbers are small integers, so sums are exact in any order.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

import msparse as ms

REPEATS = 4  # a pattern that is used again gets other kernels


class Call(NamedTuple):
    name: str
    found: ArrayLike
    expected: np.ndarray
    tolerance: float = 1e-6


def verify(calls: Iterable[Call]) -> int:
    """Make the calls, and count them."""
    count = 0
    for name, found, expected, tolerance in calls:
        if not np.array_equal(found := np.asarray(found), expected):  # which is far quicker
            np.testing.assert_allclose(found, expected, rtol=tolerance, err_msg=name)
        count += 1
    return count


def same_entries(name: str, found: ms.CSRTensor, expected: sp.csr_array) -> Iterator[Call]:
    expected.sort_indices()
    yield Call(f"rows of {name}", found.indptr, expected.indptr)
    yield Call(f"columns of {name}", found.indices, expected.indices)
    yield Call(f"values of {name}", found.values, expected.data)


def integers(dtype: str, *shape: int) -> np.ndarray:
    numbers = np.random.default_rng(shape).integers(1, 8, shape).astype(dtype)
    return numbers + 1j * (numbers.real % 3) if numbers.dtype.kind == "c" else numbers


def with_row_lengths(
    lengths: Sequence[int], columns: int, dtype: str, gap: int = 7
) -> sp.csr_array:
    """Rows that wrap around the columns. The first column and the last one both occur."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.random.default_rng(0).integers(columns, size=len(lengths))
    positions = (starts[rows] + gap * np.arange(len(rows))) % columns
    positions[-1:], positions[:1] = columns - 1, 0
    entries = integers(dtype, len(rows)), (rows, positions)
    return sp.coo_array(entries, shape=(len(lengths), columns)).tocsr()


def banded(size: int, offsets: Sequence[int], dtype: str) -> sp.csr_array:
    diagonals = integers(dtype, len(offsets), size)
    return sp.dia_array((diagonals, offsets), shape=(size, size)).tocsr()


def uneven(rows: int, columns: int, dtype: str) -> sp.csr_array:
    return with_row_lengths(np.random.default_rng(1).integers(12, size=rows), columns, dtype)


def pruned(rows: int, columns: int, dtype: str) -> sp.csr_array:
    """Close columns, which `optimize()` lays out in windows on AVX-512."""
    return with_row_lengths([30] * rows, columns, dtype, gap=3)


def in_groups(last_length: int, last_height: int, dtype: str) -> sp.csr_array:
    """Groups of equal rows, as in finite elements."""
    nodes = with_row_lengths([27] * 400 + [last_length], 1201, dtype)
    return nodes[np.arange(401).repeat([3] * 400 + [last_height])]


def with_long_rows(dtype: str) -> sp.csr_array:
    """Rows that span a dense operand larger than the cache."""
    return with_row_lengths([0, 3, 2500, 0, 40, 9000] * 5, 20_001, dtype)


def vector_products(matrix: sp.csr_array, *, are_scaled: bool = True) -> Iterator[Call]:
    tensor = ms.from_scipy(matrix.copy())
    y, x = (integers(matrix.dtype, extent) for extent in matrix.shape)
    for name, operand in (("mv", tensor), ("optimized mv", tensor.optimize())):
        for _ in range(REPEATS):
            yield Call(name, operand.mv(x), matrix @ x)
        if are_scaled:  # which compiles each kernel once more
            scaled = operand.mv(x, out=y.copy(), alpha=2, beta=3)
            yield Call(f"scaled {name}", scaled, 2 * (matrix @ x) + 3 * y)
    for _ in range(REPEATS):
        yield Call("x @ A", y @ tensor, y @ matrix)


def matrix_products(matrix: sp.csr_array, width: int) -> Iterator[Call]:
    tensor = ms.from_scipy(matrix.copy())
    before, dense = (integers(matrix.dtype, extent, width) for extent in matrix.shape)
    product = matrix @ dense
    for _ in range(REPEATS):
        yield Call("mm", tensor.mm(dense), product)
        yield Call("mm into out", tensor.mm(dense, out=before.copy()), product)
    scaled = tensor.mm(dense, out=before.copy(), alpha=2, beta=3)
    yield Call("scaled mm", scaled, 2 * product + 3 * before)


def graph_products(matrix: sp.csr_array, width: int) -> Iterator[Call]:
    tensor, lengths = ms.from_scipy(matrix.copy()), np.diff(matrix.indptr)
    left, right = (integers(matrix.dtype, extent, width) for extent in matrix.shape)
    terms = matrix.data[:, None] * right[matrix.indices]
    maxima = np.zeros_like(left)
    maxima[lengths > 0] = np.maximum.reduceat(terms, matrix.indptr[:-1][lengths > 0])
    means = (matrix @ right) / np.maximum(lengths, 1)[:, None].astype(matrix.dtype)
    sampled = (np.repeat(left, lengths, axis=0) * right[matrix.indices]).sum(1)
    for _ in range(REPEATS):
        yield Call("max mm", tensor.mm(right, reduce="max"), maxima)
        yield Call("mean mm", tensor.mm(right, reduce="mean"), means)
        yield Call("sampled", ms.sparse.masked_matmul(left, right.T, tensor).values, sampled)


def dense_products(matrix: sp.csr_array, width: int) -> Iterator[Call]:
    yield from matrix_products(matrix, width)
    yield from graph_products(matrix, width)


def transposed_operands(rows: int, width: int, dtype: str) -> Iterator[Call]:
    """Above 4,096 elements, a kernel transposes them."""
    matrix, dense = uneven(21, rows, dtype), integers(dtype, width, rows)
    tensor = ms.from_scipy(matrix.copy())
    yield Call("A @ X.T", tensor @ dense.T, matrix @ dense.T)
    yield Call("X @ A.T", dense @ tensor.T, dense @ matrix.T)


def sparse_products(left: sp.csr_array, right: sp.csr_array | None = None) -> Iterator[Call]:
    """By default, the square of `left`."""
    first = ms.from_scipy(left.copy())
    second, right = (first, left) if right is None else (ms.from_scipy(right.copy()), right)
    expected = left @ right
    for _ in range(REPEATS):
        yield from same_entries("A @ B", first @ second, expected)


def mixed_sparse_products(dtype: str) -> Iterator[Call]:
    """Rows of none to thousands of terms, so that some are sorted and others go through bitmaps.

    Columns are close, scattered, or too many for keys of 32 bits. The right factor has enough
    entries that its columns are not renumbered first.
    """
    for columns, gap, inner in ((5003, 7, 1001), (5003, 101, 1001), (2**22 + 1, 1009, 55_001)):
        right = with_row_lengths(np.arange(inner) % 41, columns, dtype, gap)
        for copies in (1, 20):  # on one thread, and on several
            lengths = [*range(12), 40, 120, 1] * copies
            yield from sparse_products(with_row_lengths(lengths, inner, dtype, gap=3), right)


def grouped_products(shapes: Iterable[tuple[int, int, int]], dtype: str) -> Iterator[Call]:
    """Each (m, n, k), with each operand in rows and in columns."""
    pairs = [
        (integers(dtype, m, k).copy(left_order), integers(dtype, k, n).copy(right_order))
        for m, n, k in shapes
        for left_order in "CF"
        for right_order in "CF"
    ]
    results = ms.grouped_mm([left for left, _ in pairs], [right for _, right in pairs])
    for (left, right), result in zip(pairs, results, strict=True):
        yield Call(f"grouped {left.shape} @ {right.shape}", result, left @ right)


def grouped_gradients(lengths: Sequence[int], k: int, n: int, dtype: str) -> Iterator[Call]:
    """`segment_mm` and `grouped_mm`, forward and backward, on segments of these lengths."""
    offsets = np.cumsum([0, *lengths])
    x, slopes = (integers(dtype, offsets[-1], extent) for extent in (k, n))
    weights, spans = integers(dtype, len(lengths), k, n), list(map(slice, offsets, offsets[1:]))
    for name in ("segment_mm", "grouped_mm"):
        rows, experts = (ms.from_numpy(each).requires_grad_() for each in (x, weights))
        if name == "segment_mm":
            result = ms.segment_mm(rows, offsets, experts)
        else:
            result = ms.cat(ms.grouped_mm([rows[span] for span in spans], list(experts)))
        result.backward(slopes)
        for span, expert, gradient in zip(spans, weights, experts.grad, strict=True):
            yield Call(name, result.detach()[span], x[span] @ expert)
            yield Call(f"rows' gradient of {name}", rows.grad[span], slopes[span] @ expert.T)
            yield Call(f"weights' gradient of {name}", gradient, x[span].T @ slopes[span])
