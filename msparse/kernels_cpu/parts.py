"""Cutting a matrix into *parts*: runs of rows with about as many entries, one for each thread."""

import itertools
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrices import CSRArrays
from msparse.kernels_cpu.selection import copy_rows
from msparse.kernels_cpu.storage import empty

_PARTS_THAT_SHARE_GAPS = 4  # parts can move at once only by way of a copy, which doubles the work


class Starts(NamedTuple):
    """The row at which each part starts, and the slot from which it fills its result."""

    rows: Array
    slots: Array


def equal_shares(count: int, parts: int, dtype: DType) -> Array:
    """The bounds that cut `count` entries into `parts`."""
    return np.array([count * part // parts for part in range(parts + 1)], dtype)


def fill_in_parts(
    kernel: ParallelKernel, parts: int, work: int, out: CSRArrays, *arguments: object
) -> None:
    """Fill rows of unknown lengths by `kernel(parts, starts, out, *arguments)`.

    Counting first would cost as much as filling. So `out` comes with the row pointers that it would
    have if no entry were dropped, each part is filled from its start in those, and the gaps are
    closed afterwards. The kernel writes each row's end.
    """
    indptr, indices, values = out
    first_rows = indptr.searchsorted(equal_shares(int(indptr[-1]), parts, indptr.dtype))
    first_rows[-1] = len(indptr) - 1
    first_slots = indptr[first_rows].astype(np.int64)
    is_shared = parts >= _PARTS_THAT_SHARE_GAPS
    spare = [empty(it.shape, it.dtype) for it in (indices, values) if is_shared]
    bounds = np.zeros(parts + 1, np.int64)
    if is_shared:  # load the kernel now, as no stand-in could take over a matrix that is half moved
        copy_rows(bounds[:0], indices, values, 1, (bounds[:1], spare[0], spare[1]))
    kernel(parts, None, work, (first_rows, first_slots), out, *arguments, threads=parts)
    for part, (first_row, last_row) in enumerate(itertools.pairwise(first_rows)):
        start, stop = first_slots[part], indptr[last_row]
        if last_row > first_row and (gap := int(start - bounds[part])):
            indptr[first_row + 1 : last_row + 1] -= gap
            if not is_shared:
                indices[start - gap : stop - gap] = indices[start:stop]
                values[start - gap : stop - gap] = values[start:stop]
        bounds[part + 1] = indptr[last_row]
    if is_shared and bounds[-2] < first_slots[-2]:
        copy_rows(first_slots[:-1], indices, values, 1, (bounds, spare[0], spare[1]))
        copy_rows(bounds[:-1], spare[0], spare[1], 1, (bounds, indices, values))
