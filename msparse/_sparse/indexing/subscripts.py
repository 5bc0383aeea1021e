"""Subscripts of sparse tensors. As for dense ones, integers act before index arrays do."""

import math
from typing import Any, TypeGuard, cast

import numpy as np

from msparse._base.arrays import Array, Shape
from msparse._base.devices import CPU, Device
from msparse._base.dtypes import int64, uint8
from msparse._core.backends import kernels_of, to_host
from msparse._core.handles import Dense, Sparse, SparseTensor, Tensor, wrap
from msparse._core.operands import is_python_data
from msparse._core.patterns.pattern import Pattern
from msparse._dense.shapes.subscripts import ALL, as_index, out_of_range
from msparse._sparse import formats
from msparse._sparse.indexing.elements import elements_at, host_element
from msparse._sparse.indexing.selection import Chosen, selected
from msparse._sparse.reshaping import assembled_like, with_new_axes

_INTEGERS = frozenset({int, np.int32, np.int64})


def get_item(sparse: Sparse, subscript: object) -> SparseTensor | Tensor:
    """`sparse[subscript]`, which is dense for single elements and for paired index arrays."""
    if (rows := _plain_rows(subscript, sparse._pattern)) is not None:
        return selected(sparse, 0, rows)
    if _is_cell(subscript) and (element := host_element(sparse, *subscript)) is not None:
        return element
    parts = _parse(subscript, sparse._pattern)
    result = _indexed(sparse, [part for part in parts if part is not None])
    new_axes = _new_axes(parts)
    if isinstance(result, Sparse):
        return with_new_axes(result, new_axes, type(sparse._pattern)) if new_axes else result
    for axis in new_axes:
        result = result.unsqueeze(axis)
    return result


def _new_axes(parts: list[Any]) -> list[int]:
    """Where each None lands in the result. Integers act first, and then NumPy's rule holds."""
    remaining = [part for part in parts if not isinstance(part, int)]
    arrays = [at for at, part in enumerate(remaining) if not isinstance(part, range | None)]
    others = [part for part in remaining if isinstance(part, range | None)]
    if arrays:  # together they give one block of axes, which comes first if they stand apart
        start = arrays[0] if arrays[-1] - arrays[0] < len(arrays) else 0
        others[start:start] = [range(0)] * max(remaining[at].ndim for at in arrays)
    return [axis for axis, part in enumerate(others) if part is None]


def _indexed(sparse: Sparse, parts: list[Any]) -> SparseTensor | Tensor:
    arrays = [part for part in parts if not isinstance(part, int | range)]
    is_paired = len(arrays) > 1 or any(array.ndim > 1 for array in arrays)
    if is_paired and _is_open_mesh(parts, sparse._pattern):
        parts[:2] = (part.reshape(-1) for part in parts[:2])
    elif is_paired:
        return _paired(sparse, parts)
    count = sparse._pattern.sparse_ndim
    if all(isinstance(part, int) for part in parts[:count]):
        coordinates = [sparse._pattern.kernels.xp.asarray([part], int64) for part in parts[:count]]
        return elements_at(sparse, coordinates, tuple(map(_dense_part, parts[count:])))[0]
    return formats.snapshot(_subtensor(sparse, parts), sparse)


def _is_open_mesh(parts: list[Any], pattern: Pattern) -> bool:
    """Whether a column of rows meets a row of columns, as `numpy.ix_` gives for a submatrix."""
    shapes = [getattr(part, "shape", None) for part in parts]
    if pattern.sparse_ndim != 2 or not all(shapes[:2]) or any(shapes[2:]):
        return False
    rows, columns = parts[0].shape, parts[1].shape
    return rows[1:] == (1,) and columns[:-1] in ((), (1,))


def _is_cell(subscript: object) -> TypeGuard[tuple[int, int]]:
    if type(subscript) is not tuple or len(subscript) != 2:
        return False
    return _INTEGERS.issuperset(map(type, subscript))


def _plain_rows(subscript: object, pattern: Pattern) -> Chosen | None:
    """The rows that a lone slice or a host vector of integers picks, or else None."""
    rows = subscript._array if isinstance(subscript, Dense) else subscript
    if type(rows) is slice:
        return _span(rows, pattern.shape[0])
    if type(rows) is np.ndarray and rows.ndim == 1 and rows.dtype.kind == "i":
        return _positions(rows, pattern.shape[0]) if pattern.device is CPU else None
    return None


def _subtensor(sparse: Sparse, parts: list[Any]) -> SparseTensor:
    count, shape = sparse._pattern.sparse_ndim, sparse._pattern.shape
    is_whole = [
        isinstance(part, range) and part == range(extent)
        for part, extent in zip(parts, shape, strict=True)
    ]
    for axis, part in enumerate(parts[:count]):
        if not is_whole[axis]:
            chosen = range(part, part + 1) if isinstance(part, int) else part
            sparse = selected(sparse, axis, chosen)
    kept = [axis for axis in range(count) if not isinstance(parts[axis], int)]
    if len(kept) == count and all(is_whole[count:]):
        return cast(SparseTensor, formats.coalesced(sparse))
    pattern, coordinates = sparse._pattern, sparse._pattern.coordinates()
    values = sparse._values[(ALL, *map(_dense_part, parts[count:]))]
    sparse_shape = tuple(pattern.shape[axis] for axis in kept)
    return assembled_like(pattern, [coordinates[axis] for axis in kept], values, sparse_shape)


