"""Sums, running sums, means, variances, products and truth tests."""

from __future__ import annotations

import numbers

import numpy as np
from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.construction import as_input, dense_from
from msparse._core.handles import Dense, Operand, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.reductions.axes import (
    LONGEST_FLOAT32_CHAIN,
    Axes,
    Dims,
    accumulator,
    added_up,
    by_lines,
    count_along,
    either_dim,
    either_keepdim,
    kept_shape,
    one_axis,
    some_axes,
    sums_in,
)
from msparse._dense.reductions.picking import array_and_axis
from msparse.kernels_cpu.sharing import assign

__all__ = ["all", "any", "cumsum", "mean", "prod", "std", "sum", "var"]


_LONGEST_FLOAT32_SCAN = 1024  # beyond this, rounding errors would pile up
_FIRST, _ALL = slice(1), slice(None)


def _summable(input: Operand, dtype: DTypeLike | None, out: Tensor | None) -> tuple[Tensor, DType]:
    """The operand and the result's dtype. The operand is cast only if that can change values."""
    tensor = as_input(input)
    if dtype is None:
        natural = dtypes.sum_dtype(tensor._array.dtype)
        if not isinstance(out, Dense) or not dtypes.can_cast(natural, out._array.dtype):
            return tensor, natural
        dtype = out._array.dtype
    wanted = dtypes.as_dtype(dtype)
    if not np.can_cast(tensor._array.dtype, wanted):
        tensor = dense_from(tensor, wanted, None, copy=False)
    return tensor, wanted


