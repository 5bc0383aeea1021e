"""Softmax, its logarithm, and the logarithm of its divisor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.construction import as_input, dense_from
from msparse._core.handles import Operand, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.reductions.axes import (
    Axes,
    Dims,
    added_up,
    by_lines,
    either_dim,
    either_keepdim,
    one_axis,
    some_axes,
)

__all__ = ["log_softmax", "logsumexp", "softmax"]


@scoped
def softmax(
    input: Operand,
    dim: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """`exp(input)`, scaled to add up to 1 along `dim`."""
    return deliver(_normalized("softmax", input, either_dim(dim, axis), dtype), out)


@scoped
def log_softmax(
    input: Operand,
    dim: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """The logarithm of `softmax`, which stays accurate where that underflows."""
    return deliver(_normalized("log_softmax", input, either_dim(dim, axis), dtype), out)


@scoped
def logsumexp(
    input: Operand,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Tensor:
    """`log(sum(exp(input)))` along `dim`, or of all elements, with no overflow on the way."""
    tensor = as_input(input)
    if tensor._array.dtype.kind not in "fc":
        tensor = dense_from(tensor, dtypes.default_dtype("f"), None, copy=False)
    array = tensor._array
    axes, keepdim = some_axes(array, either_dim(dim, axis)), either_keepdim(keepdim, keepdims)
    logs = by_lines(_logsumexp, axes, array)
    result = wrap(logs if keepdim else logs.squeeze(axes))
    return deliver(record(result, (tensor, _of_logsumexp, tensor, axes)), out)


def _normalized(name: str, input: Operand, dim: int | None, dtype: DTypeLike | None) -> Tensor:
    tensor = as_input(input)
    if dtype is not None:
        tensor = dense_from(tensor, dtype, None, copy=False)
    array = tensor._array
    if array.dtype.kind != "f":
        raise TypeError(f"{name} needs real floats, not {array.dtype}: pass a float dtype")
    axis = one_axis(array, dim)
    axes = (axis,) if array.ndim else None
    result = wrap(by_lines(_softmax if name == "softmax" else _log_softmax, axes, array))
    if is_recording(tensor):
        rule = _of_softmax if name == "softmax" else _of_log_softmax
        record(result, (tensor, _shared_rule, rule, result, axes))
    return result


def _softmax(array: Array, axes: Axes) -> Array:
    powers = _below_largest(array, axes)
    kernels_of(array).xp.exp(powers, out=powers)
    powers /= _sums(powers, axes)
    return powers.astype(array.dtype, copy=False)


def _log_softmax(array: Array, axes: Axes) -> Array:
    xp, shifted = kernels_of(array).xp, _below_largest(array, axes)
    shifted -= xp.log(_sums(xp.exp(shifted), axes))
    return shifted.astype(array.dtype, copy=False)


def _logsumexp(array: Array, axes: Axes) -> Array:
    xp, (powers, shift) = kernels_of(array).xp, _shifted_powers(array, axes)
    return xp.asarray(xp.log(_sums(powers, axes)) + shift, array.dtype)


def _shifted_powers(array: Array, axes: Axes) -> tuple[Array, Any]:
    """`exp(array - shift)` and `shift`, which is the largest of each line if that is finite."""
    xp, shift = kernels_of(array).xp, 0
    if array.size:
        largest = array.real.max(axis=axes, keepdims=True)
        shift = xp.where(xp.isfinite(largest), largest, 0)
    powers = xp.asarray(xp.subtract(array, shift, dtype=dtypes.arithmetic_dtype(array.dtype)))
    return xp.exp(powers, out=powers), shift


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
def _shared_rule(gradient: Array, rule: Callable[..., Array], result: Array, axes: Axes) -> Array:
    return by_lines(rule, axes, gradient, result)


def _of_softmax(gradient: Array, result: Array, axes: Axes) -> Array:
    dtype = dtypes.arithmetic_dtype(result.dtype)
    weighted = kernels_of(result).xp.multiply(gradient, result, dtype=dtype)
    weighted -= result * _sums(weighted, axes)
    return weighted


def _of_log_softmax(gradient: Array, result: Array, axes: Axes) -> Array:
    dtype = dtypes.arithmetic_dtype(result.dtype)
    return gradient - kernels_of(result).xp.exp(result, dtype=dtype) * _sums(gradient, axes)


@gradient_rule
def _of_logsumexp(gradient: Array, array: Array, axes: Axes) -> Array:
    """The softmax is computed afresh, since `exp(array - result)` magnifies rounding errors."""
    powers, _ = _shifted_powers(array, axes)
    sums = _sums(powers, axes)
    powers *= gradient.reshape(sums.shape) / (sums + (sums == 0))  # a line of -inf gets 0
    return powers
