"""The largest entries of each row of a sparse product, chosen as soon as that row is added up."""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import blocks
from msparse.kernels_cpu.compiler.intrinsics import Number, count_bits, mark_below, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.row_dot import add_scaled_row
from msparse.kernels_cpu.selection import copy_rows
from msparse.kernels_cpu.sparse_product.bitmap import SPILL, expand_word
from msparse.kernels_cpu.sparse_product.job import Left, job_of
from msparse.kernels_cpu.sparse_product.long_rows import (
    Union,
    has_many_products,
    union_of,
    unite_rows,
)
from msparse.kernels_cpu.storage import contiguous, empty, zeros
from msparse.kernels_cpu.top_entries import is_weaker, sink

_SHORT_ROW = 24  # entries; below it, marking each column is cheaper than uniting words
_GROUPS = 32  # of keys, whose maxima bound the largest from below
_LOWEST_KEY, _HIGHEST_KEY = -(2**31), 2**31 - 1


class _Scratch(NamedTuple):
    """Each array has a row for each thread."""

    union: Union
    totals: Array  # by column
    is_met: Array  # by column
    columns: Array  # that a row of the product has
    keys: Array  # for those columns
    maxima: Array  # of groups of keys


def top_products(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, k: int
) -> tuple[CSRIndex, Array]:
    """What `top_mask` would keep of the product, for a `k` of at most its columns."""
    job, dtype = job_of(left, right), left_values.dtype
    room = np.cumulative_sum(np.minimum(np.diff(job.products_before), k), include_initial=True)
    columns, values = (empty((int(room[-1]),), each) for each in (right.indices.dtype, dtype))
    job, indptr = job.for_result(len(values)), zeros(room.shape, room.dtype)
    scratch = (
        union_of(job),
        job.scratch(right.columns, dtype),
        job.scratch(right.columns, np.uint8),
        job.scratch(right.columns + SPILL, columns.dtype),
        job.scratch(right.columns + _GROUPS, np.int32),
        job.scratch(_GROUPS, np.int32),
    )
    factor, out = csr(right, right_values), (room, columns, values)
    job.run(_spgemm_top, contiguous(left_values), factor, scratch, out, indptr[1:])
    nnz = int(np.cumsum(indptr, out=indptr)[-1])
    if nnz < room[-1]:
        packed = empty((nnz,), columns.dtype), empty((nnz,), dtype)
        copy_rows(room[:-1], columns, values, 1, (indptr, *packed))
        columns, values = packed
    return CSRIndex(indptr, columns, right.columns), values


@ParallelKernel
def _spgemm_top(
    rows: range, worker: int, left: Left, right: CSR, scratch: _Scratch, out: CSR, counts: Array
) -> None:
    """Write as many of each row's largest entries as `out` has room for, and count them."""
    (indptr, indices, values, products_before, _), union = left, scratch.union
    bitmap, occupied = union.bitmaps[worker], union.occupied[worker]
    totals, is_met = scratch.totals[worker], scratch.is_met[worker]
    columns, keys, maxima = scratch.columns[worker], scratch.keys[worker], scratch.maxima[worker]
    for row in rows:
        chosen, count = indices[indptr[row] : indptr[row + 1]], 0
        if products_before[row + 1] - products_before[row] < _SHORT_ROW * len(chosen):
            for entry in range(indptr[row], indptr[row + 1]):
                for at in range(right.indptr[indices[entry]], right.indptr[indices[entry] + 1]):
                    column = right.indices[at]
                    is_new = not is_met[column]
                    totals[column] = multiply_add(values[entry], right.values[at], totals[column])
                    is_met[column], columns[count] = True, column
                    count += is_new
            for at in range(count):
                is_met[columns[at]] = False
        else:
            for entry in range(indptr[row], indptr[row + 1]):
                first, last = right.indptr[indices[entry]], right.indptr[indices[entry] + 1]
                add_scaled_row(right.indices, first, last, values[entry], right.values, totals)
            is_crowded = has_many_products(products_before, row, bitmap)
            for at in range(unite_rows(chosen, union.words, is_crowded, bitmap, occupied)):
                count = expand_word(occupied[at], bitmap[occupied[at]], columns, count)
                bitmap[occupied[at]] = 0
        k = counts[row] = min(count, out.indptr[row + 1] - out.indptr[row])
        if k < count:
            _keep_best(columns, count, k, totals, keys, maxima)
        blocks.sort(columns, k)
        for at in range(k):
            column, slot = columns[at], out.indptr[row] + at
            out.indices[slot], out.values[slot] = column, totals[column]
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
    if k == count:
        return
    for place in range(k - 1, -1, -1):
        sink(columns, k, place, columns[place], totals, True)
    for at in range(k, count):
        loser = columns[at]
        if k and is_weaker(totals, columns[0], loser, True):
            loser = columns[0]
            sink(columns, k, 0, columns[at], totals, True)
        totals[loser] = 0


@inlined
def _rough_key(total: Number) -> np.int32 | int:
    """An integer that never falls as `total` grows, and is highest for NaN."""
    bits = np.float32(np.float32(total) + np.float32(0)).view(np.int32)
    return bits ^ (bits >> 31 & _HIGHEST_KEY) if total == total else _HIGHEST_KEY


@inlined
def _lower_bound(keys: Array, count: int, k: int, maxima: Array) -> int:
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
