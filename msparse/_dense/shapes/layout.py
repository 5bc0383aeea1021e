"""The same elements in another shape, order of axes or memory.

Taking a view computes nothing on any device, so only the functions that copy are `scoped`.
"""

from __future__ import annotations

import math
from operator import methodcaller
from typing import Any, cast

from msparse._base.arrays import Array, Shape
from msparse._base.shapes import AxesLike, ShapeLike, as_axes, as_axis, as_integer, as_shape
from msparse._core.autograd.graph import gradient_rule, is_recording, record, reshaped, unchanged
from msparse._core.autograd.views import view_of
from msparse._core.backends import kernels_of
from msparse._core.construction import as_input, as_viewed
from msparse._core.handles import Dense, Operand, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.shapes.selection import inverse

__all__ = ["clone", "flatten", "permute", "reshape", "squeeze", "t", "transpose", "unsqueeze"]


def reshape(input: Operand, shape: ShapeLike, *extents: int) -> Tensor:
    """The elements in `shape`, where one extent may be -1. A view, if the layout allows."""
    input = as_viewed(input)
    wanted = tuple(as_integer(it, "each extent of a shape") for it in _list(shape, extents))
    size, known = input._array.size, abs(math.prod(wanted))
    shape = wanted
    if -1 in wanted:
        if wanted.count(-1) > 1 or not known:
            raise ValueError(f"shape {wanted} leaves the extent of -1 undecided")
        axis = wanted.index(-1)
        shape = (*wanted[:axis], size // known, *wanted[axis + 1 :])
    if not size or len(shape) > 8 or min(shape, default=0) < 0:
        as_shape(shape)  # raises if the shape is invalid; it is too slow to call every time
    if math.prod(shape) != size:
        raise ValueError(f"shape {wanted} cannot hold the {size} elements of {input._array.shape}")
    return _in_shape(input, shape)


def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The axes from `start_dim` to `end_dim` merged into one. A view, if the layout allows."""
    input = as_viewed(input)
    shape = input._array.shape or (1,)
    first, last = as_axis(start_dim, len(shape)), as_axis(end_dim, len(shape))
    if first > last:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    merged = math.prod(shape[first : last + 1])
    return _in_shape(input, (*shape[:first], merged, *shape[last + 1 :]))


def squeeze(input: Operand, dim: AxesLike = None) -> Tensor:
    """A view without the axes of size 1: all of them, or those among `dim`."""
    input = as_viewed(input)
    shape = input._array.shape
    axes = as_axes(dim, len(shape) or 1)
    kept = [extent for axis, extent in enumerate(shape) if extent != 1 or axis not in axes]
    return _viewed_in_shape(input, tuple(kept))


def unsqueeze(input: Operand, dim: int) -> Tensor:
    """A view with a new axis of size 1 at `dim`."""
    input = as_viewed(input)
    shape = input._array.shape
    axis = as_axis(dim, len(shape) + 1)
    return _viewed_in_shape(input, (*shape[:axis], 1, *shape[axis:]))


def transpose(input: Operand, dim0: int, dim1: int) -> Tensor:
    """A view with two axes swapped."""
    input = as_viewed(input)
    ndim = input._array.ndim
    first, second = as_axis(dim0, ndim or 1), as_axis(dim1, ndim or 1)
    if not ndim:
        return _permuted(input, [])
    return view_of(input, methodcaller("swapaxes", first, second), _swapped_back, first, second)


@gradient_rule
def _swapped_back(gradient: Array, first: int, second: int) -> Array:
    return gradient.swapaxes(first, second)


def permute(input: Operand, dims: ShapeLike, *more_dims: int) -> Tensor:
    """A view whose axis `i` is axis `dims[i]` of `input`."""
    input = as_viewed(input)
    ndim = input._array.ndim
    order = [as_axis(dim, ndim) for dim in _list(dims, more_dims)]
    if sorted(order) != list(range(ndim)):
        raise ValueError(f"dims {order} must name each of the {ndim} axes once")
    return _permuted(input, order)


def t(input: Operand) -> Tensor:
    """The transpose of a matrix, as a view. With fewer axes, nothing moves."""
    input = as_viewed(input)
    if input._array.ndim > 2:
        raise ValueError(f"t takes at most 2 axes, not shape {input._array.shape}: use transpose")
    return matrix_transpose(input)


def matrix_transpose(tensor: Dense) -> Tensor:
    return transpose(tensor, -2 if tensor._array.ndim > 1 else -1, -1)


@scoped
def clone(input: Operand) -> Tensor:
    """A copy, through which gradients flow."""
    input = as_input(input)
    array = input._array
    kernels_of(array).require_room(array.shape, array.dtype)
    copy = wrap(array.copy("K"))
    return record(copy, (input, unchanged)) if is_recording(input) else copy


@scoped
def contiguous(tensor: Dense) -> Tensor:
    """This tensor if it lies in memory row by row, or else a copy that does."""
    array = tensor._array
    if array.flags.c_contiguous:
        return cast(Tensor, tensor)
    return record(wrap(kernels_of(array).cast(array, array.dtype)), (tensor, unchanged))


def _list(first: Any, rest: tuple[int, ...]) -> Any:
    """Integers that were passed either as one sequence or one by one."""
    is_sequence = isinstance(first, (tuple, list, range)) or getattr(first, "ndim", 0) > 0
    return first if is_sequence and not rest else (first, *rest)


def _in_shape(tensor: Dense, shape: Shape) -> Tensor:
    array = tensor._array
    if array.flags.c_contiguous or _squeezed(shape) == _squeezed(array.shape):  # surely a view
        return _viewed_in_shape(tensor, shape)
    return _viewed_or_copied(tensor, shape)


def _squeezed(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]


@scoped
def _viewed_or_copied(tensor: Dense, shape: Shape) -> Tensor:
    array, kernels = tensor._array, kernels_of(tensor._array)
    kernels.require_room(shape, array.dtype)
    if kernels.may_overlap(result := array.reshape(shape), array):
        return _viewed_in_shape(tensor, shape)
    return record(wrap(result), (tensor, reshaped, array.shape))


def _viewed_in_shape(tensor: Dense, shape: Shape) -> Tensor:
    return view_of(tensor, methodcaller("reshape", shape), reshaped, tensor._array.shape)


def _permuted(tensor: Dense, order: list[int]) -> Tensor:
    return view_of(tensor, methodcaller("transpose", order), _unpermuted, order)


@gradient_rule
def _unpermuted(gradient: Array, order: list[int]) -> Array:
    return gradient.transpose(inverse(order))
