"""Visiting the rows of a triangle in one launch, each after all those of earlier levels.

A block takes a ticket, which gives it the next few slots. It waits only for earlier slots, whose
blocks have therefore started. So a GPU may start blocks in any order, and hold as few as it likes.

One count of finished rows is enough to wait on. No row finishes before the levels below its own, so
the count reaches a level's first slot only once they all have.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.triangle import Triangle
from msparse.kernels_cuda.compiler.intrinsics import atomic_add, atomic_load, shared
from msparse.kernels_cuda.compiler.launching import Kernel
from msparse.kernels_cuda.runtime import BLOCK, cuda, device_function
from msparse.kernels_cuda.storage import zeros
from msparse.kernels_cuda.warp import lower_bound

_COUNTER = np.dtype(np.int64)
# Blocks that are far from their turn poll less often, which leaves the counter free for the others.
_ROWS_PER_NANOSECOND, _LONGEST_PAUSE = 16, 1024


class Schedule(NamedTuple):
    """Independent passes over the `rows` of a `Triangle`, with its `bounds`."""

    rows: Array
    bounds: Array
    levels: int
    lanes: int  # for each row
    passes: int
    counters: Array  # the rows that each pass has finished, and then the tickets taken


class Ticket(NamedTuple):
    """A block's slots `range(first, last)` in one pass. This thread's `slot` may lie past them."""

    pass_number: int
    first: int
    last: int
    slot: int


def launch_by_levels(
    kernel: Kernel, triangle: Triangle, lanes: int, passes: int, *arguments: object
) -> None:
    """Launch `kernel(schedule, *arguments)`, with a group of `lanes` for each row in each pass."""
    levels, counters = len(triangle.bounds) - 1, zeros((passes + 1,), _COUNTER)
    schedule = Schedule(triangle.rows, triangle.bounds, levels, lanes, passes, counters)
    blocks = passes * -(-len(triangle.rows) * lanes // BLOCK)
    kernel.launch(blocks * BLOCK, schedule, *arguments, shared=_COUNTER.itemsize)


@device_function
def take_ticket(schedule: Schedule) -> Ticket:
    """The whole block calls it, once."""
    number = shared(np.int64, 0)
    if cuda.threadIdx.x == 0:
        number[0] = atomic_add(schedule.counters, schedule.passes, 1)
    cuda.syncthreads()
    turn, pass_number = divmod(number[0], schedule.passes)
    slots = BLOCK // schedule.lanes
    first = turn * slots
    last = min(first + slots, schedule.bounds[schedule.levels])
    return Ticket(pass_number, first, last, first + cuda.threadIdx.x // schedule.lanes)


def in_level_order(step: Callable[..., None]) -> Callable[..., None]:
    """A device function that calls `step(is_due, *arguments)` for each level of a ticket.

    The whole block makes each call, and `is_due` says whether a thread's slot is in that level.
    """

    @device_function
    def visit(schedule: Schedule, ticket: Ticket, arguments: tuple[object, ...]) -> None:
        bounds = schedule.bounds
        level = lower_bound(bounds, 0, schedule.levels, ticket.first + 1) - 1
        start = reported = ticket.first
        while start < ticket.last:
            end = min(bounds[level + 1], ticket.last)
            if start == reported:
                _wait_for_rows(schedule.counters, ticket.pass_number, bounds[level])
            step(start <= ticket.slot < end, *arguments)
            cuda.syncthreads()
            # Only the first and last levels can be shared. Between others, the barrier is enough.
            if start == ticket.first or end == ticket.last or bounds[level + 2] >= ticket.last:
                _report_rows(schedule.counters, ticket.pass_number, end - reported)
                reported = end
            start, level = end, level + 1

    return visit


@device_function
def _wait_for_rows(counters: Array, pass_number: int, count: int) -> None:
    """One thread polls while the rest stand at the barrier, so no lane spins on its own warp."""
    if cuda.threadIdx.x == 0:
        missing = count - atomic_load(counters, pass_number)
        while missing > 0:
            cuda.nanosleep(np.uint32(min(missing // _ROWS_PER_NANOSECOND, _LONGEST_PAUSE)))
            missing = count - atomic_load(counters, pass_number)
        cuda.threadfence()  # or the block could read old values from its first-level cache
    cuda.syncthreads()


@device_function
def _report_rows(counters: Array, pass_number: int, count: int) -> None:
    """Call it after a barrier, so that the fence covers what the whole block wrote."""
    if cuda.threadIdx.x == 0:
        cuda.threadfence()
        atomic_add(counters, pass_number, count)
