"""Sums, means, products and truth tests."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.construction import as_input, dense_from
from msparse._core.handles import Dense, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.reductions.axes import (
    Axes,
    Dims,
    accumulator,
    count_along,
    either_dim,
    either_keepdim,
    kept_shape,
    one_axis,
    some_axes,
    sums_in,
)


def summable(input: Any, dtype: DTypeLike | None, out: Any) -> tuple["Tensor", DType]:
    """The operand and the result's dtype. Only a cast that can change values is made first."""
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
    input: Any,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    *,
    out: "Tensor | None" = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> "Tensor":
    """The sum along `dim`, or of all elements. Bools and integers give int64."""
    tensor, result_dtype = summable(input, dtype, out)
    array = tensor._array
    axes, keepdim = some_axes(array, either_dim(dim, axis)), either_keepdim(keepdim, keepdims)
    sums = sums_in(accumulator(array, axes, result_dtype), array, axes, keepdim)
    result = wrap(kernels_of(array).xp.asarray(sums, result_dtype))
    if is_recording(tensor):
        record(result, (tensor, _shared_out, array.shape, axes, 1))
    return deliver(result, out)


@scoped
def mean(
    input: Any,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    out: "Tensor | None" = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> "Tensor":
    """The mean along `dim`, or of all elements. The mean of nothing is NaN."""
    tensor, result_dtype = summable(input, dtype, out)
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
    if divisor != 1:  # which float16 may be unable to hold
        kept = kept.astype(dtypes.arithmetic_dtype(kept.dtype), copy=False) / float(divisor)
    shares[...] = kept
    return shares


@scoped
def prod(
    input: Any,
    dim: int | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    *,
    out: "Tensor | None" = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> "Tensor":
    """The product along `dim`, or of all elements. Bools and integers give int64."""
    tensor, result_dtype = summable(input, dtype, out)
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
    """Multiplies what precedes and what follows each factor, as dividing by it fails at zero."""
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
    input: Any,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: "Tensor | None" = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> "Tensor":
    """Whether no element is zero, along `dim` or in the whole tensor."""
    keepdim = either_keepdim(keepdim, keepdims)
    return deliver(_truth("all", input, either_dim(dim, axis), keepdim), out)


@scoped
def any(
    input: Any,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: "Tensor | None" = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> "Tensor":
    """Whether some element is not zero, along `dim` or in the whole tensor."""
    keepdim = either_keepdim(keepdim, keepdims)
    return deliver(_truth("any", input, either_dim(dim, axis), keepdim), out)


def _truth(test: str, input: Any, dim: Dims, keepdim: bool) -> "Tensor":
    """Two quirks are PyTorch's: uint8 stays uint8, and an empty `dim` reduces nothing."""
    array = as_input(input)._array
    axes = () if isinstance(dim, tuple | list) and not dim else some_axes(array, dim)
    verdicts = getattr(array, test)(axis=axes, keepdims=keepdim)
    dtype = dtypes.uint8 if array.dtype == dtypes.uint8 else dtypes.bool_
    return wrap(kernels_of(array).xp.asarray(verdicts, dtype))
