"""Conversions between row pointers, row numbers and dense arrays."""

import numpy as np

from msparse._base.arrays import Array, DType, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.compiler.launching import Kernel
from msparse.kernels_cuda.runtime import cuda, cupy
from msparse.kernels_cuda.storage import contiguous, empty, require_room, zeros
from msparse.kernels_cuda.warp import lower_bound

_ALL_BUT_SIGN = 0x7FFFFFFF


def row_lengths(indptr: Array) -> Array:
    return indptr[1:] - indptr[:-1]


def running_total(counts: Array) -> Array:
    """0, and then the cumulative sums, as int64."""
    totals = cupy.zeros(len(counts) + 1, np.int64)
    cupy.cumsum(counts, dtype=np.int64, out=totals[1:])
    return totals


def expand_rows(matrix: CSRIndex) -> Array:
    """The row of each entry."""
    return segment_of_each(matrix.indptr, matrix.nnz)


def segment_of_each(offsets: Array, count: int) -> Array:
    """For each of `count` items, the last segment that starts at or before it."""
    segments = empty((count,), position_dtype(len(offsets) - 1))
    _search.launch(count, offsets, len(offsets), 1, segments, count)
    return segments


def compress_rows(rows: Array, row_count: int) -> Array:
    """The row pointers of entries whose rows are sorted."""
    indptr = zeros((row_count + 1,), position_dtype(len(rows)))
    if len(rows):
        _search.launch(len(indptr), contiguous(rows), len(rows), 0, indptr, len(indptr))
    return indptr


def to_dense(matrix: CSRIndex, values: Array) -> Array:
    """A (rows, columns, width) array from duplicate-free entries of `width` numbers each."""
    out = zeros((matrix.rows, matrix.columns, values.shape[1]), values.dtype)
    out[expand_rows(matrix), matrix.indices] = values
    return out


def from_dense(dense: Array) -> tuple[CSRIndex, Array]:
    """The entries of a 2-D array that are not zero. NaN is one of them."""
    rows, columns = cupy.nonzero(is_nonzero(dense))
    # cupy.nonzero gives strided views of one array.
    rows, columns = cupy.ascontiguousarray(rows), cupy.ascontiguousarray(columns)
    return CSRIndex(compress_rows(rows, len(dense)), columns, dense.shape[1]), dense[rows, columns]


@Kernel
def _search(ascending: Array, length: int, shift: int, out: Array, count: int) -> None:
    """`out[i] = searchsorted(ascending, i + shift) - shift`, for each `i` below `count`.

    Each thread searches for its own number, so skewed rows cost no more than even ones.
    """
    item = cuda.grid(1)
    if item < count:
        out[item] = lower_bound(ascending, 0, length, item + shift) - shift


def cast(values: Array, dtype: DType) -> Array:
    """A contiguous copy in `dtype`."""
    require_room(values.shape, dtype)
    drops_imaginary = values.dtype.kind == "c" and dtype.kind not in "bc"
    return (values.real if drops_imaginary else values).astype(dtype, order="C")


def is_nonzero(values: Array) -> Array:
    """`values != 0`, read from the bits: CuPy's comparisons take float32 subnormals for zero."""
    if values.dtype == np.complex64:
        return is_nonzero(values.real) | is_nonzero(values.imag)
    return (values.view(np.int32) & _ALL_BUT_SIGN if values.dtype == np.float32 else values) != 0
