"""Variance and standard deviation."""

import numbers
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.construction import as_input
from msparse._core.handles import Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.reductions.axes import (
    LONGEST_FLOAT32_CHAIN,
    Axes,
    Dims,
    added_up,
    count_along,
    either_dim,
    either_keepdim,
    kept_shape,
    some_axes,
)

_FIRST, _ALL = slice(1), slice(None)


@scoped
def var(
    input: Any,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: "Tensor | None" = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> "Tensor":
    """The squared deviations from the mean, summed and divided by `n - correction` (default 1)."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return deliver(_dispersion("var", input, dim, unbiased, correction, keepdim), out)


@scoped
def std(
    input: Any,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: "Tensor | None" = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> "Tensor":
    """The square root of `var`."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return deliver(_dispersion("std", input, dim, unbiased, correction, keepdim), out)


def _dispersion(
    name: str, input: Any, dim: Dims, unbiased: bool | None, correction: Any, keepdim: bool
) -> "Tensor":
    tensor = as_input(input)
    array, xp = tensor._array, kernels_of(tensor._array).xp
    if array.dtype.kind not in "fc":
        raise TypeError(f"{name} needs floats, not {array.dtype}: convert with astype()")
    if isinstance(dim, bool) and unbiased is None:  # PyTorch's var(input, unbiased)
        dim, unbiased = None, dim
    axes = some_axes(array, dim)
    freedom = max(count_along(array, axes) - chosen_correction(unbiased, correction), 0.0)
    spread = _sum_of_squares(_deviations(array, axes), axes, keepdim) / freedom
    real_dtype = array.real.dtype
    result = wrap(xp.asarray(xp.sqrt(spread) if name == "std" else spread, real_dtype))
    if is_recording(tensor):
        rule, *saved = (_of_std, result) if name == "std" else (_of_var,)
        record(result, (tensor, rule, tensor, axes, freedom, *saved))
    return result


def chosen_correction(unbiased: Any, correction: Any) -> float:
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
    """Overwrites `deviations`. Short rows are accurate as dot products, which save a pass."""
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
