"""Assignment, `index_add`, and the methods that replace all of a tensor's elements."""

from __future__ import annotations

import numpy as np

from msparse._base.arrays import Array, Shape
from msparse._base.dtypes import int64
from msparse._base.shapes import as_axis
from msparse._core.autograd import views
from msparse._core.autograd.backward import Rows, add_rows
from msparse._core.autograd.graph import gradient_rule, is_recording, record, unchanged
from msparse._core.backends import apart, device_of, is_same_view, kernels_of
from msparse._core.construction import as_input, dense_from
from msparse._core.handles import AnyDense, Dense, Operand, Tensor, wrap
from msparse._core.operands import as_dense, is_python_data
from msparse._core.scoping import scoped
from msparse._dense.pointwise.promotion import as_factor
from msparse._dense.shapes import subscripts
from msparse._dense.shapes.reading import sliced
from msparse._dense.shapes.selection import Selection, is_written_in_order
from msparse._dense.shapes.subscripts import ALL, Key

__all__ = ["index_add"]


@scoped
def set_item(tensor: Dense, subscript: object, value: Operand) -> None:
    """`tensor[subscript] = value`. Where an index repeats, the last value wins."""
    array = tensor._array
    if _assign_by_numpy(tensor, subscript, value):
        return
    basic, advanced = subscripts.parse(subscript, array)
    if advanced:
        _assign_selection(tensor, basic, advanced, _as_value(value, array))
    else:
        _assign(tensor, basic, _as_value(value, array))


@scoped
def copy_(tensor: AnyDense, src: Operand) -> AnyDense:
    """Replace the elements with those of `src`, broadcast and cast, and return this tensor."""
    _assign(tensor, (...,), _as_value(src, tensor._array))
    return tensor


@scoped
def fill_(tensor: AnyDense, value: Operand) -> AnyDense:
    """Set every element to one number, and return this tensor."""
    value = _as_value(value, tensor._array)
    if value._array.ndim:
        raise ValueError(f"fill_ takes one number, not shape {value._array.shape}: use copy_")
    _assign(tensor, (...,), value)
    return tensor


def zero_(tensor: AnyDense) -> AnyDense:
    """Set every element to zero, and return this tensor."""
    return fill_(tensor, 0)


def _as_value(value: Operand, target: Array) -> Dense:
    dtype = target.dtype
    if isinstance(value, Dense):
        if type(value._array) is type(target) is np.ndarray and value._array.dtype is dtype:
            return value
    elif type(target) is np.ndarray and (
        (type(value) is float and dtype.kind == "f") or (type(value) is int and 0 <= value < 128)
    ):
        return wrap(np.array(value, dtype))  # sure to fit
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if is_python_data(value):
        return dense_from(value, dtype, device_of(target), copy=False)
    tensor = as_dense(value, "the value", device_of(target))
    if tensor._array.dtype.kind == "c" and dtype.kind not in "bc":
        raise TypeError(f"the value holds complex numbers, which {dtype} cannot")
    return tensor


def _assign(tensor: Dense, key: Key, value: Dense) -> None:
    view, values = tensor._array[key], value._array
    if values.shape != view.shape:
        values = _fitted(values, view.shape)
    if values.ndim and not view.flags.c_contiguous:
        views.require_own_elements(view, "this tensor")
    if views.prepare_assignment(tensor, value):
        views.overwrite(sliced(tensor, key), record(wrap(values), (value, unchanged)))
        return
    if not values.ndim:
        view[...] = values if values.dtype == view.dtype else _ready(values, view)
    elif values.dtype == view.dtype and not kernels_of(view).may_overlap(values, view):
        view[...] = values
    elif not is_same_view(values, view):  # `tensor[key] += ...` assigns the view to itself
        view[...] = _ready(values, view)
    views.note_write(tensor)


def _assign_by_numpy(tensor: Dense, subscript: object, value: Operand) -> bool:
    """Let NumPy assign at a plain mask or list of rows, if nothing is recorded. Say if it did."""
    array, index = tensor._array, subscripts.plain_index(subscript)
    if index is None or type(array) is not np.ndarray or not (array.ndim and array.size):
        return False
    if index.dtype.kind == "b":
        is_plain = type(value) in (int, float) and index.shape == array.shape
    else:
        is_plain = is_written_in_order(index)
    if not is_plain or views.prepare_assignment(tensor, value):
        return False
    values = _as_value(value, array)._array
    if type(value) not in (int, float):
        values = _ready(_fitted(values, index.shape + array.shape[1:]), array)
    array[index.copy() if np.may_share_memory(index, array) else index] = values
    views.note_write(tensor)
    return True


