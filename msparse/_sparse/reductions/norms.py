"""Norms of a sparse tensor's lines and matrices, with NumPy's orders."""

import math
from typing import Any

import numpy as np

from msparse._base.shapes import as_axis
from msparse._core.handles import Sparse, Tensor, wrap_like
from msparse._dense import pointwise as dense
from msparse._sparse.reductions import statistics
from msparse._sparse.reductions.positions import count_nonzero
from msparse._sparse.reductions.sums import sum_axes


def norm(sparse: Sparse, order: Any, axis: Any, keepdims: bool) -> Tensor:
    shape, dtype = (
        sparse._pattern.shape,
        np.finfo(statistics.float_dtype(sparse._values.dtype)).dtype,
    )
    if isinstance(axis, tuple | list):
        axes = tuple(as_axis(each, len(shape)) for each in axis)
        if len(set(axes)) < len(axes):
            raise ValueError(f"axis {axis} names an axis twice")
    else:
        axes = tuple(range(len(shape))) if axis is None else (as_axis(axis, len(shape)),)
    wide = statistics.in_double_precision(sparse)
    magnitudes = wrap_like(wide, dense.abs(wide._values))
    is_real = isinstance(order, int | float | np.integer | np.floating)
    if order is None or (order == "fro" and len(axes) == 2):
        result = _vector_norm(magnitudes, 2, axes)
    elif len(axes) == 1 and is_real and (order >= 0 or order == -math.inf):
        result = _vector_norm(magnitudes, float(order), axes)
    elif len(axes) == 2 and order in (1, -1, math.inf, -math.inf):
        summed, compared = axes if abs(order) == 1 else axes[::-1]
        sums = sum_axes(magnitudes, summed, keepdims=True)
        if order > 0 and not shape[compared]:
            result = sums.sum(compared, keepdim=True)
        else:
            result = (sums.max if order > 0 else sums.min)(compared, keepdim=True).values
    else:
        raise ValueError(
            f"there is no norm of order {order!r} over {len(axes)} axes: a line takes 0, a "
            "positive number, inf or -inf, and a matrix 'fro', 1, -1, inf or -inf"
        )
    if not keepdims or axis is None:
        result = result.reshape([extent for at, extent in enumerate(shape) if at not in axes])
    return result.to(dtype=dtype)


def _vector_norm(magnitudes: Sparse, order: float, axes: tuple[int, ...]) -> Tensor:
    if order == 0:
        return count_nonzero(magnitudes, axes, keepdims=True)
    if order == math.inf and not statistics.count_along(magnitudes._pattern, axes):
        return sum_axes(magnitudes, axes, keepdims=True)
    if math.isinf(order):
        return statistics.extreme(magnitudes, axes, keepdims=True, is_max=order > 0)
    powers = wrap_like(magnitudes, _power(magnitudes._values, order))
    return _power(sum_axes(powers, axes, keepdims=True), 1 / order)


def _power(base: Tensor, exponent: float) -> Tensor:
    """Its gradient at zero is zero, where that of a root would be infinite."""
    if exponent >= 1:
        return dense.pow(base, exponent)
    is_zero = dense.eq(base, 0)
    return dense.where(is_zero, 0, dense.pow(dense.where(is_zero, 1, base), exponent))
