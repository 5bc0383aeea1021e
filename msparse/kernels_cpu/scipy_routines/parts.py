"""Filling rows whose lengths are not known beforehand, on several threads.

Where counting first would cost as much as filling, each thread's *part* of the rows is filled from
where it would start if nothing were dropped, and the gaps are closed afterwards.
"""

import itertools
from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.jit import ParallelKernel, worker_count
from msparse.kernels_cpu.scipy_routines.arguments import CSRArrays

_ROW_WORK = 8  # for each column of the scratch rows, in multiply-adds


def workers_with_rows(work: int, columns: int) -> int:
    """The threads for a launch in which each needs dense rows, which its share must outweigh."""
    return min(worker_count(work), work // (_ROW_WORK * columns + 1) + 1)


def fill_in_parts(
    kernel: ParallelKernel, parts: int, work: int, room: Array, out: CSRArrays, *arguments: Any
) -> None:
    """Run `kernel(first_rows, first_slots, out, *arguments)` over the parts.

    `room` holds the row pointers if nothing were dropped. The kernel writes each row's end.
    """
    shares = np.array([int(room[-1]) * part // parts for part in range(parts + 1)], room.dtype)
    first_rows = room.searchsorted(shares)
    first_rows[-1] = len(room) - 1
    first_slots = room[first_rows].astype(np.int64)
    kernel(parts, None, work, first_rows, first_slots, out, *arguments, threads=parts)
    indptr, indices, values = out
    indptr[0] = 0
    for start, (first_row, last_row) in zip(first_slots, itertools.pairwise(first_rows)):  # noqa: B905
        if last_row > first_row and (gap := int(start - indptr[first_row])):
            stop = indptr[last_row]
            indices[start - gap : stop - gap] = indices[start:stop]
            values[start - gap : stop - gap] = values[start:stop]
            indptr[first_row + 1 : last_row + 1] -= gap


def running_total(lengths: Array, indptr: Array) -> None:
    """Row pointers from the rows' lengths. NumPy's `cumsum` is several times slower."""
    _add_up_lengths(len(lengths), None, 0, lengths, indptr)


@ParallelKernel
def _add_up_lengths(worker: int, start: int, stop: int, lengths: Array, indptr: Array) -> None:
    indptr[0] = total = 0
    for row in range(stop):
        total += lengths[row]
        indptr[row + 1] = total
