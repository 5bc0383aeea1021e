"""The gradients of products. Only stored values have one, so nothing dense is ever formed."""

from typing import NamedTuple

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.csr_index import Structure
from msparse._core.autograd.graph import gradient_rule
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern
from msparse._sparse.products.batching import Batches


class Factor(NamedTuple):
    """A matrix as the kernels saw it."""

    structure: Structure
    values: Array

    def transposed(self) -> "Factor":
        structure, order = self.structure.plan(rearrange.transposed_structure)
        return Factor(structure, kernels_of(order).gather(self.values, order))


def _working(gradient: Array) -> DType:
    return dtypes.arithmetic_dtype(gradient.dtype)


def stacked(array: Array, batches: Batches, batch: Shape, rows: int, dtype: DType) -> Array:
    """A batch of dense matrices as the single one that a block matrix of the batch meets."""
    return in_dtype(batches.fold(array, batch), dtype).reshape(rows, -1)


@gradient_rule
def sampled(gradient: Array, pattern: CSRPattern, batches: Batches, dense: Array) -> Array:
    """For the values of `sparse @ dense`: `gradient @ dense.T`, at the stored positions only."""
    kernels, dtype = pattern.kernels, _working(gradient)
    if not (pattern.nnz and gradient.size):
        return kernels.zeros((pattern.nnz,), dtype)
    if dense.ndim == 1:
        gradient, dense = gradient[..., None], dense[:, None]
    matrix = rearrange.facing(pattern, batches.faced(len(pattern.shape)))
    left = stacked(gradient, batches, batches.result, matrix.rows, dtype)
    return kernels.sddmm(
        matrix, left, stacked(dense, batches, batches.right, matrix.columns, dtype)
    )


@gradient_rule
def transposed_product(
    gradient: Array, pattern: CSRPattern, batches: Batches, values: Array, dense_shape: Shape
) -> Array:
    """For the dense operand of `sparse @ dense`: `sparse.T @ gradient`."""
    kernels, dtype = pattern.kernels, _working(gradient)
    if not (pattern.nnz and gradient.size):
        return kernels.zeros(dense_shape, dtype)
    matrix_shape = dense_shape[-2:] if len(dense_shape) > 1 else (*dense_shape, 1)
    matrix = rearrange.facing(pattern, batches.faced(len(pattern.shape)))
    right = gradient if len(dense_shape) > 1 else gradient[..., None]
    right = stacked(right, batches, batches.result, matrix.rows, dtype)
    structure, order = matrix.plan(rearrange.transposed_structure)
    out = matrix_product(structure, in_dtype(values, dtype), order, right)
    return batches.unfold(out, batches.right, matrix_shape).reshape(dense_shape)


def matrix_product(matrix: Structure, values: Array, order: Array | None, dense: Array) -> Array:
    """`matrix @ dense`, where the matrix holds `values[order]`."""
    kernels = kernels_of(dense)
    out = kernels.empty((matrix.rows, dense.shape[1]), dense.dtype)
    if dense.shape[1] == 1:
        kernels.mv(matrix, values, order, dense[:, 0], out[:, 0], None)
    else:
        ordered = values if order is None else kernels.gather(values, order)
        kernels.mm(matrix, ordered, dense, out, None)
    return out


@gradient_rule
def masked_left(
    gradient: Array, left: Structure, right: Structure, product: Structure, right_values: Array
) -> Array:
    """For the left values of `sparse @ sparse`: `gradient @ right.T`, on the left pattern."""
    dtype = _working(gradient)
    factors = product, in_dtype(gradient, dtype), right, in_dtype(right_values, dtype)
    return kernels_of(gradient).masked_product(left, *factors)


@gradient_rule
def masked_right(
    gradient: Array, left: Structure, right: Structure, product: Structure, left_values: Array
) -> Array:
    """For the right values: the same, by way of `right.T @ left.T == product.T`."""
    mask, order = right.plan(rearrange.transposed_structure)
    outer, inner = Factor(product, gradient).transposed(), Factor(left, left_values).transposed()
    found = masked_left(outer.values, mask, inner.structure, outer.structure, inner.values)
    return kernels_of(gradient).scatter(found, order, right.nnz)
