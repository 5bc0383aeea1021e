"""Products of two dense tensors, computed only where a sparse one stores entries (SDDMM)."""

from typing import cast

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.csr_index import CSRIndex
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.backends import contiguous_in, in_dtype, kernels_of
from msparse._core.handles import AnySparse, Dense, Tensor, wrap, wrap_like
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern
from msparse._sparse.products import heads
from msparse._sparse.products.batching import product_batches, require_matrices
from msparse._sparse.products.launching import times_columns


def sampled_product(x: Dense, y: Dense, mask: AnySparse) -> AnySparse:
    """`x @ y` at the distinct positions of `mask`. A batch on one matrix of a mask gives heads."""
    if (plain := _plain_values(x, y, mask._pattern.plain_matrix)) is not None:
        return wrap_like(mask, wrap(plain))
    require_matrices(mask)
    batch = _checked_batch(x._array.shape, y._array.shape, mask._pattern.shape)
    pattern = rearrange.coalescing(mask._pattern).pattern
    if pattern.entry_shape:
        pattern = rearrange.without_dense_axes(pattern)
    matrices = cast(CSRPattern, rearrange.compression(pattern).pattern)
    if batch == pattern.shape[:-2]:
        return wrap_like(mask, _sddmm(x, y, rearrange.block_matrix(matrices, batch)), pattern)
    (count,) = batch
    values = _sddmm(x, y, rearrange.block_matrix(heads.repeated(matrices, count), batch))
    values = heads.regrouped(values, (count, pattern.nnz), (pattern.nnz, count))
    return wrap_like(mask, values, heads.with_heads(pattern, count))


def _plain_values(x: Dense, y: Dense, mask: CSRIndex | None) -> Array | None:
    """The usual call, which has nothing to convert or record. None for any other."""
    left, right = x._array, y._array.T
    if not (mask and left.ndim == 2 and left.size and left.dtype == right.dtype != dtypes.float16):
        return None
    if len(left) != mask.rows or right.shape != (mask.columns, left.shape[1]) or not mask.nnz:
        return None
    return None if is_recording(x, y) else kernels_of(left).sddmm(mask, left, right)


def _checked_batch(x: Shape, y: Shape, mask: Shape) -> Shape:
    if min(len(x), len(y)) < 2 or x[:-2] != y[:-2]:
        raise ValueError(f"x and y must be matrices with equal batch axes, not shapes {x} and {y}")
    shape = (*product_batches(x, y).result, x[-2], y[-1])
    if mask != shape and not (len(shape) == 3 and mask == shape[1:]):
        raise ValueError(f"the mask has shape {mask}, but x @ y has shape {shape}")
    return x[:-2]


def _sddmm(x: Dense, y: Dense, mask: CSRIndex) -> Tensor:
    kernels, dtype = kernels_of(x._array), dtypes.promote(x._array.dtype, y._array.dtype)
    working = dtypes.arithmetic_dtype(dtype)
    if mask.nnz and x._array.size:
        left = _rows(x._array, mask.rows, working)
        right = _rows(y._array.swapaxes(-1, -2), mask.columns, working)
        values = in_dtype(kernels.sddmm(mask, left, right), dtype)
    else:
        values = kernels.zeros((mask.nnz,), dtype)
    return record(
        wrap(values),
        (x, _x_gradient, mask, y, x._array.shape),
        (y, _y_gradient, mask, x, y._array.shape),
    )


def _rows(matrices: Array, count: int, dtype: DType) -> Array:
    """The rows of a whole batch, which are copied only if they do not lie that way."""
    laid_out = contiguous_in(matrices, dtype)
    return laid_out.reshape(count, matrices.shape[-1])


@gradient_rule
def _x_gradient(gradient: Array, mask: CSRIndex, y: Array, shape: Shape) -> Array:
    dtype = dtypes.arithmetic_dtype(gradient.dtype)
    if not (mask.nnz and y.size):
        return kernels_of(gradient).zeros(shape, dtype)
    right = _rows(y.swapaxes(-1, -2), mask.columns, dtype)
    return times_columns(mask, in_dtype(gradient, dtype), right).reshape(shape)


@gradient_rule
def _y_gradient(gradient: Array, mask: CSRIndex, x: Array, shape: Shape) -> Array:
    dtype = dtypes.arithmetic_dtype(gradient.dtype)
    if not (mask.nnz and x.size):
        return kernels_of(gradient).zeros(shape, dtype)
    transposed, order = mask.plan(rearrange.transposed_csr)
    left = _rows(x, mask.rows, dtype)
    rows = times_columns(transposed, in_dtype(gradient, dtype), left, order=order)
    return rows.reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
