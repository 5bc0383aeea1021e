"""Putting entries in order, for transposing, coalescing and compressing rows."""

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import bool_
from msparse.kernels_cuda.convert import compress_rows, expand_rows, segment_of_each
from msparse.kernels_cuda.runtime import cupy
from msparse.kernels_cuda.storage import empty, require_room, zeros


def sort_by_key(keys: Array, key_count: int) -> tuple[Array, Array]:
    """A stable sort of keys below `key_count`: where each key's run starts, and the order."""
    order = stable_order(keys, key_count)
    return compress_rows(gather(keys, order), key_count), order


def transpose(matrix: CSRIndex, values: Array | None) -> tuple[CSRIndex, Array]:
    """The transpose, with sorted rows, and 1-D `values` in its order. None gives the order."""
    indptr, order = sort_by_key(matrix.indices, matrix.columns)
    moved = order if values is None else gather(values, order)
    return CSRIndex(indptr, gather(expand_rows(matrix), order), matrix.rows), moved


def has_increasing_rows(matrix: CSRIndex) -> bool:
    """Whether the columns of every row are sorted and distinct."""
    rises = cupy.ones(matrix.nnz + 1, bool)
    cupy.greater(matrix.indices[1:], matrix.indices[:-1], out=rises[1:-1])
    rises[matrix.indptr] = True
    return bool(rises.all())


def stable_order(keys: Array, key_count: int) -> Array:
    """The order of a stable sort, which is the only kind that CuPy has."""
    dtype = position_dtype(len(keys))
    return cupy.argsort(keys).astype(dtype, copy=False) if len(keys) else empty((0,), dtype)


def argsort(lines: Array, axis: int) -> Array:
    return _with_plain_nan(lines).argsort(axis=axis)


def partition(lines: Array, rank: int, axis: int) -> Array:
    if lines.dtype.kind == "f" and cupy.isnan(lines).any():  # CuPy's partition does not order NaN
        return cupy.sort(_with_plain_nan(lines), axis=axis)
    return cupy.partition(lines, rank, axis=axis)


def top_mask(indptr: Array, values: Array, k: int, largest: bool) -> Array:
    """Mark each row's `k` largest or smallest values, by sorting by value and then by row."""
    if not len(values):
        return empty((0,), bool_)
    rows = segment_of_each(indptr, len(values))
    order = len(values) - 1 - argsort(values[::-1], 0)[::-1] if largest else argsort(values, 0)
    ranks = cupy.arange(len(values)) - gather(indptr, rows)
    return scatter(ranks < k, gather(order, cupy.argsort(gather(rows, order))), len(values))


def _with_plain_nan(lines: Array) -> Array:
    """CuPy's radix sort orders NaNs by their bits, and puts those with a sign first."""
    is_float = lines.dtype.kind == "f"
    return cupy.where(cupy.isnan(lines), lines.dtype.type("nan"), lines) if is_float else lines


def gather(values: Array, order: Array) -> Array:
    """`values[order]`."""
    shape = (len(order), *values.shape[1:])
    require_room(shape, values.dtype)
    return empty(shape, values.dtype) if 0 in shape else values.take(order, axis=0)


def scatter(values: Array, order: Array, count: int) -> Array:
    """`count` rows of zeros, but for `out[order] = values`. No row is named twice."""
    out = zeros((count, *values.shape[1:]), values.dtype)
    if values.size:
        out[order] = values
    return out