def _assign_selection(tensor: Dense, basic: Key, advanced: Key, value: Dense) -> None:
    view, kernels = tensor._array[basic], kernels_of(tensor._array)
    key: Key = tuple(part if part is ALL else apart(part, view) for part in advanced)
    is_recorded = views.prepare_assignment(tensor, value)
    is_mask = len(key) == 1 and key[0].dtype.kind == "b"
    if is_mask and not value._array.ndim and not is_recorded:  # needs no positions
        view[key] = _ready(value._array, view)
        views.note_write(tensor)
        return
    selection = Selection(view.shape, key)
    values = _ready(_fitted(value._array, selection.shape), view)
    if not is_recorded:
        selection.write(view, values)
        views.note_write(tensor)
        return
    target, contents = sliced(tensor, basic), wrap(kernels.cast(view, view.dtype))
    selection = selection.snapshot()
    selection.write(contents._array, values)
    record(contents, (target, _unwritten, selection), (value, _written, selection))
    views.overwrite(target, contents)


@gradient_rule
def _unwritten(gradient: Array, selection: Selection) -> Array:
    kernels = kernels_of(gradient)
    rest = kernels.cast(gradient, gradient.dtype)
    selection.write(rest, kernels.zeros((), gradient.dtype))
    return rest


@gradient_rule
def _written(gradient: Array, selection: Selection) -> Array:
    return selection.read_last_writes(gradient)


def _fitted(values: Array, shape: Shape) -> Array:
    """`values` without spare leading axes, once it is known to broadcast to `shape`."""
    if not values.ndim or values.shape == shape:
        return values
    spare = max(values.ndim - len(shape), 0)
    pairs = zip(values.shape[::-1], (*shape[::-1], *[1] * spare), strict=False)
    if any(found not in (1, wanted) for found, wanted in pairs):
        raise ValueError(f"a value of shape {values.shape} does not broadcast to shape {shape}")
    return values.reshape(values.shape[spare:])


def _ready(values: Array, target: Array) -> Array:
    """`values` in a form that can be written to `target` in any order."""
    if values.dtype == target.dtype:
        return apart(values, target)
    return kernels_of(values).cast(values, target.dtype)


@scoped
def index_add(
    input: Operand,
    dim: int,
    index: Operand,
    source: Operand,
    *,
    alpha: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`input`, with `alpha` times slice `k` of `source` added to slice `index[k]`, along `dim`.

    Repeated indices add up in a fixed order, on every device.
    """
    input = as_input(input)
    source = as_dense(source, "source", input.device, input.dtype)
    axis, index = as_axis(dim, input.ndim or 1), subscripts.as_positions(index, input._array)
    if index.ndim > 1:
        raise ValueError(f"index must have one axis, not shape {index.shape}")
    shape = input.shape or (1,)
    if (source.shape or (1,)) != (wanted := (*shape[:axis], index.size, *shape[axis + 1 :])):
        raise ValueError(f"source must have shape {wanted}, not {source.shape}")
    if source.dtype != input.dtype:
        raise TypeError(f"source must have dtype {input.dtype}, not {source.dtype}")
    subscripts.require_in_range(index, 0, shape[axis])
    if (alpha := as_factor(alpha, "alpha")) != 1:
        source = source * alpha
        if source.dtype != input.dtype:
            raise TypeError(f"alpha={alpha} cannot scale {input.dtype} tensors")

    sums, index = kernels_of(index).cast(input._array, input.dtype), index.reshape(-1).astype(int64)
    addends = source._array.reshape(wanted).swapaxes(0, axis)
    add_rows(sums.reshape(shape).swapaxes(0, axis), Rows(index, addends))
    result = wrap(sums)
    if is_recording(input, source):
        record(result, (input, unchanged), (source, _at_index, index, axis))
    return views.deliver(result, out)


@gradient_rule
def _at_index(gradient: Array, index: Array, axis: int) -> Array:
    return gradient.reshape(gradient.shape or (1,)).take(index, axis)