def _paired(sparse: Sparse, parts: list[Any]) -> Tensor:
    """The elements at index arrays that broadcast together, with any dense axes after them."""
    kernels, count = sparse._pattern.kernels, sparse._pattern.sparse_ndim
    arrays = {axis: part for axis, part in enumerate(parts) if not isinstance(part, int | range)}
    leading = max(count, max(arrays) + 1)
    if any(isinstance(part, range) for part in parts[:leading]):
        raise IndexError(
            "paired or nested index arrays give dense elements, so no sparse or earlier axis "
            "can be a slice: to choose rows and columns, write A[rows][:, columns]"
        )
    shapes = [array.shape for array in arrays.values()]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    kernels.require_room((leading + 2, *shape), int64)
    wanted = [
        (kernels.zeros(shape, int64) + part).reshape(math.prod(shape)) for part in parts[:leading]
    ]
    elements = elements_at(sparse, wanted, tuple(map(_dense_part, parts[leading:])))
    return elements.reshape((*shape, *elements.shape[1:]))


def _dense_part(part: int | range | Array) -> int | slice | Tensor:
    if isinstance(part, range):
        return slice(part.start, part.stop if part.stop >= 0 else None, part.step)
    return part if isinstance(part, int) else wrap(part)


def _parse(subscript: object, pattern: Pattern) -> list[Any]:
    """For each axis an int, a range or a new int64 array, of positions counted from the front.

    A None, which stands for a new axis, stays in its place.
    """
    given = subscript if isinstance(subscript, tuple) else (subscript,)
    items = [_as_item(item, pattern.device) for item in given]
    if sum(item is ... for item in items) > 1:
        raise IndexError("a subscript can have only one ellipsis")
    shape = pattern.shape
    indexing = [item for item in items if item is not ... and item is not None]
    used = sum(item.ndim if _is_mask(item) else 1 for item in indexing)
    if used > len(shape):
        raise IndexError(f"too many indices: {used} for a tensor with {len(shape)} axes")
    parts: list[Any] = []
    for item in items if any(item is ... for item in items) else [*items, ...]:
        unread = shape[sum(part is not None for part in parts) :]
        if item is None:
            parts.append(None)
        elif item is ...:
            parts += map(range, unread[: len(shape) - used])
        elif _is_mask(item):
            parts += _true_positions(item, unread[: item.ndim])
        else:
            parts.append(_positions(item, unread[0]))
    return parts


def _as_item(item: Any, device: Device) -> Any:
    """An int, a slice, an ellipsis, None, or an array with axes on `device`."""
    if type(item) is int or item is ... or isinstance(item, slice | None):
        return item
    is_sparse = isinstance(item, Sparse) or hasattr(item, "tocsr")
    if is_sparse or not (is_python_data(item) or hasattr(item, "dtype")):
        raise IndexError(f"a {type(item).__name__} cannot index a sparse tensor")
    if isinstance(item, np.integer):
        return int(item)
    is_number = isinstance(item, Dense) and not item._array.ndim  # which may be on any device
    try:
        array = item._array if is_number else as_index(item, "the index", device)
    except TypeError as error:
        raise IndexError(str(error)) from None
    if array.dtype.kind not in ("biu" if array.ndim else "iu"):
        raise IndexError(f"an index must be integers or an array of bools, not {array.dtype}")
    if array.dtype == uint8:
        raise IndexError("a uint8 index could be a mask or positions: cast it to bool or int64")
    return array if array.ndim else int(to_host(array))


def _is_mask(item: object) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind == "b"


def _true_positions(mask: Array, shape: Shape) -> list[Array]:
    if mask.shape != shape:
        raise IndexError(f"a mask of shape {mask.shape} cannot index axes of shape {shape}")
    kernels = kernels_of(mask)
    return [kernels.contiguous(positions) for positions in kernels.xp.nonzero(mask)]


def _span(item: slice, extent: int) -> range:
    try:
        span = range(extent)[item]
    except (TypeError, ValueError) as error:
        raise type(error)(f"{item} cannot index a sparse tensor: {error}") from None
    if len(span) > 1:
        return span
    return range(span[0], span[0] + 1) if span else range(0)  # its step could be huge


def _positions(item: int | slice | Array, extent: int) -> Any:
    if isinstance(item, slice):
        return _span(item, extent)
    if isinstance(item, int):
        lowest = highest = item
    elif item.size:  # in NumPy, these are several times quicker than min and max
        flat = item.reshape(-1)
        lowest, highest = int(flat[flat.argmin()]), int(flat[flat.argmax()])
    else:
        lowest, highest = 0, -1
    if lowest < -extent or highest >= extent:
        raise out_of_range(highest if highest >= extent else lowest, extent)
    positions = item if isinstance(item, int) else item.astype(int64)
    return positions % extent if lowest < 0 else positions
