"""Sums of a sparse tensor along axes."""

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, as_rows
from msparse._base.shapes import AxesLike, as_axes
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype
from msparse._core.handles import Sparse, SparseTensor, Tensor, wrap
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._core.patterns.rearrange import single_row
from msparse._sparse.formats import coalesced, without_dense_axes
from msparse._sparse.reductions.cells import Axes, kept_axes, kept_shape, reduced
from msparse._sparse.reshaping import assembled_like


def sum_axes(sparse: Sparse, axis: AxesLike, keepdims: bool) -> Tensor:
    """The dense sums. If `axis` is None, the result has no axes."""
    dtype = dtypes.sum_dtype(sparse._values._array.dtype)
    return reduced(sums, sparse, axis, keepdims, dtype, words_per_cell=1)


def sums(sparse: Sparse, axes: Axes) -> Tensor:
    shape, kernels = kept_shape(sparse._pattern, axes), sparse._pattern.kernels
    values = sparse._values._array
    dtype = dtypes.sum_dtype(values.dtype)
    if 0 in shape or not values.size:
        totals = kernels.zeros(shape, dtype)
    else:
        # Duplicates must add up in their own dtype first, if the sums have another.
        is_alike = values.dtype == dtypes.arithmetic_dtype(dtype)
        merged = sparse if is_alike else coalesced(sparse)
        addends = in_dtype(merged._values._array, dtypes.arithmetic_dtype(values.dtype))
        totals = in_dtype(_sum_values(merged._pattern, addends, axes), dtype).reshape(shape)
    return record(wrap(totals), (sparse._values, _sum_gradient, sparse._pattern, axes))


@gradient_rule
def _sum_gradient(gradient: Array, pattern: Pattern, axes: Axes) -> Array:
    """Each stored number gets the gradient of the sum that it went into."""
    kept = gradient.reshape([1 if axis in axes else n for axis, n in enumerate(pattern.shape)])
    key = tuple(0 if axis in axes else at for axis, at in enumerate(pattern.coordinates()))
    return pattern.kernels.xp.broadcast_to(kept[(*key, ...)], (pattern.nnz, *pattern.entry_shape))


def _sum_values(pattern: Pattern, values: Array, axes: Axes) -> Array:
    kernels, dtype = pattern.kernels, dtypes.sum_dtype(values.dtype)
    kept = kept_axes(pattern, axes)
    dense_axes = tuple(
        axis - pattern.sparse_ndim + 1 for axis in axes if axis >= pattern.sparse_ndim
    )
    if not kept:
        return kernels.total(values, (0, *dense_axes), dtype)
    rows = as_rows(kernels.total(values, dense_axes, dtype) if dense_axes else values)
    last = pattern.sparse_ndim - 1
    if isinstance(pattern, CSRPattern) and kept == tuple(range(last)):
        return kernels.row_sums(pattern.csr, rows, None, dtype)
    if isinstance(pattern, CSRPattern) and kept == (last,):
        return kernels.column_sums(pattern.csr, rows, dtype)
    return kernels.column_sums(single_row(pattern, kept), rows, dtype)


def sparse_sum(sparse: Sparse, axis: AxesLike, dtype: DType | None, keepdim: bool) -> SparseTensor:
    """Sums that are stored wherever a term is. Axes that the format needs stay, with size 1."""
    like = sparse._pattern
    axes = as_axes(axis, len(like.shape))
    least = 2 if isinstance(like, CSRPattern) else 1
    sparse = coalesced(sparse)
    loses_sparse_axes = not keepdim and len(kept_axes(like, axes)) < least
    if loses_sparse_axes or axes[-1] >= like.sparse_ndim:
        sparse = without_dense_axes(sparse)
    pattern = sparse._pattern
    dropped = () if keepdim else axes[: pattern.sparse_ndim - least]
    remaining = [index for index in range(pattern.sparse_ndim) if index not in dropped]
    old, origin = pattern.coordinates(), pattern.kernels.zeros((pattern.nnz,), dtypes.int32)
    coordinates = [origin if index in axes else old[index] for index in remaining]
    shape = tuple(1 if index in axes else pattern.shape[index] for index in remaining)
    terms = sparse._values.astype(dtype or dtypes.sum_dtype(sparse._values.dtype))
    return assembled_like(like, coordinates, terms, shape)
