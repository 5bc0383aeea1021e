"""The largest entries of each row of a sparse product, chosen as soon as that row is added up."""

from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import blocks
from msparse.kernels_cpu.compiler.intrinsics import count_bits, mark_below, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.row_dot import add_scaled_row
from msparse.kernels_cpu.sparse_product.bitmap import SPILL, expand_word
from msparse.kernels_cpu.sparse_product.job import job_of
from msparse.kernels_cpu.sparse_product.long_rows import (
    has_many_products,
    union_arguments,
    unite_rows,
)
from msparse.kernels_cpu.storage import contiguous, empty, zeros
from msparse.kernels_cpu.top_entries import is_weaker, sink

_SHORT_ROW = 24  # entries; below it, marking each column is cheaper than uniting words
_GROUPS = 32  # of keys, whose maxima bound the largest from below
_LOWEST_KEY, _HIGHEST_KEY = -(2**31), 2**31 - 1


def top_products(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, k: int
) -> tuple[CSRIndex, Array]:
    """What `top_mask` would keep of the product, for a `k` of at most its columns."""
    job, dtype = job_of(left, right), left_values.dtype
    room = np.cumulative_sum(np.minimum(np.diff(job.products_before), k), include_initial=True)
    columns, values = (empty((int(room[-1]),), each) for each in (right.indices.dtype, dtype))
    indptr = zeros(room.shape, room.dtype)
    scratch = (
        job.scratch(right.columns, dtype),
        job.scratch(right.columns, np.uint8),
        job.scratch(right.columns + SPILL, columns.dtype),
        job.scratch(right.columns + _GROUPS, np.int32),
        job.scratch(_GROUPS, np.int32),
    )
    factors = contiguous(left_values), right.indptr, right.indices, contiguous(right_values)
    job.run(
        _spgemm_top, *factors, *union_arguments(job), scratch, room, columns, values, indptr[1:]
    )
    if np.cumsum(indptr, out=indptr)[-1] == room[-1]:
        return CSRIndex(indptr, columns, right.columns), values
    packed = [empty((int(indptr[-1]),), each.dtype) for each in (columns, values)]
    _close_gaps(left.rows, indptr, len(columns), room, columns, values, indptr, *packed)
    return CSRIndex(indptr, packed[0], right.columns), packed[1]


@ParallelKernel
def _spgemm_top(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    offsets: Array,
    numbers: Array,
    bits: Array,
    products_before: Array,
    bitmaps: Array,
    occupied_lists: Array,
    scratch: tuple[Array, ...],
    room: Array,
    out_columns: Array,
    out_values: Array,
    counts: Array,
) -> None:
    bitmap, occupied = bitmaps[worker], occupied_lists[worker]
    totals, is_met, columns = scratch[0][worker], scratch[1][worker], scratch[2][worker]
    keys, maxima = scratch[3][worker], scratch[4][worker]
    for row in range(start, stop):
        chosen, count = indices[indptr[row] : indptr[row + 1]], 0
        is_short = products_before[row + 1] - products_before[row] < _SHORT_ROW * len(chosen)
        for entry in range(indptr[row], indptr[row + 1]):
            first, last = right_indptr[indices[entry]], right_indptr[indices[entry] + 1]
            if not is_short:
                add_scaled_row(right_indices, first, last, (values[entry], right_values, totals))
            for at in range(first, last if is_short else first):
                column = right_indices[at]
                is_new = not is_met[column]
                totals[column] = multiply_add(values[entry], right_values[at], totals[column])
                is_met[column], columns[count] = True, column
                count += is_new
        if not is_short:
            is_crowded = has_many_products(products_before, row, bitmap)
            for at in range(
                unite_rows(chosen, offsets, numbers, bits, is_crowded, bitmap, occupied)
            ):
                count = expand_word(occupied[at], bitmap[occupied[at]], columns, count)
                bitmap[occupied[at]] = 0
        for at in range(count if is_short else 0):
            is_met[columns[at]] = False
        k = counts[row] = min(count, room[row + 1] - room[row])
        if k < count:
            _keep_best(columns, count, k, totals, keys, maxima)
        blocks.sort(columns, k)
        for at in range(k):
            column, slot = columns[at], room[row] + at
            out_columns[slot], out_values[slot] = column, totals[column]
            totals[column] = 0


@inlined
def _keep_best(
    columns: Array, count: int, k: int, totals: Array, keys: Array, maxima: Array
) -> None:
    """Move the `k` columns with the largest totals to the front, and clear the others' totals.

    A heap mispredicts most of its branches, so it gets only what rough keys cannot decide.
    """
    if 0 < k < _GROUPS:
        for at in range(count):
            keys[at] = _rough_key(totals[columns[at]])
        for _ in range(2 if count > _GROUPS else 1):
            floor, kept = _lower_bound(keys, count, k, maxima), 0
            for at in range(count):
                column, key = columns[at], keys[at]
                columns[at], columns[kept], keys[kept] = columns[kept], column, key
                kept += key >= floor
            for at in range(kept, count):
                totals[columns[at]] = 0
            count = kept
    for place in range(k - 1 if k < count else -1, -1, -1):
        sink(columns, k, place, columns[place], totals, True)
    for at in range(k, count):
        loser = columns[at]
        if k and is_weaker(totals, columns[0], loser, True):
            loser = columns[0]
            sink(columns, k, 0, columns[at], totals, True)
        totals[loser] = 0


@inlined
def _rough_key(total: Any) -> Any:
    """An integer that never falls as `total` grows, and is highest for NaN."""
    bits = np.float32(np.float32(total) + np.float32(0)).view(np.int32)
    return bits ^ (bits >> 31 & _HIGHEST_KEY) if total == total else _HIGHEST_KEY


@inlined
def _lower_bound(keys: Array, count: int, k: int, maxima: Array) -> Any:
    """The `k`th largest of the maxima of several groups of keys, which at least `k` keys reach."""
    for lane in range(_GROUPS):
        keys[count + lane] = _LOWEST_KEY
    for lane in range(_GROUPS):
        maxima[lane] = keys[lane]
    for group in range(_GROUPS, count, _GROUPS):
        for lane in range(_GROUPS):
            maxima[lane] = max(maxima[lane], keys[group + lane])
    floor = _LOWEST_KEY
    for lane in range(min(count, _GROUPS)):
        below = count_bits(mark_below(maxima, _GROUPS, maxima[lane]))
        floor = max(floor, maxima[lane] if below <= _GROUPS - k else _LOWEST_KEY)
    return floor


@ParallelKernel
def _close_gaps(
    worker: int,
    start: int,
    stop: int,
    room: Array,
    columns: Array,
    values: Array,
    indptr: Array,
    out_columns: Array,
    out_values: Array,
) -> None:
    for row in range(start, stop):
        gap = room[row] - indptr[row]
        for entry in range(indptr[row], indptr[row + 1]):
            out_columns[entry], out_values[entry] = columns[entry + gap], values[entry + gap]
