"""Picking elements: by subscript, by index and by mask."""

from __future__ import annotations

import operator

import numpy as np

from msparse._base.arrays import Array, Shape
from msparse._base.dtypes import int64
from msparse._base.memory import UNCHECKED_ELEMENTS
from msparse._base.shapes import as_axis
from msparse._core.autograd.backward import Part, Rows
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver, view_of
from msparse._core.backends import device_of, kernels_of
from msparse._core.construction import as_input
from msparse._core.handles import Dense, Operand, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.shapes import subscripts
from msparse._dense.shapes.selection import Selection, summed_at
from msparse._dense.shapes.subscripts import ALL, Key
from msparse.kernels_cpu.sharing import by_rows, is_large

__all__ = ["gather", "index_select", "masked_select"]


def sliced(tensor: Dense, key: Key) -> Tensor:
    """The view for a key of integers, slices and None that ends in an ellipsis."""
    return view_of(tensor, operator.itemgetter(key), _in_part, key)


@gradient_rule
def _in_part(gradient: Array, key: Key) -> Part:
    return Part(key, gradient)


@scoped
def get_item(tensor: Dense, subscript: object) -> Tensor:
    """`tensor[subscript]`: a view, unless the subscript holds lists, arrays or masks."""
    array = tensor._array
    if (picked := _picked_by_numpy(tensor, subscript)) is not None:
        return wrap(picked)
    basic, advanced = subscripts.parse(subscript, array)
    if not advanced:
        return sliced(tensor, basic)
    view = array[basic]
    selection = Selection(view.shape, advanced)
    result = wrap(selection.read(view))
    if is_recording(tensor):
        source = tensor if basic.count(ALL) == len(basic) - 1 else sliced(tensor, basic)
        record(result, (source, summed_at, selection.snapshot()))
    return result


def _picked_by_numpy(tensor: Dense, subscript: object) -> Array | None:
    """The result for one plain mask or index, if it needs no gradient and no check of memory."""
    array, index = tensor._array, subscripts.plain_index(subscript)
    if index is None or type(array) is not np.ndarray or is_recording(tensor):
        return None
    most_elements = array.size * index.size if index.dtype == int64 else array.size
    return array[index] if 0 < most_elements < UNCHECKED_ELEMENTS else None


@scoped
def index_select(
    input: Operand,
    dim: int,
    index: Operand,
    *,
    out: Tensor | None = None,
    sparse_grad: bool = False,
) -> Tensor:
    """The slices at `index` along `dim`.

    With `sparse_grad`, `input` gets a RowTensor gradient, and `index` may have any shape, which the
    result has in place of its first axis.
    """
    input = as_input(input)
    array = input._array
    axis, index = as_axis(dim, array.ndim or 1), subscripts.as_positions(index, array)
    if index.ndim > 1 and not sparse_grad:
        raise ValueError(f"index must have one axis, not shape {index.shape}")
    if sparse_grad and (axis or not array.ndim):
        raise ValueError("sparse_grad needs dim 0, of a tensor that has rows")
    if not array.ndim:
        if index.size != 1:
            raise ValueError(f"a tensor with no axes takes one index, not {index.size}")
        return gather(input, 0, wrap(index.reshape(())), out=out)
    index, shape, kernels = index if index.ndim else index[None], array.shape, kernels_of(array)
    subscripts.require_in_range(index, 0, shape[axis])
    index = index if index.dtype is int64 else index.astype(int64, copy=False)
    if array.size and kernels.is_contiguous(array):
        if index.size * array.size > UNCHECKED_ELEMENTS:
            kernels.require_room((index.size, array.size // shape[axis]), array.dtype)
        result = wrap(array.take(index, axis))
    else:
        result = wrap(Selection(shape, (*[ALL] * axis, index)).read(array))
    if is_recording(input):
        if sparse_grad:
            record(result, (input, _in_rows, index.copy()))
        else:
            record(result, (input, summed_at, Selection(shape, (*[ALL] * axis, index.copy()))))
    return deliver(result, out)


@gradient_rule
def _in_rows(gradient: Array, index: Array) -> Rows:
    return Rows(index.reshape(-1), gradient.reshape(index.size, *gradient.shape[index.ndim :]))


@scoped
def gather(input: Operand, dim: int, index: Operand, *, out: Tensor | None = None) -> Tensor:
    """For each element of `index`, that of `input` at the same position but for axis `dim`."""
    input = as_input(input)
    array = input._array
    axis, index = as_axis(dim, array.ndim or 1), subscripts.as_positions(index, array)
    shape, grid = array.shape or (1,), index.shape or (1,)
    if grid != shape and not _fits_within(grid, shape, axis):
        raise ValueError(
            f"index has shape {index.shape}, but needs as many axes as the input of shape "
            f"{array.shape}, and none longer except axis {axis}"
        )
    subscripts.require_in_range(index, 0, shape[axis])
    array = array if array.ndim else array[None]
    key = subscripts.along(index if index.ndim else index[None], axis)
    if not index.size:
        picked = kernels_of(array).xp.empty(grid, array.dtype)
    elif is_large(array) and axis and grid[0] == shape[0]:
        picked = by_rows(lambda part, at: part[subscripts.along(at, axis)], array, index)
    else:
        picked = array[key]
    result = wrap(picked if index.ndim else picked.reshape(()))
    if is_recording(input):
        selection = Selection(shape, key).snapshot()
        selection.may_repeat = grid[axis] > 1
        record(result, (input, summed_at, selection))
    return deliver(result, out)


def _fits_within(grid: Shape, shape: Shape, axis: int) -> bool:
    others = (other for other in range(len(shape)) if other != axis)
    return len(grid) == len(shape) and all(grid[other] <= shape[other] for other in others)


@scoped
def masked_select(input: Operand, mask: Operand, *, out: Tensor | None = None) -> Tensor:
    """The elements where `mask` is true, along one axis. The two broadcast together."""
    input = as_input(input)
    array, kernels = input._array, kernels_of(input._array)
    mask = subscripts.as_index(mask, "mask", device_of(array))
    if mask.dtype.kind != "b":
        raise TypeError(f"mask must hold bools, not {mask.dtype}")
    if mask.shape != array.shape or not mask.ndim:
        try:
            shape = np.broadcast_shapes(array.shape, mask.shape, (1,))
        except ValueError:
            raise ValueError(
                f"a mask of shape {mask.shape} does not broadcast with an input of shape "
                f"{array.shape}"
            ) from None
        kernels.require_room(shape, array.dtype)
        array, mask = kernels.xp.broadcast_to(array, shape), kernels.xp.broadcast_to(mask, shape)
    result = wrap(array[mask])
    if is_recording(input):
        record(result, (input, _under_mask, mask.copy()))
    return deliver(result, out)


@gradient_rule
def _under_mask(gradient: Array, mask: Array) -> Array:
    spread = kernels_of(gradient).zeros(mask.shape, gradient.dtype)
    spread[mask] = gradient
    return spread
