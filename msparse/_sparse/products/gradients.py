"""The gradients of products. Only stored values have one, so nothing dense is ever formed."""

from typing import NamedTuple

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.csr_index import CSRIndex
from msparse._core.autograd.graph import gradient_rule
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern
from msparse._sparse.products.batching import Batches
from msparse._sparse.products.launching import times_columns


class Factor(NamedTuple):
    """A matrix as the kernels saw it."""

    csr: CSRIndex
    values: Array

    def transposed(self) -> "Factor":
        csr, order = self.csr.plan(rearrange.transposed_csr)
        return Factor(csr, kernels_of(order).gather(self.values, order))


def _working(gradient: Array) -> DType:
    return dtypes.arithmetic_dtype(gradient.dtype)


def stacked(array: Array, batches: Batches, batch: Shape, rows: int, dtype: DType) -> Array:
    """A batch of dense matrices as the single one that a block matrix of the batch meets."""
    return in_dtype(batches.fold(array, batch), dtype).reshape(rows, -1)


@gradient_rule
def values_gradient(gradient: Array, pattern: CSRPattern, batches: Batches, dense: Array) -> Array:
    """For the values of `sparse @ dense`: `gradient @ dense.T`, at the stored positions only."""
    kernels, dtype = pattern.kernels, _working(gradient)
    if not (pattern.nnz and gradient.size):
        return kernels.zeros((pattern.nnz,), dtype)
    if dense.ndim == 1:
        gradient, dense = gradient[..., None], dense[:, None]
    matrix = rearrange.block_matrix(pattern, batches.right_batch(len(pattern.shape)))
    left = stacked(gradient, batches, batches.result, matrix.rows, dtype)
    return kernels.sddmm(
        matrix, left, stacked(dense, batches, batches.right, matrix.columns, dtype)
    )


@gradient_rule
def dense_gradient(
    gradient: Array, pattern: CSRPattern, batches: Batches, values: Array, dense_shape: Shape
) -> Array:
    """For the dense operand of `sparse @ dense`: `sparse.T @ gradient`."""
    kernels, dtype = pattern.kernels, _working(gradient)
    if not (pattern.nnz and gradient.size):
        return kernels.zeros(dense_shape, dtype)
    matrix_shape = dense_shape[-2:] if len(dense_shape) > 1 else (*dense_shape, 1)
    matrix = rearrange.block_matrix(pattern, batches.right_batch(len(pattern.shape)))
    right = gradient if len(dense_shape) > 1 else gradient[..., None]
    right = stacked(right, batches, batches.result, matrix.rows, dtype)
    csr, order = matrix.plan(rearrange.transposed_csr)
    out = times_columns(csr, in_dtype(values, dtype), right, order=order)
    return batches.unfold(out, batches.right, matrix_shape).reshape(dense_shape)


@gradient_rule
def outer_gradient(gradient: Array, matrix: CSRIndex, vector: Array) -> Array:
    """For the values of `vector @ sparse`: the outer product, at the stored positions only."""
    left, right = (in_dtype(each, _working(gradient))[:, None] for each in (vector, gradient))
    return kernels_of(gradient).sddmm(matrix, left, right)


@gradient_rule
def vector_gradient(gradient: Array, matrix: CSRIndex, values: Array) -> Array:
    """For the vector of `vector @ sparse`: `sparse @ gradient`."""
    values, gradient = (in_dtype(each, _working(gradient)) for each in (values, gradient))
    return times_columns(matrix, values, gradient[:, None])[:, 0]


@gradient_rule
def spgemm_left_gradient(
    gradient: Array, left: CSRIndex, right: CSRIndex, product: CSRIndex, right_values: Array
) -> Array:
    """For the left values of `sparse @ sparse`: `gradient @ right.T`, on the left pattern."""
    dtype = _working(gradient)
    factors = product, in_dtype(gradient, dtype), right, in_dtype(right_values, dtype)
    return kernels_of(gradient).masked_product(left, *factors)


@gradient_rule
def spgemm_right_gradient(
    gradient: Array, left: CSRIndex, right: CSRIndex, product: CSRIndex, left_values: Array
) -> Array:
    """For the right values: the same, by way of `right.T @ left.T == product.T`."""
    mask, order = right.plan(rearrange.transposed_csr)
    outer, inner = Factor(product, gradient).transposed(), Factor(left, left_values).transposed()
    found = spgemm_left_gradient(outer.values, mask, inner.csr, outer.csr, inner.values)
    return kernels_of(gradient).scatter(found, order, right.nnz)
