"""Softmax and its logarithm."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.construction import as_input, dense_from
from msparse._core.handles import Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.reductions.axes import Axes, added_up, either_dim, one_axis


@scoped
def softmax(
    input: Any,
    dim: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    out: "Tensor | None" = None,
    axis: int | None = None,
) -> "Tensor":
    """`exp(input)`, scaled to add up to 1 along `dim`."""
    tensor, axes = _logits("softmax", input, either_dim(dim, axis), dtype)
    xp, powers = kernels_of(tensor._array).xp, _below_largest(tensor._array, axes)
    xp.exp(powers, out=powers)
    powers /= _sums(powers, axes)
    result = wrap(powers.astype(tensor._array.dtype, copy=False))
    if is_recording(tensor):
        record(result, (tensor, _of_softmax, result, axes))
    return deliver(result, out)


@scoped
def log_softmax(
    input: Any,
    dim: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    out: "Tensor | None" = None,
    axis: int | None = None,
) -> "Tensor":
    """The logarithm of `softmax`, which stays accurate where that underflows."""
    tensor, axes = _logits("log_softmax", input, either_dim(dim, axis), dtype)
    xp, shifted = kernels_of(tensor._array).xp, _below_largest(tensor._array, axes)
    shifted -= xp.log(_sums(xp.exp(shifted), axes))
    result = wrap(shifted.astype(tensor._array.dtype, copy=False))
    if is_recording(tensor):
        record(result, (tensor, _of_log_softmax, result, axes))
    return deliver(result, out)


def _logits(name: str, input: Any, dim: Any, dtype: DTypeLike | None) -> tuple["Tensor", Axes]:
    tensor = (
        as_input(input) if dtype is None else dense_from(as_input(input), dtype, None, copy=False)
    )
    array = tensor._array
    if array.dtype.kind != "f":
        raise TypeError(f"{name} needs real floats, not {array.dtype}: pass a float dtype")
    axis = one_axis(array, dim)
    return tensor, (axis,) if array.ndim else None


def _below_largest(array: Array, axes: Axes) -> Array:
    """A new array in which the largest of each line is 0, so that `exp` cannot overflow."""
    if type(array) is np.ndarray and axes and array.size and array.itemsize > 2:
        return array - np.maximum.reduce(array, axes, keepdims=True)
    xp, dtype = kernels_of(array).xp, dtypes.arithmetic_dtype(array.dtype)
    largest = array.max(axis=axes, keepdims=True) if array.size else array
    return xp.asarray(xp.subtract(array, largest, dtype=dtype))


def _sums(array: Array, axes: Axes) -> Array:
    sums, dtype = added_up(array, axes), dtypes.arithmetic_dtype(array.dtype)
    return sums if sums.dtype is dtype else sums.astype(dtype)


@gradient_rule
def _of_softmax(gradient: Array, result: Array, axes: Axes) -> Array:
    dtype = dtypes.arithmetic_dtype(result.dtype)
    weighted = kernels_of(result).xp.multiply(gradient, result, dtype=dtype)
    weighted -= result * _sums(weighted, axes)
    return weighted


@gradient_rule
def _of_log_softmax(gradient: Array, result: Array, axes: Axes) -> Array:
    dtype = dtypes.arithmetic_dtype(result.dtype)
    return gradient - kernels_of(result).xp.exp(result, dtype=dtype) * _sums(gradient, axes)
