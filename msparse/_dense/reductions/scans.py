"""Running sums and running extremes."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._core.autograd.backward import Rows, add_rows
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.handles import Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.along_axis import along
from msparse._dense.reductions.axes import either_dim
from msparse._dense.reductions.picking import (
    OutPair,
    ValuesAndIndices,
    array_and_axis,
    deliver_pair,
    ordered_input,
)
from msparse._dense.reductions.totals import summable

_LONGEST_FLOAT32_SCAN = 1024  # beyond this, rounding errors would pile up


@scoped
def cumsum(
    input: Any,
    dim: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: "Tensor | None" = None,
    axis: int | None = None,
) -> "Tensor":
    """The running sum along `dim`. Bools and integers give int64."""
    tensor, result_dtype = summable(input, dtype, out)
    lines, axis = array_and_axis(tensor, either_dim(dim, axis))
    sums = _running_sums(lines, axis, result_dtype)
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
def cummax(
    input: Any, dim: int | None = None, *, out: OutPair = None, axis: int | None = None
) -> ValuesAndIndices:
    """The largest element so far along `dim`, and where it last occurred. NaN propagates."""
    tensor = ordered_input(input, "cummax")
    return deliver_pair(_running_extremes("maximum", tensor, either_dim(dim, axis)), out)


@scoped
def cummin(
    input: Any, dim: int | None = None, *, out: OutPair = None, axis: int | None = None
) -> ValuesAndIndices:
    """The smallest element so far along `dim`, and where it last occurred. NaN propagates."""
    tensor = ordered_input(input, "cummin")
    return deliver_pair(_running_extremes("minimum", tensor, either_dim(dim, axis)), out)


def _running_extremes(ufunc: str, tensor: "Tensor", dim: Any) -> ValuesAndIndices:
    lines, axis = array_and_axis(tensor, dim)
    xp, shape = kernels_of(lines).xp, tensor._array.shape
    values = _accumulated(getattr(xp, ufunc), lines, axis)
    is_record = (lines == values) | (lines != lines)
    steps = xp.arange(lines.shape[axis]).reshape(lines.shape[axis], *[1] * (lines.ndim - axis - 1))
    indices = _accumulated(xp.maximum, is_record * steps, axis)
    pair = ValuesAndIndices(wrap(values.reshape(shape)), wrap(indices.reshape(shape)))
    if is_recording(tensor):
        record(pair.values, (tensor, _added_to_records, pair.indices, lines.shape, axis))
    return pair


def _accumulated(ufunc: Any, lines: Array, axis: int) -> Array:
    """`ufunc.accumulate`, which CuPy lacks for extremes: there, each pass doubles its reach."""
    if type(lines) is np.ndarray:
        return ufunc.accumulate(lines, axis)
    result = lines.copy()
    scanned, reach = result.swapaxes(0, axis), 1
    while reach < len(scanned):
        scanned[reach:] = ufunc(scanned[:-reach], scanned[reach:])
        reach *= 2
    return result


@gradient_rule
def _added_to_records(gradient: Array, indices: Array, shape: Shape, axis: int) -> Array:
    kernels, size = kernels_of(gradient), math.prod(shape)
    sources = kernels.xp.arange(size).reshape(shape)[along(indices.reshape(shape), axis)]
    sums = kernels.zeros((size,), gradient.dtype)
    add_rows(sums, Rows(sources.ravel(), kernels.cast(gradient, gradient.dtype).ravel()))
    return sums.reshape(shape)
