"""The order in which a matrix-vector product visits rows, planned from the pattern alone."""

from typing import NamedTuple

import numpy as np

from msparse._arrays import Array, Structure, position_dtype
from msparse.kernels_cpu.jit import ParallelKernel, worker_count

_LEARNED_BRANCHES = 16_000  # a branch predictor memorises about this many changes of row length
_ENTRIES_PER_MISPREDICTION = 40  # with longer rows than this, a misprediction a row is no matter
_WINDOW_ENTRIES = 4096  # rows are reordered within windows that fit the first-level cache
_LONG_ROW = 64  # rows at least this long are not told apart by length
_STREAMED_ENTRIES = 1 << 21  # more than this come from main memory
_STREAM_AHEAD = 512


class Walk(NamedTuple):
    """Visit `v` reads `columns[offsets[v]:offsets[v + 1]]`.

    Its row is `rows[v]` and its values start at `firsts[v]`. Where those are None, its row is `v`
    and its values lie as its columns do. `ahead` is how many entries ahead to prefetch, if at all.
    """

    offsets: Array
    columns: Array
    rows: Array | None = None
    firsts: Array | None = None
    ahead: int | None = None


def tuned_walk(matrix: Structure) -> Walk:
    """Narrow the columns where they fit, and group short, uneven rows by length."""
    column_dtype = np.uint16 if matrix.columns <= 1 << 16 else matrix.indices.dtype
    columns = matrix.indices.astype(column_dtype, copy=False)
    lengths = np.diff(matrix.indptr)
    changes = np.count_nonzero(lengths[1:] != lengths[:-1])
    if changes < max(_LEARNED_BRANCHES, matrix.nnz // _ENTRIES_PER_MISPREDICTION):
        ahead = _STREAM_AHEAD if matrix.nnz > _STREAMED_ENTRIES else None
        return Walk(matrix.indptr, columns, ahead=ahead)

    rows = _rows_by_length(matrix)
    offsets = np.zeros_like(matrix.indptr)
    np.cumsum(lengths[rows], out=offsets[1:])
    firsts = matrix.indptr[rows]
    # The hardware cannot follow the jumps within a window, so the next window is prefetched.
    walk = Walk(offsets, columns, rows, firsts, _WINDOW_ENTRIES + _STREAM_AHEAD)
    return walk._replace(columns=in_visiting_order(walk, columns))


def in_visiting_order(walk: Walk, entries: Array) -> Array:
    """An array with one item for each stored entry, laid out as the walk meets them."""
    out = np.empty_like(entries)
    _copy_rows(
        len(walk.offsets) - 1, walk.offsets, len(out), walk.offsets, walk.firsts, entries, out
    )
    return out


def _rows_by_length(matrix: Structure) -> Array:
    work = matrix.nnz + matrix.rows
    work_before = matrix.indptr + np.arange(matrix.rows + 1)
    windows = np.append(np.searchsorted(work_before, range(0, work, _WINDOW_ENTRIES)), matrix.rows)
    rows = np.empty(matrix.rows, position_dtype(matrix.rows))
    threads = worker_count(work)
    slots = np.empty((threads, 2 * _LONG_ROW), np.int64)
    _sort_windows(
        len(windows) - 1, None, work, windows, matrix.indptr, slots, rows, threads=threads
    )
    return rows


@ParallelKernel
def _sort_windows(
    worker: int, start: int, stop: int, windows: Array, indptr: Array, slots: Array, rows: Array
) -> None:
    """A counting sort of each window's rows by length."""
    next_slot = slots[worker]
    for window in range(start, stop):
        first_row, last_row = windows[window], windows[window + 1]
        for length in range(_LONG_ROW + 1):
            next_slot[length] = 0
        for row in range(first_row, last_row):
            next_slot[min(indptr[row + 1] - indptr[row], _LONG_ROW)] += 1
        filled = first_row
        for length in range(_LONG_ROW + 1):
            next_slot[length], filled = filled, filled + next_slot[length]
        for row in range(first_row, last_row):
            length = min(indptr[row + 1] - indptr[row], _LONG_ROW)
            rows[next_slot[length]] = row
            next_slot[length] += 1


@ParallelKernel
def _copy_rows(
    worker: int, start: int, stop: int, offsets: Array, firsts: Array, entries: Array, out: Array
) -> None:
    for visit in range(start, stop):
        for k in range(offsets[visit + 1] - offsets[visit]):
            out[offsets[visit] + k] = entries[firsts[visit] + k]
