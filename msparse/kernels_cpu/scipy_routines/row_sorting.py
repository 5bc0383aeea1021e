"""Sorting each row by column, in place.

SciPy uses C++'s unstable sort, and where that leaves duplicates decides how their sum is rounded.
GNU's version cuts a row into short runs by quicksort, and ends with a stable sort. So a row with
duplicates goes through the same cuts here, before a stable sort in vector registers.
"""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse.kernels_cpu.compiler import blocks
from msparse.kernels_cpu.compiler.blocks import BLOCK
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.matrices import CSR
from msparse.kernels_cpu.scipy_routines.arguments import (
    Indices,
    OutIndices,
    OutValues,
    UnsuitableError,
)
from msparse.kernels_cpu.storage import aligned_empty, as_bits

_SORT_WORK = 12  # for an entry, in multiply-adds
_FEW, _LONGEST_RUN = 8, 16
_MOST_CUTS = 128  # that wait at once: two for each bit of a row's length


class _Scratch(NamedTuple):
    """Each array has a row for each thread."""

    keys: Array
    copies: Array  # of a row's values
    pending: Array  # the start, end and cuts left of each run that waits to be cut


def csr_sort_indices(rows: int, indptr: Indices, indices: OutIndices, values: OutValues) -> None:
    longest, work = int(np.diff(indptr).max(initial=0)), _SORT_WORK * len(indices) + rows
    shift, threads = (longest + BLOCK).bit_length(), worker_count(work, _SORT_WORK * longest)
    key_bound = int(indices.max(initial=0)) + 1 << shift
    if key_bound >> 63:
        raise UnsuitableError("indices of nearly 64 bits")
    shape, values = (threads, longest + 3 * BLOCK & -BLOCK), as_bits(values)
    keys, copies = aligned_empty(shape, position_dtype(key_bound)), np.empty(shape, values.dtype)
    scratch = keys, copies, np.empty((threads, _MOST_CUTS, 3), np.int64)
    _sort_rows(rows, indptr, work, (indptr, indices, values), shift, scratch, threads=threads)


@ParallelKernel
def _sort_rows(rows: range, worker: int, matrix: CSR, shift: int, scratch: _Scratch) -> None:
    """Sort each row by keys that hold a column, and in `shift` low bits its position."""
    keys, copies, pending = scratch.keys[worker], scratch.copies[worker], scratch.pending[worker]
    has_duplicates = False
    for row in rows:
        first, last = matrix.indptr[row], matrix.indptr[row + 1]
        columns, values = matrix.indices[first:last], matrix.values[first:last]
        if len(columns) <= _FEW:
            _insertion_sort(columns, values)
            continue
        if _is_increasing(columns):
            continue
        # Cutting is harmless, so it comes first wherever the last row proved to need it.
        is_cut, needs_cut = len(columns) <= _LONGEST_RUN, has_duplicates
        while True:
            if needs_cut and not is_cut:
                _cut_into_runs(columns, values, pending)
                is_cut = True
            needs_cut = has_duplicates = _sort_keys(keys, columns, shift)
            if is_cut or not needs_cut:
                break
        for k in range(len(values)):
            copies[k] = values[k]
        for k in range(len(values)):
            columns[k], values[k] = keys[k] >> shift, copies[keys[k] & (1 << shift) - 1]


@inlined
def _insertion_sort(columns: Array, values: Array) -> None:
    for k in range(1, len(columns)):
        column, value, at = columns[k], values[k], k
        while at and column < columns[at - 1]:
            columns[at], values[at], at = columns[at - 1], values[at - 1], at - 1
        columns[at], values[at] = column, value


@inlined
def _is_increasing(columns: Array) -> bool:
    k = 1
    while k < len(columns) and columns[k - 1] < columns[k]:
        k += 1
    return k >= len(columns)


@inlined
def _sort_keys(keys: Array, columns: Array, shift: int) -> bool:
    """Sort the columns, tagged with their positions, and return whether any is repeated."""
    count, repeats = len(columns), 0
    for offset in range(0, count, BLOCK):
        blocks.copy_tagged(keys, offset, columns, (offset, count), shift)
    blocks.sort(keys, count)
    for k in range(1, count):
        repeats += keys[k] >> shift == keys[k - 1] >> shift
    return repeats > 0


@inlined
def _swap(columns: Array, values: Array, i: int, j: int) -> None:
    columns[i], columns[j] = columns[j], columns[i]
    values[i], values[j] = values[j], values[i]


@inlined
def _cut_into_runs(columns: Array, values: Array, pending: Array) -> None:
    """Introsort, but for its last step: a run that has been cut too often is sorted by a heap."""
    first, last, cuts_left, waiting = 0, len(columns), 0, 0
    while last >> (cuts_left // 2 + 1):
        cuts_left += 2
    while True:
        if last - first > _LONGEST_RUN and cuts_left:
            cut, cuts_left = _partition(columns, values, first, last), cuts_left - 1
            pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = cut, last, cuts_left
            last, waiting = cut, waiting + 1
            continue
        if last - first > _LONGEST_RUN:
            _heap_sort(columns[first:last], values[first:last])
        if not waiting:
            return
        waiting -= 1
        first, last, cuts_left = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]


@inlined
def _partition(columns: Array, values: Array, first: int, last: int) -> int:
    """Hoare's partition around the median of three, which goes to the front."""
    low, middle, high = first + 1, (first + last) // 2, last - 1
    a, b, c = columns[low], columns[middle], columns[high]
    if a < b:
        median = middle if b < c else high if a < c else low
    else:
        median = low if a < c else high if b < c else middle
    _swap(columns, values, first, median)
    pivot = columns[first]
    while True:
        while columns[low] < pivot:
            low += 1
        while pivot < columns[high]:
            high -= 1
        if low >= high:
            return low
        _swap(columns, values, low, high)
        low, high = low + 1, high - 1


@inlined
def _heap_sort(columns: Array, values: Array) -> None:
    for turn in range(len(columns) // 2):
        _sift(columns, values, len(columns) // 2 - 1 - turn, len(columns))
    for turn in range(1, len(columns)):
        _swap(columns, values, 0, len(columns) - turn)
        _sift(columns, values, 0, len(columns) - turn)


@inlined
def _sift(columns: Array, values: Array, top: int, length: int) -> None:
    """Take the entry at `top` down to a leaf, to the right in a tie, and back up to its place."""
    at = top
    while 2 * at + 1 < length:
        child = 2 * at + 1
        child += child + 1 < length and columns[child + 1] >= columns[child]
        _swap(columns, values, at, child)
        at = child
    while at > top and columns[(at - 1) // 2] < columns[at]:
        _swap(columns, values, at, (at - 1) // 2)
        at = (at - 1) // 2
