"""Reading single elements of a sparse tensor into a dense one."""

import bisect

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.shapes import as_integer
from msparse._core.autograd.graph import is_recording
from msparse._core.backends import kernels_of
from msparse._core.handles import Sparse, Tensor, wrap
from msparse._core.patterns.coordinates import Coordinates, ravel, take
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._dense.shapes.subscripts import Key
from msparse._sparse.conversions import to_dense
from msparse._sparse.entries import gathered, placed
from msparse._sparse.formats import coalesced, with_matrix_axes
from msparse._sparse.reshaping import assembled


def elements_at(sparse: Sparse, wanted: Coordinates, trailing_key: Key) -> Tensor:
    """One row for each of the `wanted` int64 coordinates: what is stored there, or else zeros.

    They cover at least the sparse axes, and `trailing_key` subscripts the rest.
    """
    sparse = coalesced(sparse)
    kernels, count = sparse._pattern.kernels, sparse._pattern.sparse_ndim
    if matrix := _plain_matrix(sparse):
        return wrap(kernels.look_up(matrix, sparse._values._array, *wanted))
    starts, stops = _locate(sparse._pattern, wanted[:count])
    found = kernels.xp.flatnonzero(starts < stops)
    values = sparse._values[tuple(map(wrap, take([starts, *wanted[count:]], found)))]
    values = values[(slice(None), *trailing_key)]
    return placed(values, found, len(starts))


def host_element(sparse: Sparse, row: int, column: int) -> Tensor | None:
    """One element of a plain matrix on the CPU, or None if that takes more than one search."""
    matrix = _plain_matrix(sparse) if sparse._pattern.device is CPU else None
    if not (matrix and 0 <= row < matrix.rows and 0 <= column < matrix.columns):
        return None
    values, indices, last = sparse._values._array, matrix.indices, matrix.indptr[row + 1]
    entry = bisect.bisect_left(indices.data, column, matrix.indptr[row], last)
    is_stored = entry < last and indices[entry] == column
    return wrap(np.array(values[entry] if is_stored else 0, values.dtype))


def _plain_matrix(sparse: Sparse) -> CSRIndex | None:
    return None if is_recording(sparse._values) else sparse._pattern.plain_matrix


def _locate(pattern: Pattern, wanted: Coordinates) -> tuple[Array, Array]:
    """For each coordinate, the span of a canonical pattern's entries there: one or none."""
    if isinstance(pattern, CSRPattern):
        indptr, rows = pattern.csr.indptr, ravel(wanted[:-1], pattern.sparse_shape[:-1])
        starts, stops = take([indptr[:-1], indptr[1:]], rows)
        searches = [(pattern.csr.indices, wanted[-1])]
    else:
        starts = pattern.kernels.zeros(wanted[0].shape, dtypes.int64)
        stops = starts + pattern.nnz
        searches = list(zip(pattern.coordinates(), wanted, strict=True))
    for positions, targets in searches:
        starts = _first_at_least(positions, starts, stops, targets)
        stops = _first_at_least(positions, starts, stops, targets + 1)
    return starts, stops


def _first_at_least(positions: Array, low: Array, high: Array, targets: Array) -> Array:
    """Bisect the sorted spans from `low` up to `high`, all at once."""
    xp = kernels_of(positions).xp
    if len(low) == 1:  # one library call is quicker than a loop of them
        span = positions[int(low[0]) : int(high[0])]
        return low + xp.searchsorted(span, targets.astype(span.dtype)) if len(span) else low
    for _ in range(int((high - low).max()).bit_length() if len(low) else 0):
        middle = low + (high - low) // 2
        is_below = (positions[xp.minimum(middle, len(positions) - 1)] < targets) & (low < high)
        low, high = xp.where(is_below, middle + 1, low), xp.where(is_below, high, middle)
    return low


def diagonal(sparse: Sparse, offset: int) -> Tensor:
    """Each matrix's diagonal `offset` places above the main one, as a dense axis."""
    offset = as_integer(offset, "offset")
    sparse = with_matrix_axes(sparse, "a diagonal")
    pattern = sparse._pattern
    *batch_shape, height, width = pattern.sparse_shape
    offset = max(-height, min(offset, width))
    length = diagonal_length(height, width, offset)
    if matrix := _plain_matrix(sparse):
        cells = (range(first, first + length) for first in (max(-offset, 0), max(offset, 0)))
        return wrap(pattern.kernels.look_up(matrix, sparse._values._array, *cells))
    *batch, rows, columns = pattern.coordinates()
    entries = pattern.kernels.xp.flatnonzero(columns - rows == offset)
    coordinates = take([*batch, rows if offset >= 0 else columns], entries)
    shape = (*batch_shape, length)
    return to_dense(assembled(COOPattern, coordinates, gathered(sparse._values, entries), shape))


def diagonal_length(height: int, width: int, offset: int) -> int:
    return max(min(height + min(offset, 0), width - max(offset, 0)), 0)
