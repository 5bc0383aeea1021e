"""Reading a subscript as PyTorch does: first a view, then index arrays into that view."""

import operator
from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.devices import Device
from msparse._base.dtypes import bool_, int64, uint64
from msparse._core.backends import device_of, kernels_of, require_device, to_host, transfer
from msparse._core.construction import has_device
from msparse._core.handles import Dense
from msparse._core.operands import from_array, is_python_data, rectangular

Key = tuple[Any, ...]
ALL = slice(None)
_PLAIN_DTYPES = frozenset({int64, bool_})
_CONSTANT = frozenset({int, type(None)})


def parse(subscript: object, array: Array) -> tuple[Key, Key]:
    """The key of a view of `array`, and the key of index arrays into it, which may be empty.

    The first ends in an ellipsis, so that one element is a view too. The second holds only
    arrays and `ALL`. The bounds of its integer arrays are left for `Selection` to check.
    """
    shape, device = array.shape, device_of(array)
    parts: list[Any] = []
    spare_axes, has_arrays = len(shape), False
    for given in subscript if isinstance(subscript, tuple) else (subscript,):
        part: Any = given if type(given) is int else _as_part(given, device)
        parts.append(part)
        if type(part) is int or type(part) is slice:
            spare_axes -= 1
        elif part is not None and part is not ...:
            spare_axes -= part.ndim if part.dtype.kind == "b" else 1
            has_arrays = True
    if spare_axes < 0:
        raise IndexError(
            f"too many indices: {len(shape) - spare_axes} for a tensor with {len(shape)} axes"
        )
    basic: list[Any] = []
    advanced: list[Any] = []
    axis, has_ellipsis = 0, False
    for part in parts:
        if type(part) is int:
            if not -shape[axis] <= part < shape[axis]:
                raise out_of_range(part, shape[axis])
            basic.append(part)
            axis += 1
        elif type(part) is slice or part is None:
            basic.append(part)
            advanced.append(ALL)
            axis += part is not None
        elif part is ...:
            if has_ellipsis:
                raise IndexError("a subscript can have only one ellipsis")
            basic += [ALL] * spare_axes
            advanced += [ALL] * spare_axes
            axis, has_ellipsis = axis + spare_axes, True
        elif part.ndim == 0:  # True or False: a mask over a new axis
            basic.append(None)
            advanced.append(part[None])
        else:
            span = part.ndim if part.dtype.kind == "b" else 1
            if part.dtype.kind == "b" and part.shape != (axes := shape[axis : axis + span]):
                raise IndexError(f"a mask of shape {part.shape} cannot index axes of shape {axes}")
            basic += [ALL] * span
            advanced.append(part)
            axis += span
    return (*basic, ...), tuple(advanced) if has_arrays else ()


def _as_slice(given: slice) -> slice:
    """A slice of ints, as bounds that are tensors could change after a view is taken."""
    start, stop, step = given.start, given.stop, given.step
    if type(start) in _CONSTANT and type(stop) in _CONSTANT and type(step) in _CONSTANT:
        return given
    return slice(
        start if start is None else operator.index(start),
        stop if stop is None else operator.index(stop),
        step if step is None else operator.index(step),
    )


def plain_index(part: object) -> Array | None:
    """The host array of a mask or an int64 index with axes, which NumPy reads as PyTorch does."""
    index = part._array if isinstance(part, Dense) else part
    if type(index) is np.ndarray and index.ndim and index.size and index.dtype in _PLAIN_DTYPES:
        return index
    return None


def as_index(data: object, what: str, device: Device) -> Array:
    """Indices or a mask on `device`. Lists and NumPy arrays, unlike tensors, are sent there."""
    if isinstance(data, Dense) and device_of(data._array) is device:
        return data._array
    if has_device(data):
        array = data._array if isinstance(data, Dense) else from_array(data, what)
        require_device(array, device, what)
        return array
    if is_python_data(data):
        data = rectangular(data, what)
        if data.dtype.kind == "O":
            raise IndexError(f"{what} must hold only integers that fit in 64 bits")
        data = data if data.size else data.astype(np.int64)
    return transfer(from_array(data, what), device)


def as_positions(index: object, array: Array) -> Array:
    positions = as_index(index, "index", device_of(array))
    if positions.dtype.kind not in "iu":
        raise TypeError(f"index must hold integers, not {positions.dtype}")
    return positions


def require_in_range(indices: Array, lowest: int, extent: int) -> None:
    if not indices.size:
        return
    if lowest == 0 and type(indices) is np.ndarray and indices.dtype == int64:
        unsigned = indices.view(uint64)  # negative numbers become huge, so one pass will do
        if unsigned.item(unsigned.argmax()) < extent:
            return
    for index in (int(indices.min()), int(indices.max())):
        if not lowest <= index < extent:
            raise out_of_range(index, extent)


def out_of_range(index: int, extent: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for an axis of size {extent}")


def _as_part(part: Any, device: Device) -> Any:
    """An int, a slice of ints, None, an ellipsis or an array on `device`."""
    if type(part) is slice:
        return _as_slice(part)
    if part is None or part is ...:
        return part
    if isinstance(part, np.integer):
        return int(part)
    if not (is_python_data(part) or hasattr(part, "dtype")):
        raise IndexError(f"a {type(part).__name__} cannot serve as an index")
    is_number = isinstance(part, Dense) and not part._array.ndim  # it may be on any device
    array = part._array if is_number else as_index(part, "the index", device)
    if array.dtype.kind not in "biu":
        raise IndexError(f"an index must hold integers or bools, not {array.dtype}")
    if array.dtype == np.uint8:
        raise IndexError("a uint8 index could be a mask or positions: cast it to bool or int64")
    if array.ndim == 0:
        return transfer(array, device) if array.dtype.kind == "b" else int(to_host(array))
    return array


def along(indices: Array, axis: int) -> Key:
    """The subscript that takes `indices` along `axis`, and every position on the other axes."""
    xp, last, subscript = kernels_of(indices).xp, indices.ndim - 1, [indices] * indices.ndim
    for other, size in enumerate(indices.shape):
        if other != axis:
            subscript[other] = xp.arange(size).reshape((size,) + (1,) * (last - other))
    return tuple(subscript)
