"""Gustavson's walk: a team of lanes visits every product of a left row with the right matrix."""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse.kernels_cuda.runtime import cuda, device_function
from msparse.kernels_cuda.warp import group_mask, lower_bound, shuffle_for


@device_function
def _within(indices: Array, start: int, stop: int, low: int, high: int) -> tuple[int, int]:
    """The part of a sorted row whose columns are at least `low` and below `high`."""
    if start < stop and indices[start] < low:
        start = lower_bound(indices, start, stop, low)
    if start < stop and indices[stop - 1] >= high:
        stop = lower_bound(indices, start, stop, high)
    return start, stop


def walker(visit: Any, dtype: DType) -> Any:
    """A device function that calls `visit(column, product, state)`, and adds up what it returns.

    The team takes left entries in order, and shares out the right row of each. Its columns are
    distinct, so no two lanes meet, and every sum is added in the same order.
    """
    Total, shuffle = dtype.type, shuffle_for(dtype)

    @device_function
    def walk(
        team: int,
        entries: tuple[int, int, int],  # of the left matrix: first, last and step
        operands: tuple[Array, Array, Array],  # left indices, right indptr, right indices
        values: Array,
        right_values: Array,
        columns: Any,  # (low, high), or None for all
        state: Any,
    ) -> int:
        (first, last, step), (indices, right_indptr, right_indices) = entries, operands
        member, mask, outcome = cuda.laneid & (team - 1), group_mask(team), 0
        while first < last:
            entry, start, stop, value = first + member * step, 0, 0, Total(0)
            if entry < last:  # each lane looks up one right row, so that their waits overlap
                inner = indices[entry]
                start, stop = int(right_indptr[inner]), int(right_indptr[inner + 1])
                if columns is not None:
                    start, stop = _within(right_indices, start, stop, columns[0], columns[1])
                if values is not None:
                    value = Total(values[entry])
            waiting = cuda.ballot_sync(mask, start < stop) & mask
            while waiting:
                lane = cuda.popc(np.uint32(~waiting & (waiting - 1)))
                waiting &= waiting - 1
                k = cuda.shfl_sync(mask, start, lane) + member
                end = cuda.shfl_sync(mask, stop, lane)
                factor = value if values is None else shuffle(mask, value, lane)
                while k < end:
                    product = factor if right_values is None else factor * Total(right_values[k])
                    outcome += visit(right_indices[k], product, state)
                    k += team
                cuda.syncwarp(mask)
            first += team * step
        return outcome

    return walk
