"""Finding matrices that share memory with one that is written."""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, enumerate_runs, first_true


class Regions(NamedTuple):
    """Each region is `runs` stretches of `length` bytes, `pitch` apart, the first at `start`."""

    start: Array
    length: Array
    runs: Array
    pitch: Array
    is_written: Array


def find_conflict(regions: Regions) -> tuple[int, int] | None:
    """A written region and another that has a byte in common with it, if there are any."""
    (used,) = np.nonzero((regions.length > 0) & (regions.runs > 0))
    start, length, runs, pitch, is_written = (field[used] for field in regions)
    end = start + (runs - 1) * pitch + length
    if _conflict(start, end, is_written) is None:
        return None
    # Blocks of one larger matrix interleave without touching, so look at each of their stretches.
    starts, ends = np.sort(start[is_written]), np.sort(end[is_written])
    meets_output = np.searchsorted(starts, end) > np.searchsorted(ends, start, "right")
    is_solid = pitch == length
    length = np.where(is_solid, end - start, length)
    runs = np.where(is_solid, 1, runs * meets_output)
    owners, run = enumerate_runs(runs)
    start = start[owners] + run * pitch[owners]
    pair = _conflict(start, start + length[owners], is_written[owners])
    return pair and (int(used[owners[pair[0]]]), int(used[owners[pair[1]]]))


def _conflict(start: Array, end: Array, is_written: Array) -> tuple[int, int] | None:
    order = np.argsort(start)
    start, end, is_written = start[order], end[order], is_written[order]
    written_end = np.where(is_written, end, 0)
    # Whatever is written must start after all before it, and the rest after all that is written.
    reach = np.where(
        is_written[1:], np.maximum.accumulate(end)[:-1], np.maximum.accumulate(written_end)[:-1]
    )
    if (later := first_true(start[1:] < reach)) is not None:
        later += 1
        if is_written[later]:
            return order[later], order[end[:later].argmax()]
        return order[written_end[:later].argmax()], order[later]
    return None
