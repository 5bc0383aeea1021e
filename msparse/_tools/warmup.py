"""Public calls that, between them, compile the kernels which most programs need.

A product picks its kernel by the size and pattern of its matrix, so each call runs on several.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from msparse._base.arrays import Array
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse.coo import COOTensor
from msparse._tensors.sparse.csr import CSRTensor

_REPEATS = 3  # a pattern is tuned on its third product
_UNCACHED_BYTES = 8 << 20  # mm prefetches a dense operand this large

Step = tuple[str, Callable[[], None]]


def steps(dtypes: Sequence[str], widths: Sequence[int]) -> Iterator[Step]:
    """The work, in titled parts."""
    for dtype in dtypes:
        yield f"{dtype} mv", partial(_mv, dtype)
        yield f"{dtype} mv after optimize()", partial(_optimized_mv, dtype)
        yield f"{dtype} transposes and COO", partial(_conversions, dtype)
        yield f"{dtype} sparse @ sparse", partial(_sparse_products, dtype)
        for width in widths:
            yield f"{dtype} mm and backward, {width} columns", partial(_mm, dtype, width)


def _from_coordinates(rows: Array, columns: Array, shape: tuple[int, int], dtype: str) -> CSRTensor:
    """Sorted and free of duplicates, like the matrices that most products get."""
    rows, columns = np.divmod(np.unique(rows.astype(np.int64) * shape[1] + columns), shape[1])
    indptr = rows.searchsorted(np.arange(shape[0] + 1))
    return CSRTensor(indptr, columns, np.ones(len(columns), dtype), shape)


def _scattered(rows: int, columns: int, mean_length: int, dtype: str) -> CSRTensor:
    rng, entries = np.random.default_rng(0), rows * mean_length
    coordinates = rng.integers(rows, size=entries), rng.integers(columns, size=entries)
    return _from_coordinates(*coordinates, (rows, columns), dtype)


def _banded(rows: int, dtype: str) -> CSRTensor:
    length = 5
    indptr, columns = np.arange(rows + 1) * length, np.arange(rows)[:, None] + np.arange(length)
    return CSRTensor(indptr, columns.ravel(), np.ones(columns.size, dtype), (rows, rows + length))


def _triplets(columns: int, dtype: str) -> CSRTensor:
    """Groups of three rows with equal columns, as in finite elements."""
    rows, length = 1200, 40
    chosen = np.random.default_rng(0).integers(columns, size=(rows // 3, length)).repeat(3, axis=0)
    return _from_coordinates(np.arange(rows).repeat(length), chosen.ravel(), (rows, columns), dtype)


def _kinds(dtype: str) -> Iterator[CSRTensor]:
    yield _scattered(100, 100, 4, dtype)
    for columns in (30_000, 70_000):  # a tuned product has 16-bit indices where they fit
        yield _scattered(30_000, columns, 3, dtype)
        yield _scattered(30_000, columns, 12, dtype)
        yield _scattered(500, columns, 100, dtype)
        yield _triplets(columns, dtype)
    yield _banded(10_000, dtype)
    yield _banded(100_000, dtype)
    yield _scattered(30_000, 70_000, 75, dtype)  # beyond the cache


def _multiply(matrix: CSRTensor, *width: int) -> None:
    dense = np.ones((matrix.shape[1], *width), matrix.dtype)
    for _ in range(_REPEATS):
        matrix @ dense


def _differentiate(matrix: CSRTensor, *width: int) -> None:
    matrix = matrix.detach().requires_grad_()
    dense = Tensor(np.ones((matrix.shape[1], *width), matrix.dtype)).requires_grad_()
    for _ in range(_REPEATS):
        product = matrix @ dense
        product.backward(Tensor(np.ones(product.shape, matrix.dtype)))


def _mv(dtype: str) -> None:
    for matrix in _kinds(dtype):
        _multiply(matrix)


def _optimized_mv(dtype: str) -> None:
    for matrix in _kinds(dtype):
        _multiply(matrix.optimize())


def _conversions(dtype: str) -> None:
    for matrix in _kinds(dtype):
        _multiply(matrix.T)
    matrix = _scattered(30_000, 30_000, 4, dtype)
    listed = matrix.to_coo()
    indices, values = (each.asnumpy()[::-1] for each in (listed.indices, listed.values))
    COOTensor(indices, values, matrix.shape).coalesce().to_csr()


def _sparse_products(dtype: str) -> None:
    for size, mean_length in ((30_000, 3), (1000, 30)):
        matrix = _scattered(size, size, mean_length, dtype)
        for _ in range(_REPEATS):
            matrix @ matrix


def _mm(dtype: str, width: int) -> None:
    columns = _UNCACHED_BYTES // (width * np.dtype(dtype).itemsize)
    for matrix in (_scattered(100, 10, 4, dtype), _scattered(8000, columns, 4, dtype)):
        _multiply(matrix, width)
        _differentiate(matrix, width)
    _multiply(_scattered(40, columns, 2000, dtype), width)
