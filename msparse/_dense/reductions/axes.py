"""The axes that a reduction runs along, and the shapes and sums that follow from them."""

import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.shapes import as_axes, as_axis
from msparse._core.backends import kernels_of
from msparse.kernels_cpu.sharing import by_rows, is_large

Axes: TypeAlias = tuple[int, ...] | None  # None is all of them
Dims: TypeAlias = int | tuple[int, ...] | list[int] | None

_Dim = TypeVar("_Dim")
LONGEST_FLOAT32_CHAIN = 4096
_add_up_on_host: Callable[..., Array] = np.add.reduce


def either_dim(dim: _Dim | None, axis: _Dim | None) -> _Dim | None:
    """Whichever of the two spellings the caller used."""
    if axis is None:
        return dim
    if dim is not None:
        raise TypeError("give either dim or axis, not both")
    return axis


def either_keepdim(keepdim: bool, keepdims: bool) -> bool:
    if keepdim not in (False, True) or keepdims not in (False, True):
        raise TypeError(f"keepdim must be a bool, not {keepdims or keepdim!r}")
    return bool(keepdim or keepdims)


def one_axis(array: Array, dim: object) -> int:
    """The axis that `dim` names. As in PyTorch, a tensor with no axes counts as having one."""
    ndim = array.ndim or 1
    return dim % ndim if type(dim) is int and -ndim <= dim < ndim else as_axis(dim, ndim)


def some_axes(array: Array, dim: object) -> Axes:
    """The axes that `dim` names. As in PyTorch, naming none means all of them."""
    if dim is None:
        return None
    axes = (one_axis(array, dim),) if type(dim) is int else as_axes(dim, array.ndim or 1)
    return axes if 0 < len(axes) < array.ndim else None


def count_along(array: Array, axes: Axes) -> int:
    if axes is None:
        return array.size
    return array.shape[axes[0]] if len(axes) == 1 else math.prod([array.shape[i] for i in axes])


def kept_shape(shape: Shape, axes: Axes) -> Shape:
    return tuple(1 if axes is None or axis in axes else size for axis, size in enumerate(shape))


def by_lines(function: Callable[..., Array], axes: Axes, array: Array, *others: Array) -> Array:
    """`function(array, *others, axes)`, which treats each line along `axes` alone."""
    if axes is None or 0 in axes:
        return function(array, *others, axes)
    return by_rows(function, array, *others, axes)


def accumulator(array: Array, axes: Axes, dtype: DType) -> DType:
    """The dtype in which to add up `array` for a result of `dtype`.

    NumPy adds pairwise only along adjacent elements. Elsewhere it adds one at a time, and a long
    float32 sum would drift.
    """
    if dtype.kind in "biu":
        return dtypes.int64
    is_short = 0 < array.size <= LONGEST_FLOAT32_CHAIN  # with no rows, the lines may still be long
    if not is_short and count_along(array, axes) > LONGEST_FLOAT32_CHAIN:
        is_pairwise = array.flags.c_contiguous and axes in (None, (array.ndim - 1,))
        if not is_pairwise:
            return dtypes.widest_dtype(dtype)
    return dtypes.arithmetic_dtype(dtype)


def added_up(array: Array, axes: Axes, keepdim: bool = True) -> Array:
    """The sums of floats, left in their accumulator's dtype."""
    return sums_in(accumulator(array, axes, array.dtype), array, axes, keepdim)


def sums_in(dtype: DType, array: Array, axes: Axes, keepdim: bool) -> Array:
    if isinstance(array, (np.ndarray, np.generic)) and not is_large(array):
        return _add_up_on_host(array, axes, dtype, None, keepdim)  # `sum` is a slow wrapper of it
    axes = tuple(range(array.ndim)) if axes is None else axes
    sums = kernels_of(array).total(array, axes, dtype)
    return sums if keepdim else sums.squeeze(axes)