@scoped
def sum(
    input: Operand,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    *,
    out: Tensor | None = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum along `dim`, or of all elements. Bools and integers give int64."""
    tensor, result_dtype = _summable(input, dtype, out)
    array = tensor._array
    axes, keepdim = some_axes(array, either_dim(dim, axis)), either_keepdim(keepdim, keepdims)
    sums = sums_in(accumulator(array, axes, result_dtype), array, axes, keepdim)
    result = wrap(kernels_of(array).xp.asarray(sums, result_dtype))
    if is_recording(tensor):
        record(result, (tensor, _shared_out, array.shape, axes, 1))
    return deliver(result, out)


@scoped
def mean(
    input: Operand,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Tensor:
    """The mean along `dim`, or of all elements. An empty tensor gives NaN."""
    tensor, result_dtype = _summable(input, dtype, out)
    array = tensor._array
    if result_dtype.kind not in "fc":
        found = array.dtype if dtype is None else result_dtype
        raise TypeError(f"mean needs floats, not {found}: pass a float dtype")
    axes, keepdim = some_axes(array, either_dim(dim, axis)), either_keepdim(keepdim, keepdims)
    count = count_along(array, axes)
    sums = sums_in(accumulator(array, axes, result_dtype), array, axes, keepdim)
    result = wrap(kernels_of(array).xp.asarray(sums / float(count), result_dtype))
    if is_recording(tensor):
        record(result, (tensor, _shared_out, array.shape, axes, count))
    return deliver(result, out)


@gradient_rule
def _shared_out(gradient: Array, shape: Shape, axes: Axes, divisor: int) -> Array:
    shares = kernels_of(gradient).empty(shape, gradient.dtype)
    kept = gradient.reshape(kept_shape(shape, axes))
    if divisor != 1:  # float16 may be unable to hold the divisor
        kept = kept.astype(dtypes.arithmetic_dtype(kept.dtype), copy=False) / float(divisor)
    return assign(shares, kept)


@scoped
def prod(
    input: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The product along `dim`, or of all elements. Bools and integers give int64."""
    tensor, result_dtype = _summable(input, dtype, out)
    array, dim = tensor._array, either_dim(dim, axis)
    axes = None if dim is None else some_axes(array, one_axis(array, dim))
    working = dtypes.arithmetic_dtype(dtypes.sum_dtype(result_dtype))
    products = array.prod(axis=axes, dtype=working, keepdims=either_keepdim(keepdim, keepdims))
    result = wrap(kernels_of(array).xp.asarray(products, result_dtype))
    if is_recording(tensor):
        record(result, (tensor, _times_the_others, tensor, axes, working))
    return deliver(result, out)


@gradient_rule
def _times_the_others(gradient: Array, factors: Array, axes: Axes, dtype: DType) -> Array:
    """Multiply the factors before and after each one, since dividing by it fails at zero."""
    xp = kernels_of(factors).xp
    lines = factors.reshape(-1) if axes is None else factors.swapaxes(axes[0], -1)
    others = xp.ones(lines.shape, dtype)
    if lines.size and lines.shape[-1] > 1:
        others[..., 1:] = xp.cumprod(lines[..., :-1], axis=-1, dtype=dtype)
        others[..., :-1] *= xp.cumprod(lines[..., :0:-1], axis=-1, dtype=dtype)[..., ::-1]
    others = others.reshape(factors.shape) if axes is None else others.swapaxes(axes[0], -1)
    return others * gradient.reshape(kept_shape(factors.shape, axes))


@scoped
def all(
    input: Operand,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Tensor:
    """Whether no element is zero, along `dim` or in the whole tensor."""
    keepdim = either_keepdim(keepdim, keepdims)
    return deliver(_truth("all", input, either_dim(dim, axis), keepdim), out)


@scoped
def any(
    input: Operand,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Tensor:
    """Whether some element is not zero, along `dim` or in the whole tensor."""
    keepdim = either_keepdim(keepdim, keepdims)
    return deliver(_truth("any", input, either_dim(dim, axis), keepdim), out)


def _truth(test: str, input: Operand, dim: Dims, keepdim: bool) -> Tensor:
    """`all` or `any`. As in PyTorch, uint8 stays uint8, and an empty `dim` reduces nothing."""
    array = as_input(input)._array
    axes = () if isinstance(dim, tuple | list) and not dim else some_axes(array, dim)
    verdicts = getattr(array, test)(axis=axes, keepdims=keepdim)
    dtype = dtypes.uint8 if array.dtype == dtypes.uint8 else dtypes.bool_
    return wrap(kernels_of(array).xp.asarray(verdicts, dtype))


@scoped
def cumsum(
    input: Operand,
    dim: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """The running sum along `dim`. Bools and integers give int64."""
    tensor, result_dtype = _summable(input, dtype, out)
    lines, axis = array_and_axis(tensor, either_dim(dim, axis))
    sums = by_lines(lambda part, _: _running_sums(part, axis, result_dtype), (axis,), lines)
    result = wrap(sums if lines is tensor._array else sums.reshape(()))
    if is_recording(tensor):
        record(result, (tensor, _summed_backwards, lines.shape, axis))
    return deliver(result, out)


def _running_sums(lines: Array, axis: int, dtype: DType) -> Array:
    if dtype.kind in "fc" and lines.shape[axis] <= _LONGEST_FLOAT32_SCAN:
        working = dtypes.arithmetic_dtype(dtype)
    else:
        working = dtypes.widest_dtype(dtype)
    sums = lines.cumsum(axis, working)
    return sums if working is dtype else sums.astype(dtype, copy=False)


@gradient_rule
def _summed_backwards(gradient: Array, shape: Shape, axis: int) -> Array:
    backwards = (slice(None),) * axis + (slice(None, None, -1),)
    return _running_sums(gradient.reshape(shape)[backwards], axis, gradient.dtype)[backwards]


@scoped
def var(
    input: Operand,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Tensor:
    """The squared deviations from the mean, summed and divided by `n - correction` (default 1)."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return deliver(_dispersion("var", input, dim, unbiased, correction, keepdim), out)


@scoped
def std(
    input: Operand,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return deliver(_dispersion("std", input, dim, unbiased, correction, keepdim), out)


def _dispersion(
    name: str,
    input: Operand,
    dim: Dims,
    unbiased: bool | None,
    correction: float | None,
    keepdim: bool,
) -> Tensor:
    tensor = as_input(input)
    array, xp = tensor._array, kernels_of(tensor._array).xp
    if array.dtype.kind not in "fc":
        raise TypeError(f"{name} needs floats, not {array.dtype}: convert with astype()")
    if isinstance(dim, bool) and unbiased is None:  # PyTorch's var(input, unbiased)
        dim, unbiased = None, dim
    axes = some_axes(array, dim)
    freedom = max(count_along(array, axes) - chosen_correction(unbiased, correction), 0.0)

    def squares(part: Array, axes: Axes) -> Array:
        return _sum_of_squares(_deviations(part, axes), axes, keepdim)

    spread = by_lines(squares, axes, array) / freedom
    real_dtype = array.real.dtype
    result = wrap(xp.asarray(xp.sqrt(spread) if name == "std" else spread, real_dtype))
    if is_recording(tensor):
        rule, *saved = (_of_std, result) if name == "std" else (_of_var,)
        record(result, (tensor, rule, tensor, axes, freedom, *saved))
    return result


def chosen_correction(unbiased: bool | None, correction: float | None) -> float:
    if correction is None:
        if unbiased not in (None, False, True):
            raise TypeError(f"unbiased must be a bool, not {unbiased!r}")
        return 1.0 if unbiased is None else float(unbiased)
    if unbiased is not None:
        raise TypeError("give either unbiased or correction, not both")
    if not isinstance(correction, numbers.Real):
        raise TypeError(f"correction must be a real number, not {correction!r}")
    return float(correction)


def _deviations(array: Array, axes: Axes) -> Array:
    """`array - mean`. Measuring from the first element makes that exactly 0 for equal ones."""
    xp, dtype = kernels_of(array).xp, dtypes.arithmetic_dtype(array.dtype)
    first = [_FIRST if axes is None or axis in axes else _ALL for axis in range(array.ndim)]
    deviations = xp.subtract(array, array[tuple(first)], dtype=dtype)
    sums = added_up(deviations, axes, keepdim=axes is not None)
    deviations -= xp.asarray(sums / float(count_along(array, axes)), dtype)
    return deviations


def _sum_of_squares(deviations: Array, axes: Axes, keepdim: bool) -> Array:
    """It overwrites `deviations`. Short rows use dot products, which save a pass."""
    is_short_rows = axes == (deviations.ndim - 1,) and deviations.shape[-1] <= LONGEST_FLOAT32_CHAIN
    if is_short_rows and type(deviations) is np.ndarray and deviations.flags.c_contiguous:
        sums = np.vecdot(deviations, deviations).real
        return sums[..., None] if keepdim else sums
    deviations *= deviations.conj() if deviations.dtype.kind == "c" else deviations
    return added_up(deviations.real, axes, keepdim)


@gradient_rule
def _of_var(gradient: Array, array: Array, axes: Axes, freedom: float) -> Array:
    kept = gradient.reshape(kept_shape(array.shape, axes))
    kept = kept.astype(dtypes.arithmetic_dtype(kept.dtype), copy=False)
    return _deviations(array, axes).conj() * (kept * 2 / freedom)


@gradient_rule
def _of_std(gradient: Array, array: Array, axes: Axes, freedom: float, result: Array) -> Array:
    xp, dtype = kernels_of(array).xp, dtypes.arithmetic_dtype(result.dtype)
    halved = xp.asarray(xp.divide(gradient, result, dtype=dtype) / 2)
    return _of_var(xp.where(result == 0, 0, halved), array, axes, freedom)
