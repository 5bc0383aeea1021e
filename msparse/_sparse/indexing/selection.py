"""Choosing positions along one sparse axis."""

import math
from typing import TypeAlias, cast

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._core.backends import kernels_of
from msparse._core.handles import CSRTensor, Sparse, SparseTensor, wrap_sparse
from msparse._core.patterns.coordinates import is_increasing, take
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._sparse.entries import gathered, rows_of
from msparse._sparse.formats import coalesced, filtered, snapshot, transposed
from msparse._sparse.reshaping import assembled_like

Chosen: TypeAlias = range | Array  # positions within bounds; an array is 1-D and int64


def selected(sparse: Sparse, axis: int, chosen: Chosen) -> SparseTensor:
    """A coalesced copy whose position `i` along `axis` is the old `chosen[i]`."""
    pattern = sparse._pattern
    shape = (*pattern.shape[:axis], len(chosen), *pattern.shape[axis + 1 :])
    if isinstance(pattern, CSRPattern) and axis < pattern.sparse_ndim - 1:
        csr, stored = rows_of(pattern.csr, sparse._values, _chosen_rows(pattern, axis, chosen))
        result = CSRPattern.widened(csr, shape, pattern.sparse_ndim, pattern.index_dtype)
        return coalesced(wrap_sparse(result.known_canonical(pattern.is_canonical), stored))
    if isinstance(pattern, CSRPattern) and 0 < pattern.csr.columns <= pattern.nnz:
        return snapshot(_columns(cast(CSRTensor, coalesced(sparse)), chosen), sparse)
    old = pattern.coordinates()
    is_sorted = axis == 0 and pattern.is_canonical
    if isinstance(chosen, range) or not len(chosen):
        span = chosen if isinstance(chosen, range) else range(0)
        entries, positions = _within_range(old[axis], span, is_sorted)
    elif is_sorted:
        positions, entries = _matches(old[axis], chosen.astype(old[axis].dtype))
    else:
        entries, positions = _among(old[axis], chosen, pattern.shape[axis])
    coordinates = [*take(old[:axis], entries), positions, *take(old[axis + 1 :], entries)]
    values = gathered(sparse._values, entries)
    return assembled_like(pattern, coordinates, values, shape[: pattern.sparse_ndim])


def _columns(sparse: CSRTensor, chosen: Chosen) -> SparseTensor:
    """The chosen columns of canonical CSR, found with a table of all columns."""
    pattern, kernels = sparse._pattern, sparse._pattern.kernels
    if isinstance(chosen, range):
        chosen = kernels.xp.arange(chosen.start, chosen.stop, chosen.step)
    is_chosen = kernels.zeros((pattern.csr.columns,), dtypes.bool_)
    is_chosen[chosen] = True
    is_kept = kernels.gather(is_chosen, pattern.csr.indices)
    kept = filtered(sparse, is_kept)

    distinct, matrix = int(kernels.xp.count_nonzero(is_chosen)), kept._pattern.csr
    csr = CSRIndex(matrix.indptr, kernels.trues_before(is_chosen, matrix.indices), distinct)
    shape = (*pattern.sparse_shape[:-1], distinct, *pattern.entry_shape)
    narrow = CSRPattern(csr, shape, pattern.sparse_ndim, pattern.index_dtype).known_canonical()
    result = wrap_sparse(narrow, kept._values)
    if is_increasing([chosen]):
        return result
    # As rows, they can be repeated and put in any order.
    numbers = kernels.trues_before(is_chosen, chosen).astype(dtypes.int64)
    return transposed(selected(transposed(result), pattern.sparse_ndim - 2, numbers))


def _chosen_rows(pattern: Pattern, axis: int, chosen: Chosen) -> Array:
    """The rows of a batch's one tall matrix that lie at `chosen` along `axis`."""
    xp, row_shape = pattern.kernels.xp, pattern.sparse_shape[:-1]
    outer, inner = math.prod(row_shape[:axis]), math.prod(row_shape[axis + 1 :])
    if not outer * len(chosen) * inner:
        return xp.arange(0)
    pattern.kernels.require_room((outer, len(chosen), inner), dtypes.int64)
    if isinstance(chosen, range):
        chosen = xp.arange(chosen.start, chosen.stop, chosen.step)
    if outer == inner == 1:
        return chosen
    blocks = xp.arange(outer)[:, None] * row_shape[axis] + chosen
    return (blocks[:, :, None] * inner + xp.arange(inner)).reshape(-1)


def _within_range(positions: Array, chosen: range, is_sorted: bool) -> tuple[Array, Array]:
    """The entries whose positions are in `chosen`, and where in it."""
    kernels = kernels_of(positions)
    xp = kernels.xp
    if not chosen:
        return xp.arange(0), xp.arange(0)
    low, high = sorted((chosen[0], chosen[-1]))
    if is_sorted:
        bounds = xp.searchsorted(positions, xp.asarray([low, high + 1], positions.dtype))
        entries = xp.arange(*bounds.tolist())
    else:
        entries = xp.flatnonzero((positions >= low) & (positions <= high))
    distances = kernels.gather(positions, entries) - chosen.start
    if chosen.step == 1:
        return entries, distances
    steps, remainders = divmod(distances, chosen.step)
    return entries[remainders == 0], steps[remainders == 0]


def _among(positions: Array, chosen: Array, extent: int) -> tuple[Array, Array]:
    """Each pair of an entry and a place in `chosen` that holds its position."""
    kernels = kernels_of(positions)
    if extent <= len(positions) + len(chosen):  # a table is no larger than the operands
        offsets, order = kernels.sort_by_key(chosen, extent)
        starts, stops = offsets[:-1], offsets[1:]
        hits = kernels.xp.flatnonzero(kernels.gather(starts < stops, positions))
        owners, places = _spans(*take([starts, stops], kernels.gather(positions, hits)))
        entries = kernels.gather(hits, owners)
    else:
        order = kernels.stable_order(chosen, extent)
        entries, places = _matches(kernels.gather(chosen, order), positions)
    return entries, kernels.gather(order, places)


def _matches(ascending: Array, wanted: Array) -> tuple[Array, Array]:
    """Each pair of a place in `wanted` and a place in `ascending` that hold the same number."""
    search = kernels_of(wanted).xp.searchsorted
    return _spans(search(ascending, wanted), search(ascending, wanted, side="right"))


def _spans(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Each pair of an `i` and a number from `starts[i]` up to `stops[i]`."""
    kernels = kernels_of(starts)
    offsets = kernels.zeros((len(starts) + 1,), dtypes.int64)
    offsets[1:] = kernels.xp.cumsum(stops - starts, dtype=dtypes.int64)
    count = int(offsets[-1])
    kernels.require_room((count, 3), dtypes.int64)
    numbers = kernels.xp.arange(count)
    owners = kernels.expand_rows(CSRIndex(offsets, numbers, count))
    return owners, numbers + kernels.gather(starts - offsets[:-1], owners)
