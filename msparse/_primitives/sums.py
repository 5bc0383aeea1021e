"""Sums of a sparse tensor along axes."""

from typing import Any

from msparse import _dtypes
from msparse._arrays import Array
from msparse._core.handles import Sparse, wrap
from msparse._core.pattern import CSRPattern, Pattern
from msparse._primitives.formats import as_rows, coalesced, in_dtype, single_row
from msparse._shapes import as_axes


def sum_axes(sparse: Sparse, axis: Any, keepdims: bool) -> Any:
    """A dense tensor. With no axis it has none either."""
    shape, kernels = sparse._pattern.shape, sparse._pattern.kernels
    axes = as_axes(axis, len(shape))
    if keepdims and axis is not None:
        shape = tuple(1 if index in axes else extent for index, extent in enumerate(shape))
    else:
        shape = tuple(extent for index, extent in enumerate(shape) if index not in axes)
    dtype = _dtypes.sum_dtype(sparse._values._array.dtype)
    if 0 in shape or not sparse._values._array.size:
        return wrap(kernels.zeros(shape, dtype))
    kernels.require_room(shape, dtype)

    sparse = coalesced(sparse)  # duplicates add up in their own dtype: bools by or, integers wrap
    values = sparse._values._array
    values = in_dtype(values, _dtypes.arithmetic_dtype(values.dtype))
    sums = _sum_values(sparse._pattern, values, axes)
    return wrap(in_dtype(sums, dtype).reshape(shape))


def _sum_values(pattern: Pattern, values: Array, axes: tuple[int, ...]) -> Array:
    kernels, dtype = pattern.kernels, _dtypes.sum_dtype(values.dtype)
    kept = tuple(axis for axis in range(pattern.sparse_ndim) if axis not in axes)
    dense_axes = tuple(
        axis - pattern.sparse_ndim + 1 for axis in axes if axis >= pattern.sparse_ndim
    )
    if not kept:
        return kernels.total(values, (0, *dense_axes), dtype)
    rows = as_rows(kernels.total(values, dense_axes, dtype) if dense_axes else values)
    last = pattern.sparse_ndim - 1
    if isinstance(pattern, CSRPattern) and kept == tuple(range(last)):
        return kernels.row_sums(pattern.structure, rows, None, dtype)
    if isinstance(pattern, CSRPattern) and kept == (last,):
        return kernels.column_sums(pattern.structure, rows, dtype)
    return kernels.column_sums(single_row(pattern, kept), rows, dtype)
