"""Plans that lead from one pattern to another. They hold no values, so they never go stale."""

import math
from typing import NamedTuple, cast

from msparse._base.arrays import Array, Shape, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse._base.plans import planned
from msparse._core.backends import kernels_of
from msparse._core.patterns.coordinates import Coordinates, group, ravel, sort_order, take, unravel
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern, flat_rows

_TRANSPOSED_PATTERN = "the transposed pattern, without the order of its values"


class Rearrangement(NamedTuple):
    """The values of `pattern` are the old `values[order]`, added up in the rows of `merging`.

    An `order` of None keeps the old order, and a `merging` of None adds nothing.
    """

    pattern: Pattern
    order: Array | None = None
    merging: CSRIndex | None = None


class Part(NamedTuple):
    """Some of a matrix's entries, and where its values hold them."""

    csr: CSRIndex
    entries: Array


def coalescing(pattern: Pattern) -> Rearrangement:
    """The plan that leads to sorted, distinct entries in the same format."""
    return Rearrangement(pattern) if pattern.is_canonical else _coalescing(pattern)


@planned
def _coalescing(pattern: Pattern) -> Rearrangement:
    distinct, order, offsets = group(pattern.coordinates(), pattern.sparse_shape)
    merged = pattern.from_sorted(distinct, pattern.shape, pattern.index_dtype)
    merging = CSRIndex(offsets, order, pattern.nnz) if merged.nnz < pattern.nnz else None
    return Rearrangement(merged, order, merging)


def compression(pattern: Pattern) -> Rearrangement:
    """The plan that leads to CSR, keeping the order within each row."""
    return Rearrangement(pattern) if isinstance(pattern, CSRPattern) else _compression(pattern)


def compressed(pattern: Pattern) -> CSRPattern:
    """The pattern to which `compression` leads."""
    if isinstance(pattern, CSRPattern):
        return pattern
    return cast(CSRPattern, _compression(pattern).pattern)


@planned
def _compression(pattern: Pattern) -> Rearrangement:
    coordinates, shape = pattern.coordinates(), pattern.shape
    if pattern.is_canonical:
        return Rearrangement(CSRPattern.from_sorted(coordinates, shape, pattern.index_dtype))
    rows = flat_rows(coordinates, shape)
    indptr, order = pattern.kernels.sort_by_key(rows, math.prod(pattern.sparse_shape[:-1]))
    columns = pattern.kernels.gather(coordinates[-1], order)
    csr = CSRIndex(indptr, columns, pattern.sparse_shape[-1])
    by_rows = CSRPattern.widened(csr, shape, len(coordinates), pattern.index_dtype)
    return Rearrangement(by_rows, order)


@planned
def transposition(pattern: Pattern) -> Rearrangement:
    """The plan that swaps a canonical pattern's last two sparse axes, and keeps it canonical."""
    *batch_shape, row_count, column_count = pattern.sparse_shape
    shape = (*batch_shape, column_count, row_count, *pattern.entry_shape)
    if isinstance(pattern, CSRPattern) and not batch_shape:
        if (known := pattern.kept(_TRANSPOSED_PATTERN)) is not None:
            _, order = pattern.kernels.sort_by_key(pattern.csr.indices, column_count)
            return Rearrangement(known, order)
        csr, order = pattern.csr.plan(transposed_csr)
        single = CSRPattern.widened(csr, shape, 2, pattern.index_dtype)
        return Rearrangement(single.known_canonical(), order)
    *batch, rows, columns = pattern.coordinates()
    coordinates = [*batch, columns, rows]
    # The old rows are in order already, so a stable sort on the other axes is enough.
    if isinstance(pattern, CSRPattern):
        swapped, order, _ = _compression(COOPattern(coordinates, shape, pattern.index_dtype))
        return Rearrangement(swapped.known_canonical(), order)
    order = sort_order(coordinates[:-1], (*batch_shape, column_count))
    swapped = COOPattern.from_sorted(take(coordinates, order), shape, pattern.index_dtype)
    return Rearrangement(swapped, order)


def first_transposition(pattern: Pattern, values: Array) -> tuple[Pattern, Array] | None:
    """The transpose of a plain matrix with its values. None for others, or if there is a plan.

    Most matrices are transposed once, which is quicker with no record of the order.
    """
    matrix = pattern.plain_matrix
    if matrix is None or matrix.kept(transposed_csr) or pattern.kept(_TRANSPOSED_PATTERN):
        return None
    csr, moved = _transpose(matrix, values)
    swapped = CSRPattern.widened(csr, pattern.shape[::-1], 2, pattern.index_dtype)
    return pattern.keep(swapped.known_canonical(), _TRANSPOSED_PATTERN), moved


