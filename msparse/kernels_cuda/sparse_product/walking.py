"""Gustavson's walk: a team of lanes visits every product of a left row with the right matrix."""

from collections.abc import Callable
from typing import NamedTuple

from msparse._base.arrays import Array, DType
from msparse._base.dtypes import int64
from msparse.kernels_cuda.matrices import Matrix
from msparse.kernels_cuda.runtime import cuda, device_function
from msparse.kernels_cuda.warp import group_mask, lower_bound, lowest_bit, shuffle_for


class Entries(NamedTuple):
    """The entries `range(first, last, step)` of the left matrix."""

    first: int
    last: int
    step: int


class Columns(NamedTuple):
    """The columns `range(low, high)` of the product."""

    low: int
    high: int


@device_function
def _within(indices: Array, start: int, stop: int, columns: Columns) -> tuple[int, int]:
    """The part of a sorted row that lies in `columns`."""
    if start < stop and indices[start] < columns.low:
        start = lower_bound(indices, start, stop, columns.low)
    if start < stop and indices[stop - 1] >= columns.high:
        stop = lower_bound(indices, start, stop, columns.high)
    return start, stop


def walker(visit: Callable[..., int], dtype: DType | None) -> Callable[..., int]:
    """A device function that calls `visit(column, product, state)`, and adds up what it returns.

    Products are computed in `dtype`. With None no values are read, and each product is 0.

    The team takes left entries in order, and shares out the right row of each. That row's columns
    are distinct, so no two lanes meet, and every sum is added in the same order.
    """
    has_values, dtype = dtype is not None, int64 if dtype is None else dtype
    Total, shuffle = dtype.type, shuffle_for(dtype)

    @device_function
    def walk(
        team: int,
        left: Matrix,
        entries: Entries,
        right: Matrix,
        columns: Columns | None,
        state: tuple[object, ...],
    ) -> int:
        first, last, step = entries.first, entries.last, entries.step
        member, mask, outcome = cuda.laneid & (team - 1), group_mask(team), 0
        while first < last:
            entry, start, stop, value = first + member * step, 0, 0, Total(0)
            if entry < last:  # each lane looks up one right row, so that their waits overlap
                inner = left.indices[entry]
                start, stop = int(right.indptr[inner]), int(right.indptr[inner + 1])
                if columns is not None:
                    start, stop = _within(right.indices, start, stop, columns)
                if has_values:
                    value = Total(left.values[entry])
            waiting = cuda.ballot_sync(mask, start < stop) & mask
            while waiting:
                lane = lowest_bit(waiting)
                waiting &= waiting - 1
                k = cuda.shfl_sync(mask, start, lane) + member
                end = cuda.shfl_sync(mask, stop, lane)
                factor = shuffle(mask, value, lane) if has_values else value
                while k < end:
                    product = factor * Total(right.values[k]) if has_values else factor
                    outcome += visit(right.indices[k], product, state)
                    k += team
                cuda.syncwarp(mask)
            first += team * step
        return outcome

    return walk
