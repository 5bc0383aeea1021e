"""The largest, smallest and middle elements, and running extremes. NaN propagates in all."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape
from msparse._core.autograd.backward import Rows, add_rows
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.handles import Dense, DenseLike, Operand, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense import pointwise
from msparse._dense.reductions.axes import either_dim, either_keepdim
from msparse._dense.reductions.picking import (
    OutPair,
    ValuesAndIndices,
    array_and_axis,
    deliver_pair,
    ordered_input,
    picked,
)
from msparse._dense.shapes.subscripts import along
from msparse.kernels_cpu.sharing import by_rows, extreme_of, is_large

__all__ = ["argmax", "argmin", "cummax", "cummin", "max", "median", "min"]


_OPERANDS = (Dense, np.ndarray, list)


@scoped
def argmax(
    input: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The first position of the largest element along `dim`, or in the flattened tensor."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return deliver(_position("max", input, dim, keepdim), out)


@scoped
def max(
    input: Operand,
    dim: int | DenseLike | None = None,
    keepdim: bool = False,
    *,
    other: Operand | None = None,
    out: Any = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Any:
    """The largest element; with `dim`, (values, indices); with a second tensor, `maximum`."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return _extreme("max", input, dim, keepdim, other, out)


@scoped
def argmin(
    input: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The first position of the smallest element along `dim`, or in the flattened tensor."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return deliver(_position("min", input, dim, keepdim), out)


@scoped
def min(
    input: Operand,
    dim: int | DenseLike | None = None,
    keepdim: bool = False,
    *,
    other: Operand | None = None,
    out: Any = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Any:
    """The smallest element; with `dim`, (values, indices); with a second tensor, `minimum`."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return _extreme("min", input, dim, keepdim, other, out)


@scoped
def median(
    input: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Any = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Any:
    """The middle element, or the lower of the middle two; with `dim`, (values, indices)."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    tensor = ordered_input(input, "median")
    array, xp = tensor._array, kernels_of(tensor._array).xp
    if dim is not None:
        lines, axis = _nonempty_lines("median", tensor, dim)
        return picked(tensor, _median_positions(lines, axis), axis, out, keepdim)
    if not array.size and array.dtype.kind == "f":
        return _of_whole(tensor, xp.full((), np.nan, array.dtype), keepdim, out)
    _require_elements("median", array)
    return _of_whole(tensor, _medians(array.reshape(-1), 0).reshape(()), keepdim, out)


def _require_elements(name: str, array: Array) -> None:
    if not array.size:
        raise ValueError(f"a tensor of shape {array.shape} is empty, so it has no {name}")


def _nonempty_lines(name: str, tensor: Dense, dim: object) -> tuple[Array, int]:
    lines, axis = array_and_axis(tensor, dim)
    if not lines.shape[axis]:
        raise ValueError(f"axis {axis} of shape {lines.shape} is empty, so it has no {name}")
    return lines, axis


def _position(name: str, input: Operand, dim: object, keepdim: bool) -> Tensor:
    tensor = ordered_input(input, "arg" + name)
    array = tensor._array
    if dim is None:
        _require_elements(name, array)
        positions = _first_extremes(name, array.reshape(-1), 0)
        return wrap(positions.reshape((1,) * array.ndim if keepdim else ()))
    lines, axis = _nonempty_lines(name, tensor, dim)
    positions = _first_extremes(name, lines, axis)
    return wrap(positions if keepdim and array.ndim else positions.squeeze(axis))


def _first_extremes(name: str, lines: Array, axis: int) -> Array:
    if axis and is_large(lines):
        return by_rows(operator.methodcaller(f"arg{name}", axis=axis, keepdims=True), lines)
    positions = (lines.argmax if name == "max" else lines.argmin)(axis=axis, keepdims=True)
    if type(lines) is np.ndarray or lines.dtype.kind != "f":
        return positions
    return _preferring_nan(positions, lines, axis)  # CuPy may find any NaN, not the first


def _preferring_nan(positions: Array, lines: Array, axis: int) -> Array:
    xp = kernels_of(lines).xp
    is_nan = xp.isnan(lines)
    first_nan = is_nan.argmax(axis=axis, keepdims=True)
    return xp.where(is_nan.any(axis=axis, keepdims=True), first_nan, positions)


def _extreme(name: str, input: Operand, dim: Any, keepdim: bool, other: Any, out: Any) -> Any:
    if other is not None or isinstance(dim, _OPERANDS):
        if keepdim or (dim is not None and other is not None):
            raise TypeError("comparing two tensors takes neither dim nor keepdim")
        compare = pointwise.maximum if name == "max" else pointwise.minimum
        return compare(input, dim if other is None else other, out=out)
    tensor = ordered_input(input, name)
    if dim is not None:
        lines, axis = _nonempty_lines(name, tensor, dim)
        return picked(tensor, _first_extremes(name, lines, axis), axis, out, keepdim)
    array = tensor._array
    _require_elements(name, array)
    return _of_whole(tensor, extreme_of(array, name), keepdim, out)


def _of_whole(tensor: Dense, element: Array, keepdim: bool, out: Tensor | None) -> Tensor:
    element = kernels_of(tensor._array).xp.asarray(element)
    result = wrap(element.reshape((1,) * tensor._array.ndim) if keepdim else element)
    if is_recording(tensor):
        record(result, (tensor, _shared_by_ties, tensor, result))
    return deliver(result, out)


@gradient_rule
def _shared_by_ties(gradient: Array, array: Array, result: Array) -> Array:
    xp = kernels_of(array).xp
    is_tied = xp.asarray((array == result) | xp.isnan(array))
    share = xp.divide(gradient, is_tied.sum(), dtype=dtypes.float64)
    return xp.where(is_tied, xp.asarray(share, gradient.dtype), 0)


def _medians(lines: Array, axis: int) -> Array:
    middle = (lines.shape[axis] - 1) // 2
    ordered = kernels_of(lines).partition(lines, middle, axis)
    upper_half = ordered[(slice(None),) * axis + (np.s_[middle:],)]
    return upper_half.min(axis=axis, keepdims=True)  # any NaN is in this half and propagates


def _median_positions(lines: Array, axis: int) -> Array:
    """The element that a stable sort would put in the middle, found without sorting."""
    xp, middle = kernels_of(lines).xp, (lines.shape[axis] - 1) // 2
    medians = _medians(lines, axis)
    is_tied = lines == medians
    if lines.dtype.kind == "f":
        is_tied |= xp.isnan(lines)
    if int(xp.count_nonzero(is_tied)) == medians.size:
        return is_tied.argmax(axis=axis, keepdims=True)
    ties_to_skip = middle - (lines < medians).sum(axis=axis, keepdims=True)
    positions = (xp.cumsum(is_tied, axis=axis) > ties_to_skip).argmax(axis=axis, keepdims=True)
    return _preferring_nan(positions, lines, axis) if lines.dtype.kind == "f" else positions


@scoped
def cummax(
    input: Operand, dim: int | None = None, *, out: OutPair = None, axis: int | None = None
) -> ValuesAndIndices:
    """The largest element so far along `dim`, and where it last occurred. NaN propagates."""
    return _running_extremes("max", ordered_input(input, "cummax"), either_dim(dim, axis), out)


@scoped
def cummin(
    input: Operand, dim: int | None = None, *, out: OutPair = None, axis: int | None = None
) -> ValuesAndIndices:
    """The smallest element so far along `dim`, and where it last occurred. NaN propagates."""
    return _running_extremes("min", ordered_input(input, "cummin"), either_dim(dim, axis), out)


def _running_extremes(name: str, tensor: Tensor, dim: object, out: OutPair) -> ValuesAndIndices:
    lines, axis = array_and_axis(tensor, dim)
    xp, shape = kernels_of(lines).xp, tensor._array.shape
    values = _accumulated(xp.maximum if name == "max" else xp.minimum, lines, axis)
    is_record = (lines == values) | (lines != lines)
    steps = xp.arange(lines.shape[axis]).reshape(lines.shape[axis], *[1] * (lines.ndim - axis - 1))
    indices = _accumulated(xp.maximum, is_record * steps, axis)
    pair = ValuesAndIndices(wrap(values.reshape(shape)), wrap(indices.reshape(shape)))
    if is_recording(tensor):
        record(pair.values, (tensor, _added_to_records, pair.indices, lines.shape, axis))
    return deliver_pair(pair, out)


def _accumulated(ufunc: np.ufunc, lines: Array, axis: int) -> Array:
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
