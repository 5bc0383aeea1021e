"""Public calls that reach the vector kernels, each with the result that it should give.

All numbers are small integers, so sums are exact in any order.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import msparse as ms

REPEATS = 4  # a pattern that is used again gets other kernels


class Call(NamedTuple):
    name: str
    found: Any
    expected: np.ndarray


def verify(calls: Iterable[Call]) -> int:
    """Make the calls, and count them."""
    count = 0
    for name, found, expected in calls:
        if not np.array_equal(found := np.asarray(found), expected):  # which is far quicker
            np.testing.assert_allclose(found, expected, rtol=1e-6, err_msg=name)
        count += 1
    return count


def integers(dtype: str, *shape: int) -> np.ndarray:
    return np.random.default_rng(shape).integers(1, 8, shape).astype(dtype)


def with_row_lengths(lengths: Sequence[int], columns: int, dtype: str) -> sp.csr_array:
    """Rows that wrap around the columns. The first column and the last one both occur."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.random.default_rng(0).integers(columns, size=len(lengths))
    positions = (starts[rows] + 7 * np.arange(len(rows))) % columns
    positions[-1:], positions[:1] = columns - 1, 0
    entries = integers(dtype, len(rows)), (rows, positions)
    return sp.coo_array(entries, shape=(len(lengths), columns)).tocsr()


def banded(size: int, offsets: Sequence[int], dtype: str) -> sp.csr_array:
    diagonals = integers(dtype, len(offsets), size)
    return sp.dia_array((diagonals, offsets), shape=(size, size)).tocsr()


def uneven(rows: int, columns: int, dtype: str) -> sp.csr_array:
    return with_row_lengths(np.random.default_rng(1).integers(12, size=rows), columns, dtype)


def with_twin_rows(last_length: int, dtype: str) -> sp.csr_array:
    """Runs of one to four rows with the same columns, as in finite elements."""
    nodes = with_row_lengths([*(8 + np.arange(599) % 29), last_length], 5000, dtype)
    matrix = nodes[np.repeat(np.arange(600), 1 + (np.arange(600) + 3) % 4)]
    matrix.data[:] = integers(dtype, matrix.nnz)
    return matrix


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


def sparse_products(matrix: sp.csr_array) -> Iterator[Call]:
    """The square of a square matrix."""
    tensor, expected = ms.from_scipy(matrix.copy()), (matrix @ matrix).sorted_indices()
    for _ in range(REPEATS):
        square = tensor @ tensor
        yield Call("columns of A @ A", square.indices, expected.indices)
        yield Call("values of A @ A", square.values, expected.data)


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