def transposed_csr(matrix: CSRIndex) -> tuple[CSRIndex, Array]:
    """The transpose, with sorted rows, and the order of the values in it."""
    return _transpose(matrix, None)


def _transpose(matrix: CSRIndex, values: Array | None) -> tuple[CSRIndex, Array]:
    kernels = kernels_of(matrix.indices)
    kernels.require_room((matrix.columns + 1,), int64)
    return kernels.transpose(matrix, values)


def part_of(matrix: CSRIndex, is_kept: Array) -> Part:
    kernels = kernels_of(is_kept)
    entries, indptr = kernels.true_positions(is_kept), kernels.trues_before(is_kept, matrix.indptr)
    return Part(CSRIndex(indptr, kernels.gather(matrix.indices, entries), matrix.columns), entries)


def filtering(pattern: Pattern, is_kept: Array) -> Rearrangement:
    """The plan that keeps the entries of a canonical pattern that a mask marks."""
    if is_kept.all():
        return Rearrangement(pattern)
    shape = pattern.shape
    if not isinstance(pattern, CSRPattern):
        kept = pattern.kernels.true_positions(is_kept)
        coordinates = take(pattern.coordinates(), kept)
        return Rearrangement(pattern.from_sorted(coordinates, shape, pattern.index_dtype), kept)
    csr, kept = part_of(pattern.csr, is_kept)
    remaining = CSRPattern(csr, shape, pattern.sparse_ndim, pattern.index_dtype)
    return Rearrangement(remaining.known_canonical(), kept)


def as_coo(pattern: Pattern) -> COOPattern:
    """The same entries, in the same order, as COO."""
    return pattern if type(pattern) is COOPattern else _as_coo(pattern)


@planned
def _as_coo(pattern: Pattern) -> COOPattern:
    return COOPattern.widened(pattern.coordinates(), pattern.shape, pattern.index_dtype)


@planned
def without_dense_axes(pattern: Pattern) -> Pattern:
    """COO with an entry for each stored number, in the order of the flattened values."""
    coordinates = split_coordinates(pattern, len(pattern.shape))
    return COOPattern.widened(coordinates, pattern.shape, pattern.index_dtype)


def split_coordinates(pattern: Pattern, sparse_ndim: int) -> Coordinates:
    """The coordinates if the dense axes before `sparse_ndim` were sparse, and stored in full."""
    if not (split := pattern.shape[pattern.sparse_ndim : sparse_ndim]):
        return pattern.coordinates()
    count = pattern.nnz * math.prod(split)
    dtype = position_dtype(max(count, *split))
    pattern.kernels.require_room((sparse_ndim, count), dtype)
    entries, *inside = unravel(pattern.kernels.xp.arange(count, dtype=dtype), (pattern.nnz, *split))
    return [*take(pattern.coordinates(), entries), *inside]


def block_matrix(pattern: CSRPattern, other_batch: Shape) -> CSRIndex:
    """One matrix that multiplies a whole batch of right operands, stacked on top of each other.

    `other_batch` has as many axes as the pattern's batch, each equal to it or 1.
    """
    return pattern.csr if math.prod(other_batch) == 1 else _block_matrix(pattern, other_batch)


@planned
def _block_matrix(pattern: CSRPattern, other_batch: Shape) -> CSRIndex:
    *batch, _, columns = pattern.coordinates()
    shared = [axis for axis, extent in enumerate(other_batch) if extent != 1]
    extents = (*(other_batch[axis] for axis in shared), pattern.csr.columns)
    block_columns = ravel([*(batch[axis] for axis in shared), columns], extents)
    return CSRIndex(pattern.csr.indptr, block_columns, math.prod(extents))


@planned
def single_row(pattern: Pattern, axes: tuple[int, ...]) -> CSRIndex:
    """All entries in one row, whose columns are their flattened positions along `axes`."""
    coordinates, extents = pattern.coordinates(), tuple(pattern.shape[axis] for axis in axes)
    columns = ravel([coordinates[axis] for axis in axes], extents)
    return CSRIndex(pattern.kernels.xp.asarray([0, pattern.nnz]), columns, math.prod(extents))
