"""What reductions along axes share: the shape of the result, and the memory to make it.

A *cell* is one position of the result along the sparse axes that are kept.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.plans import planned
from msparse._base.shapes import AxesLike, as_axes
from msparse._core.autograd.graph import gradient_rule, record, reshaped
from msparse._core.backends import kernels_of
from msparse._core.handles import Dense, Sparse, Tensor, wrap, wrap_sparse
from msparse._core.patterns.coordinates import group, ravel
from msparse._core.patterns.pattern import COOPattern, Pattern

Axes: TypeAlias = tuple[int, ...]

_CELLS_PER_ENTRY, _FEW_CELLS = 4, 1 << 16  # with more, only the occupied cells are worked on


def kept_axes(pattern: Pattern, axes: Axes) -> Axes:
    """The sparse axes that a reduction along `axes` keeps."""
    return tuple(axis for axis in range(pattern.sparse_ndim) if axis not in axes)


def kept_shape(pattern: Pattern, axes: Axes) -> Shape:
    return tuple(extent for axis, extent in enumerate(pattern.shape) if axis not in axes)


def reduced(
    reduce: Callable[[Sparse, Axes], Tensor],
    sparse: Sparse,
    axis: AxesLike,
    keepdims: bool,
    dtype: DType,
    words_per_cell: int,
    words_per_value: int = 0,
) -> Tensor:
    """`reduce(sparse, axes)` in the result's shape, once it is known to fit in memory.

    `reduce` gives `dtype`, and needs the given numbers of 64-bit temporaries.
    """
    pattern, values = sparse._pattern, sparse._values._array
    axes = as_axes(axis, len(pattern.shape))
    shape = kept_shape(pattern, axes)
    if keepdims and axis is not None:
        shape = tuple(1 if at in axes else extent for at, extent in enumerate(pattern.shape))
    if (size := math.prod(shape)) + values.size <= _FEW_CELLS:
        return _in_shape(reduce(sparse, axes), shape)
    kept = kept_axes(pattern, axes)
    cells = math.prod(pattern.shape[at] for at in kept)
    is_mostly_empty = size > _FEW_CELLS and cells > _CELLS_PER_ENTRY * pattern.nnz + 1

    worked_on = size // cells * (pattern.nnz + 1) if is_mostly_empty else size
    words = words_per_cell * worked_on + words_per_value * values.size
    nbytes = size * dtype.itemsize + words * dtypes.widest_dtype(values.dtype).itemsize
    pattern.kernels.require_bytes(nbytes, f"a reduction to shape {shape}")

    if not is_mostly_empty:
        return _in_shape(reduce(sparse, axes), shape)
    compact, occupied = _without_empty_cells(pattern, kept)
    result = reduce(wrap_sparse(compact, sparse._values), axes)
    return _in_shape(_in_all_cells(result, occupied, cells), shape)


def _in_shape(result: Tensor, shape: Shape) -> Tensor:
    array = result._array
    if array.shape == shape:
        return result
    shaped = wrap(array.reshape(shape))
    return record(shaped, (result, reshaped, array.shape)) if result._history else shaped


@planned
def _without_empty_cells(pattern: Pattern, kept: Axes) -> tuple[Pattern, Array]:
    """The pattern with only its occupied cells and one empty cell, and where the former were."""
    coordinates, shape = list(pattern.coordinates()), list(pattern.shape)
    extents = tuple(shape[axis] for axis in kept)
    cells = group([coordinates[axis] for axis in kept], extents)
    for axis in kept:
        coordinates[axis], shape[axis] = pattern.kernels.zeros((pattern.nnz,), dtypes.int32), 1
    coordinates[kept[0]], shape[kept[0]] = cells.numbers(), len(cells.offsets)
    return COOPattern(coordinates, tuple(shape), dtypes.int64), ravel(cells.distinct, extents)


def _in_all_cells(compact: Dense, occupied: Array, cells: int) -> Tensor:
    rows = compact._array.reshape(len(occupied) + 1, -1)
    array = kernels_of(rows).zeros((cells, rows.shape[1]), rows.dtype)
    if rows[-1].any():  # an empty cell's variance can be NaN
        array[...] = rows[-1]
    array[occupied] = rows[:-1]
    return record(wrap(array), (compact, _occupied_cells_gradient, occupied, compact._array.shape))


@gradient_rule
def _occupied_cells_gradient(gradient: Array, occupied: Array, shape: Shape) -> Array:
    rows = kernels_of(gradient).zeros((len(occupied) + 1, gradient.shape[1]), gradient.dtype)
    rows[:-1] = gradient[occupied]
    return rows.reshape(shape)
