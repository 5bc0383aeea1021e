"""Sums of a sparse tensor along axes."""

from typing import Any

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype
from msparse._core.handles import Sparse, wrap
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._core.patterns.rearrange import single_row
from msparse._sparse.formats import as_rows, coalesced
from msparse._sparse.reductions.cells import Axes, kept_shape, reduced


def sum_axes(sparse: Sparse, axis: Any, keepdims: bool) -> Any:
    """A dense tensor. With no axis it has none either."""
    dtype = dtypes.sum_dtype(sparse._values._array.dtype)
    return reduced(sums, sparse, axis, keepdims, dtype, words_per_cell=1)


def sums(sparse: Sparse, axes: Axes) -> Any:
    shape, kernels = kept_shape(sparse._pattern, axes), sparse._pattern.kernels
    values = sparse._values._array
    dtype = dtypes.sum_dtype(values.dtype)
    if 0 in shape or not values.size:
        totals = kernels.zeros(shape, dtype)
    else:
        # Duplicates add up in their own dtype first, which shows only if the sums' is another.
        is_alike = values.dtype == dtypes.arithmetic_dtype(dtype)
        merged = sparse if is_alike else coalesced(sparse)
        addends = in_dtype(merged._values._array, dtypes.arithmetic_dtype(values.dtype))
        totals = in_dtype(_sum_values(merged._pattern, addends, axes), dtype).reshape(shape)
    return record(wrap(totals), (sparse._values, _repeated, sparse._pattern, axes))


@gradient_rule
def _repeated(gradient: Array, pattern: Pattern, axes: tuple[int, ...]) -> Array:
    """Each stored number gets the gradient of the sum that it went into."""
    kept = gradient.reshape([1 if axis in axes else n for axis, n in enumerate(pattern.shape)])
    key = tuple(0 if axis in axes else at for axis, at in enumerate(pattern.coordinates()))
    return pattern.kernels.xp.broadcast_to(kept[(*key, ...)], (pattern.nnz, *pattern.dense_shape))


def _sum_values(pattern: Pattern, values: Array, axes: tuple[int, ...]) -> Array:
    kernels, dtype = pattern.kernels, dtypes.sum_dtype(values.dtype)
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
