"""Products of dense matrices and vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape, overlaps_itself
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import device_of, kernels_of
from msparse._core.construction import as_input
from msparse._core.handles import Dense, DenseLike, Sparse, Tensor, wrap
from msparse._core.operands import as_dense, is_python_data
from msparse._core.scoping import scoped

__all__ = ["matmul", "mm", "mv"]


@scoped
def matmul(
    input: DenseLike | Sparse, other: DenseLike | Sparse, *, out: Tensor | None = None
) -> Tensor:
    """`input @ other`. Leading axes broadcast, and a vector acts as one row or one column."""
    return _product(*_operands(input, other), out)


@scoped
def mm(input: DenseLike | Sparse, mat2: DenseLike | Sparse, *, out: Tensor | None = None) -> Tensor:
    """The product of two matrices."""
    left, right = _operands(input, mat2)
    if (left.ndim, right.ndim) != (2, 2):
        raise ValueError(f"mm needs two matrices, not shapes {left.shape} and {right.shape}")
    return _product(left, right, out)


@scoped
def mv(input: DenseLike | Sparse, vec: DenseLike, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    left, right = _operands(input, vec)
    if (left.ndim, right.ndim) != (2, 1):
        raise ValueError(
            f"mv needs a matrix and a vector, not shapes {left.shape} and {right.shape}"
        )
    return _product(left, right, out)


def _operands(left: Any, right: Any) -> tuple[Any, Any]:
    are_dense = isinstance(left, Dense) and isinstance(right, Dense)
    if are_dense and device_of(left._array) is device_of(right._array):
        return left, right
    if is_python_data(left) and not is_python_data(right):
        right = right if isinstance(right, Sparse) else as_input(right, "the right operand")
        return as_dense(left, "the left operand", right.device, right.dtype), right
    left = left if isinstance(left, Sparse) else as_input(left, "the left operand")
    if not isinstance(right, Sparse):
        right = as_dense(right, "the right operand", left.device, left.dtype)
    return left, right


def _product(left: Any, right: Any, out: Tensor | None) -> Tensor:
    if isinstance(left, Sparse) or isinstance(right, Sparse):
        if out is not None and isinstance(left, Sparse) and isinstance(right, Sparse):
            raise TypeError("the product of two sparse tensors is sparse, so out cannot hold it")
        return deliver(left @ right, out)
    first, second = left._array, right._array
    dtype = dtypes.promote(first.dtype, second.dtype)
    kernels = kernels_of(first)
    kernels.require_room(_product_shape(first.shape, second.shape), dtype)
    result = wrap(kernels.xp.asarray(_times(first, second), dtype))
    if is_recording(left, right):
        record(
            result,
            (left, _left_gradient, right, first.shape),
            (right, _right_gradient, left, second.shape),
        )
    return deliver(result, out)


def _product_shape(left: Shape, right: Shape) -> Shape:
    if not left or not right:
        raise ValueError(f"cannot multiply shapes {left} and {right}: each needs at least one axis")
    inner, columns = (right[-2], right[-1:]) if len(right) > 1 else (right[0], ())
    if left[-1] != inner:
        raise ValueError(
            f"cannot multiply shapes {left} and {right}: inner sizes {left[-1]} and {inner} differ"
        )
    if len(right) <= 2:
        return left[:-1] + columns
    try:
        return np.broadcast_shapes(left[:-2], right[:-2]) + left[-2:-1] + columns
    except ValueError:
        raise ValueError(
            f"cannot multiply shapes {left} and {right}: their leading axes do not broadcast"
        ) from None


def _times(first: Array, second: Array) -> Array:
    """The product, in the arithmetic dtype of the promoted one."""
    if first.dtype is not second.dtype or first.dtype.char == "e":
        dtype = dtypes.arithmetic_dtype(dtypes.promote(first.dtype, second.dtype))
        first, second = first.astype(dtype, copy=False), second.astype(dtype, copy=False)
    if first.ndim > 2 and math.prod(second.shape[:-2]) == 1 and not overlaps_itself(first):
        # NumPy would read all of `second` again for each matrix of the batch.
        rows = first.reshape(math.prod(first.shape[:-1]), first.shape[-1])
        product = rows @ second.reshape(second.shape[-2:])
        return product.reshape(_product_shape(first.shape, second.shape))
    return first @ second


def _as_matrices(gradient: Array, left_ndim: int, right_ndim: int) -> Array:
    """The gradient, with the axes put back that vectors among the operands dropped."""
    gradient = gradient[..., None] if right_ndim == 1 else gradient
    return gradient[..., None, :] if left_ndim == 1 else gradient


def _summed_products(first: Array, second: Array, shape: Shape) -> Array:
    """`first.mT @ second`. For an operand that a batch shares, one product sums over the batch."""
    ndim = max(first.ndim, second.ndim)
    if ndim > 2 and first.size and second.size:
        first, second = (x.reshape((1,) * (ndim - x.ndim) + x.shape) for x in (first, second))
        own = (1,) * (ndim - max(len(shape), 2)) + shape[:-2]
        shared = [axis for axis, extent in enumerate(own) if extent == 1]
        separate = [axis for axis in range(ndim - 2) if axis not in shared]
        order = [*separate, *shared, ndim - 2, ndim - 1]

        def stacked(x: Array) -> Array:
            batch = (1 if axis in shared else x.shape[axis] for axis in range(ndim - 2))
            return x.transpose(order).reshape(*batch, -1, x.shape[-1])

        first, second = stacked(first), stacked(second)
    return _times(first.swapaxes(-1, -2), second)


@gradient_rule
def _left_gradient(gradient: Array, right: Array, shape: Shape) -> Array:
    gradient = _as_matrices(gradient, len(shape), right.ndim)
    transposed = right[None, :] if right.ndim == 1 else right.swapaxes(-1, -2)
    return _summed_products(gradient.swapaxes(-1, -2), transposed, shape)


@gradient_rule
def _right_gradient(gradient: Array, left: Array, shape: Shape) -> Array:
    gradient = _as_matrices(gradient, left.ndim, len(shape))
    product = _summed_products(left[None, :] if left.ndim == 1 else left, gradient, shape)
    return product[..., 0] if len(shape) == 1 else product
