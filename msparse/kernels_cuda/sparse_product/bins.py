"""Grouping the rows of a sparse product by their size, with one wait for the device."""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse._base.dtypes import int64
from msparse.kernels_cuda.compiler.intrinsics import atomic_add, shared
from msparse.kernels_cuda.compiler.launching import Kernel
from msparse.kernels_cuda.runtime import cuda
from msparse.kernels_cuda.storage import empty, zeros

_LEAST_CAPACITY = 32


class Bin(NamedTuple):
    rows: Array  # in no fixed order
    capacity: int  # a power of two that no row exceeds, or 0 for the heavy rows


def bin_rows(sizes: Array, most: int) -> tuple[list[Bin], int]:
    """The rows that are not empty, heaviest first, and the sum of their sizes.

    Rows are light up to the last power of two that is no greater than `most`.
    """
    capacities = [_LEAST_CAPACITY << bits for bits in range((most // _LEAST_CAPACITY).bit_length())]
    count, row_count = len(capacities) + 1, len(sizes)
    rows, tally = empty((count, row_count), position_dtype(row_count)), zeros((count + 1,), int64)
    arguments = sizes, row_count, count, tally, rows
    _list_rows.launch(row_count, *arguments, shared=count * (int64.itemsize + 4))
    tally[-1] = sizes.sum()
    *lengths, total = tally.get().tolist()
    lists = zip(rows, lengths, [*capacities, 0], strict=True)
    bins = [Bin(listed[:length].copy(), capacity) for listed, length, capacity in lists if length]
    return bins[::-1], total


@Kernel
def _list_rows(sizes: Array, row_count: int, bins: int, tally: Array, rows: Array) -> None:
    """Append each row that is not empty to its bin's list in `rows`, and count it in `tally`.

    A block counts its own rows first, so that few threads contend for the tally.
    """
    row, thread = cuda.grid(1), cuda.threadIdx.x
    starts, own_tally = shared(np.int64, 0), shared(np.int32, 8 * bins)
    if thread < bins:
        own_tally[thread] = 0
    cuda.syncthreads()
    size, bin, place = sizes[row] if row < row_count else 0, 0, 0
    while bin < bins - 1 and size > _LEAST_CAPACITY << bin:
        bin += 1
    if size:
        place = atomic_add(own_tally, bin, 1)
    cuda.syncthreads()
    if thread < bins:
        starts[thread] = atomic_add(tally, thread, own_tally[thread])
    cuda.syncthreads()
    if size:
        rows[bin * row_count + starts[bin] + place] = row
