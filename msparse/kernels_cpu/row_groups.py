"""Finding neighbouring rows that can share their loads, as they repeat one pattern."""

from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array, enumerate_runs
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import Sparsity, sparsity

_EQUAL_ROWS = 3  # the unknowns of a node in solid mechanics, or half of those in a shell
_CACHED_BYTES, _AHEAD_BYTES = 4 << 20, 4096
_LEAST_LENGTH = 8  # of the mean row. In shorter ones there is too little to share


class RowGroups(NamedTuple):
    """Group `g` is the rows `bounds[g]:bounds[g + 1]`, with the entries from `firsts[g]` on."""

    bounds: Array
    firsts: Array


def repeating_rows(matrix: CSRIndex, shift: int) -> Array:
    """A mask of the rows that have the columns of the row before, plus `shift`."""
    repeats = np.zeros(matrix.rows, bool)
    work = matrix.nnz // 4 + matrix.rows
    _compare_rows(matrix.rows, matrix.indptr, work, sparsity(matrix), shift, repeats)
    return repeats


def total_in(mask: Array, offsets: Array) -> int:
    """The size of the rows in a mask, given the running total of all rows' sizes."""
    edges = offsets[np.flatnonzero(np.diff(mask, prepend=False, append=False))]
    return int((edges[1::2] - edges[::2]).sum())


def grouped(matrix: CSRIndex, repeats: Array, height: int) -> RowGroups:
    """Each run of repeating rows, with the row before, cut into groups of up to `height`."""
    starts = np.flatnonzero(~repeats)
    runs, places = enumerate_runs(-(-np.diff(starts, append=matrix.rows) // height))
    bounds = np.append(starts[runs] + height * places, matrix.rows)
    return RowGroups(bounds, matrix.indptr[bounds])


def equal_rows(matrix: CSRIndex, least_reuse: float) -> RowGroups | None:
    """Groups of up to three rows with the same columns, as in finite elements.

    None unless a column of a group serves `least_reuse` entries on average.
    """
    if matrix.nnz < _LEAST_LENGTH * matrix.rows:
        return None
    repeats = repeating_rows(matrix, 0)
    if least_reuse * (matrix.nnz - total_in(repeats, matrix.indptr)) > matrix.nnz:
        return None
    groups = grouped(matrix, repeats, _EQUAL_ROWS)
    leading = np.diff(matrix.indptr)[groups.bounds[:-1]].sum()
    return groups if least_reuse * leading <= matrix.nnz else None


@inlined
def prefetch_values(values: Array, groups: RowGroups, group: int) -> None:
    """Prefetch as many values as a group has. The hardware cannot follow its rows side by side."""
    if values.nbytes <= _CACHED_BYTES:
        return
    ahead, step = _AHEAD_BYTES // values.itemsize, CACHE_LINE // values.itemsize
    entry = intp(groups.firsts[group])
    while entry < groups.firsts[group + 1]:
        prefetch(values, entry + ahead)
        entry += step


@inlined
def three_rows(groups: RowGroups, group: int) -> tuple[int, int, int, int]:
    """The first entries of a group's three rows, and their length.

    In a smaller group the last row stands for the missing ones. That is cheaper than more kernels.
    """
    count, first = groups.bounds[group + 1] - groups.bounds[group], intp(groups.firsts[group])
    entries = groups.firsts[group + 1] - first
    length = entries // 3 if count == 3 else entries >> (count - 1)  # entries // count, but faster
    return first, first + length * (count > 1), first + entries - length, length


@ParallelKernel
def _compare_rows(rows: range, matrix: Sparsity, shift: int, repeats: Array) -> None:
    """Mark each row that has the columns of the row before, plus `shift`."""
    indptr, indices = matrix
    for row in range(max(rows.start, 1), rows.stop):
        entry, last = intp(indptr[row]), indptr[row + 1]
        length = last - entry
        if length == entry - indptr[row - 1]:
            while entry < last and indices[entry] == indices[entry - length] + shift:
                entry += 1
            repeats[row] = entry == last
