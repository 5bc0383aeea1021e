"""The largest, smallest and middle elements. A NaN beats every number at all three."""

from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.handles import Dense, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense import pointwise
from msparse._dense.reductions.axes import either_dim, either_keepdim
from msparse._dense.reductions.picking import array_and_axis, ordered_input, picked

_OPERANDS = (Dense, np.ndarray, list)


@scoped
def argmax(
    input: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: "Tensor | None" = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> "Tensor":
    """The first position of the largest element along `dim`, or in the flattened tensor."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return deliver(_position("max", input, dim, keepdim), out)


@scoped
def max(
    input: Any,
    dim: Any = None,
    keepdim: bool = False,
    *,
    other: Any = None,
    out: Any = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Any:
    """The largest element; with `dim`, (values, indices); with a second tensor, `maximum`."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    if other is not None or isinstance(dim, _OPERANDS):
        return pointwise.maximum(input, _second_operand(dim, other, keepdim), out=out)
    return _extreme("max", input, dim, keepdim, out)


@scoped
def argmin(
    input: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: "Tensor | None" = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> "Tensor":
    """The first position of the smallest element along `dim`, or in the flattened tensor."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    return deliver(_position("min", input, dim, keepdim), out)


@scoped
def min(
    input: Any,
    dim: Any = None,
    keepdim: bool = False,
    *,
    other: Any = None,
    out: Any = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Any:
    """The smallest element; with `dim`, (values, indices); with a second tensor, `minimum`."""
    dim, keepdim = either_dim(dim, axis), either_keepdim(keepdim, keepdims)
    if other is not None or isinstance(dim, _OPERANDS):
        return pointwise.minimum(input, _second_operand(dim, other, keepdim), out=out)
    return _extreme("min", input, dim, keepdim, out)


@scoped
def median(
    input: Any,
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
        lines, axis = _filled_lines("median", tensor, dim)
        return picked(tensor, _median_positions(lines, axis), axis, out, keepdim)
    if not array.size and array.dtype.kind == "f":
        return _of_whole(tensor, xp.full((), np.nan, array.dtype), keepdim, out)
    _require_elements("median", array)
    return _of_whole(tensor, _medians(array.reshape(-1), 0).reshape(()), keepdim, out)


def _second_operand(dim: Any, other: Any, keepdim: bool) -> Any:
    if keepdim or (dim is not None and other is not None):
        raise TypeError("comparing two tensors takes neither dim nor keepdim")
    return dim if other is None else other


def _require_elements(name: str, array: Array) -> None:
    if not array.size:
        raise ValueError(f"a tensor of shape {array.shape} is empty, so it has no {name}")


def _filled_lines(name: str, tensor: Dense, dim: Any) -> tuple[Array, int]:
    lines, axis = array_and_axis(tensor, dim)
    if not lines.shape[axis]:
        raise ValueError(f"axis {axis} of shape {lines.shape} is empty, so it has no {name}")
    return lines, axis


def _position(name: str, input: Any, dim: Any, keepdim: bool) -> "Tensor":
    tensor = ordered_input(input, "arg" + name)
    array = tensor._array
    if dim is None:
        _require_elements(name, array)
        positions = _first_extremes(name, array.reshape(-1), 0)
        return wrap(positions.reshape((1,) * array.ndim if keepdim else ()))
    lines, axis = _filled_lines(name, tensor, dim)
    positions = _first_extremes(name, lines, axis)
    return wrap(positions if keepdim and array.ndim else positions.squeeze(axis))


def _first_extremes(name: str, lines: Array, axis: int) -> Array:
    positions = (lines.argmax if name == "max" else lines.argmin)(axis=axis, keepdims=True)
    if type(lines) is np.ndarray or lines.dtype.kind != "f":
        return positions
    return _preferring_nan(positions, lines, axis)  # CuPy may find any of several


def _preferring_nan(positions: Array, lines: Array, axis: int) -> Array:
    xp = kernels_of(lines).xp
    is_nan = xp.isnan(lines)
    first_nan = is_nan.argmax(axis=axis, keepdims=True)
    return xp.where(is_nan.any(axis=axis, keepdims=True), first_nan, positions)


def _extreme(name: str, input: Any, dim: Any, keepdim: bool, out: Any) -> Any:
    tensor = ordered_input(input, name)
    if dim is not None:
        lines, axis = _filled_lines(name, tensor, dim)
        return picked(tensor, _first_extremes(name, lines, axis), axis, out, keepdim)
    array = tensor._array
    _require_elements(name, array)
    return _of_whole(tensor, array.max() if name == "max" else array.min(), keepdim, out)


def _of_whole(tensor: Dense, element: Array, keepdim: bool, out: Any) -> "Tensor":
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
    return upper_half.min(axis=axis, keepdims=True)  # any NaN is in this half, and propagates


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
