"""The operands of a linear system, and the gradients of its solution."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import Device
from msparse._core.autograd.graph import record
from msparse._core.backends import kernels_of
from msparse._core.handles import CSRTensor, DenseLike, Sparse, Tensor, wrap
from msparse._core.operands import as_dense, is_python_data
from msparse._sparse.products.times_dense import sparse_times_dense


class Space(NamedTuple):
    """The vectors on which a square operator acts."""

    size: int
    dtype: DType
    device: Device


def require_square(shape: Shape, name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} must be a square matrix, not of shape {shape}")


def require_finite(array: Array, name: str) -> None:
    if not kernels_of(array).xp.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or an infinity")


def space_of(matrix: Sparse) -> Space:
    return Space(matrix._pattern.shape[0], matrix._values.dtype, matrix._pattern.device)


def right_hand_side(
    data: DenseLike, name: str, space: Space, may_be_matrix: bool = False
) -> Tensor:
    dense = as_dense(data, name, space.device, solution_dtype(space.dtype))
    if dense.shape[:1] != (space.size,) or dense.ndim > 1 + may_be_matrix:
        wanted = "a vector or a matrix of {} rows" if may_be_matrix else "a vector of {} elements"
        raise ValueError(f"{name} must be {wanted.format(space.size)}, not of shape {dense.shape}")
    return dense


def require_precision(matrix: CSRTensor | Space, b: Tensor, given: DenseLike) -> None:
    """Refuse a matrix of less precision than `b`, whose solution would only seem accurate."""
    own = matrix.dtype
    own = dtypes.arithmetic_dtype(own) if is_python_data(given) else own  # a list gets this dtype
    if own.kind in "fc" and b.dtype.kind in "fc" and np.finfo(own).eps > np.finfo(b.dtype).eps:
        raise TypeError(
            f"A is {matrix.dtype}, which has less precision than b's {b.dtype}. Build A "
            f"with dtype=ms.{dtypes.promote(own, np.finfo(b.dtype).dtype)}, as Python floats "
            "otherwise give float32, and converting A restores no digit that it has lost. "
            "Or convert b to A's precision"
        )


def solution_dtype(*operands: DType) -> DType:
    dtype = functools.reduce(dtypes.promote, operands)
    return dtypes.float64 if dtype.kind in "biu" else dtypes.arithmetic_dtype(dtype)


def recorded_solution(
    x: Array, matrix: Sparse, b: Tensor, solve_transposed: Callable[..., Array], *saved: object
) -> Tensor:
    """`x`, with gradients that `solve_transposed` passes back through `b - matrix @ x`."""
    residual = b - sparse_times_dense(matrix, wrap(x.copy()))
    return record(wrap(x), (residual, solve_transposed, *saved))
