"""Reading, writing and adding at the elements that index arrays pick."""

import math
from typing import Any

import numpy as np

from msparse._base.arrays import Array, Shape
from msparse._base.dtypes import int64, uint64
from msparse._core.autograd.backward import Rows, add_rows
from msparse._core.autograd.graph import gradient_rule
from msparse._core.backends import kernels_of
from msparse._core.patterns.coordinates import group
from msparse._dense.shapes.subscripts import ALL, Key, require_in_range
from msparse.kernels_cpu.sharing import assign

_MANY, _PAGE_ELEMENTS = 1 << 20, 512


class Selection:
    """`array[key]`, for arrays of one shape and a key of index arrays, masks and `ALL`.

    The indices broadcast to `grid`. Each point of it picks a *row*: all of the other axes.
    """

    __slots__ = ("array_shape", "axes", "grid", "indices", "key", "may_repeat", "shape", "start")

    def __init__(self, array_shape: Shape, key: Key) -> None:
        expanded: list[Any] = []
        self.may_repeat = False
        for part in key:
            if part is not ALL and part.dtype.kind == "b":
                expanded += part.nonzero()
            else:
                expanded.append(part)
                self.may_repeat |= part is not ALL
        self.array_shape, self.key = array_shape, tuple(expanded)
        self.axes = axes = [axis for axis, part in enumerate(expanded) if part is not ALL]
        self.indices = indices = [expanded[axis] for axis in axes]
        self.grid = _common_shape(indices)
        # Where the result has the grid's axes: in place of the indexed ones if these adjoin.
        self.start = start = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        row = [extent for axis, extent in enumerate(array_shape) if axis not in axes]
        self.shape = (*row[:start], *self.grid, *row[start:])
        for axis, index in zip(axes, indices, strict=True):
            # NumPy checks all other cases itself, before it writes anything.
            if type(index) is not np.ndarray or index.dtype == uint64 or 0 in self.shape:
                require_in_range(index, -array_shape[axis], array_shape[axis])

    def snapshot(self) -> "Selection":
        """The same selection, safe from later writes to the caller's index arrays."""
        key = tuple(part if part is ALL else part.copy() for part in self.key)
        twin = Selection(self.array_shape, key)
        twin.may_repeat = self.may_repeat
        return twin

    def read(self, array: Array) -> Array:
        kernels = kernels_of(array)
        kernels.require_room(self.shape, array.dtype)
        if 0 in self.shape:
            return kernels.empty(self.shape, array.dtype)
        if len(self.axes) == 1 and kernels.is_contiguous(array):  # or `take` would copy it
            return array.take(self.indices[0].astype(int64, copy=False), self.start)
        return array[self.key]

    def write(self, array: Array, values: Array) -> None:
        """`array[key] = values`, where the last write to an element wins."""
        if 0 in self.shape:
            return
        if values.size == 1 or not self.may_repeat or all(map(is_written_in_order, self.indices)):
            array[self.key] = values
        else:
            distinct, last = self._last_writes(array)
            self._indexed_first(array)[distinct] = self._as_rows(values)[last]

    def read_last_writes(self, array: Array) -> Array:
        """`read`, with zeros where a later index picks the same element."""
        if 0 in self.shape or not self.may_repeat:
            return self.read(array)
        distinct, last = self._last_writes(array)
        picked = self._indexed_first(array)[distinct]
        rows = kernels_of(array).zeros((math.prod(self.grid), *picked.shape[1:]), array.dtype)
        rows[last] = picked
        on_grid = rows.reshape(*self.grid, *picked.shape[1:])
        return on_grid.transpose(inverse(self._grid_first()))

    def summed(self, values: Array) -> Array:
        """Zeros, with `values` added at the selection in a fixed order."""
        kernels = kernels_of(values)
        if 0 in self.shape or not self.may_repeat:
            sums = _zeros_for(values, self.array_shape)
            self.write(sums, values)
            return sums
        order = _leading(self.axes, len(self.array_shape))
        sums = _zeros_for(values, tuple(self.array_shape[axis] for axis in order))
        positions, *inner = self._coordinates(values)
        for axis, coordinate in zip(self.axes[1:], inner, strict=True):
            positions = positions * self.array_shape[axis] + coordinate
        rows = sums.reshape(-1, *sums.shape[len(self.axes) :])
        add_rows(rows, Rows(positions, kernels.xp.ascontiguousarray(self._as_rows(values))))
        return sums.transpose(inverse(order))

    def _coordinates(self, like: Array) -> list[Array]:
        """For each indexed axis, the position on it of every row."""
        xp, extents = kernels_of(like).xp, [self.array_shape[axis] for axis in self.axes]
        for index, extent in zip(self.indices, extents, strict=True):
            require_in_range(index, -extent, extent)
        return [
            xp.broadcast_to(index.astype(int64, copy=False) % extent, self.grid).flatten()
            for index, extent in zip(self.indices, extents, strict=True)
        ]

    def _last_writes(self, like: Array) -> tuple[Key, Array]:
        """The coordinates of the distinct rows, and the last point of the grid to pick each."""
        extents = tuple(self.array_shape[axis] for axis in self.axes)
        distinct, order, offsets = group(self._coordinates(like), extents)
        return tuple(distinct), order[offsets[1:] - 1]

    def _indexed_first(self, array: Array) -> Array:
        return array.transpose(_leading(self.axes, array.ndim))

    def _grid_first(self) -> list[int]:
        return _leading(list(range(self.start, self.start + len(self.grid))), len(self.shape))

    def _as_rows(self, values: Array) -> Array:
        full = kernels_of(values).xp.broadcast_to(values, self.shape).transpose(self._grid_first())
        return full.reshape(-1, *full.shape[len(self.grid) :])


@gradient_rule
def summed_at(gradient: Array, selection: Selection) -> Array:
    """The gradient of reading a selection. The result may have been reshaped since."""
    return selection.summed(gradient.reshape(selection.shape))


def is_written_in_order(index: Array) -> bool:
    """Whether an assignment at `index` goes from first to last. On a GPU none does."""
    return type(index) is np.ndarray and index.ndim == 1 and index.strides[0] > 0


def inverse(permutation: list[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def _zeros_for(values: Array, shape: Shape) -> Array:
    """If the values will reach most pages, the threads clear those sooner than the system would."""
    if type(values) is np.ndarray and _MANY <= math.prod(shape) <= _PAGE_ELEMENTS * values.size:
        return assign(kernels_of(values).empty(shape, values.dtype), 0)
    return kernels_of(values).zeros(shape, values.dtype)


def _leading(axes: list[int], ndim: int) -> list[int]:
    return axes + [axis for axis in range(ndim) if axis not in axes]


def _common_shape(indices: list[Array]) -> Shape:
    shapes = [index.shape for index in indices]
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"indices of shapes {shapes} do not broadcast together") from None
