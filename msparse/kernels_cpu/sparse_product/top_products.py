"""The largest entries of each row of a sparse product, chosen as soon as that row is added up."""

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.masks import true_positions, trues_before
from msparse.kernels_cpu.row_dot import add_scaled_row
from msparse.kernels_cpu.sorting import gather
from msparse.kernels_cpu.sparse_product.bitmap import SPILL, expand_word, sort_numbers
from msparse.kernels_cpu.sparse_product.job import job_of
from msparse.kernels_cpu.sparse_product.long_rows import (
    has_many_products,
    union_arguments,
    unite_rows,
)
from msparse.kernels_cpu.storage import contiguous, empty, zeros
from msparse.kernels_cpu.top_entries import is_weaker, sink


def top_products(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, k: int
) -> tuple[CSRIndex, Array]:
    """What `top_mask` would keep of the product, for a `k` of at most its columns."""
    job, dtype = job_of(left, right), left_values.dtype
    room = np.cumulative_sum(np.minimum(np.diff(job.products_before), k), include_initial=True)
    size = (int(room[-1]),)
    columns, values, is_used = (
        empty(size, right.indices.dtype),
        empty(size, dtype),
        zeros(size, np.dtype(bool)),
    )
    scratch = (
        *union_arguments(job),
        job.scratch(right.columns, dtype),
        job.scratch(right.columns, columns.dtype),
        job.scratch(k + SPILL, np.int64),
        job.scratch(right.columns // 64, np.int64),
    )
    factors = contiguous(left_values), right.indptr, right.indices, contiguous(right_values)
    job.run(_spgemm_top, *factors, *scratch, room, columns, values, is_used)
    used = true_positions(is_used)
    return CSRIndex(trues_before(is_used, room), gather(columns, used), right.columns), gather(
        values, used
    )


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
    dense_rows: Array,
    column_lists: Array,
    heaps: Array,
    summaries: Array,
    room: Array,
    out_columns: Array,
    out_values: Array,
    is_used: Array,
) -> None:
    bitmap, occupied = bitmaps[worker], occupied_lists[worker]
    totals, columns, heap = dense_rows[worker], column_lists[worker], heaps[worker]
    for row in range(start, stop):
        for entry in range(indptr[row], indptr[row + 1]):
            first, last = right_indptr[indices[entry]], right_indptr[indices[entry] + 1]
            add_scaled_row(right_indices, first, last, (values[entry], right_values, totals))
        chosen, count = indices[indptr[row] : indptr[row + 1]], 0
        is_crowded = has_many_products(products_before, row, bitmap)
        for word in range(unite_rows(chosen, offsets, numbers, bits, is_crowded, bitmap, occupied)):
            count = expand_word(occupied[word], bitmap[occupied[word]], columns, count)
            bitmap[occupied[word]] = 0
        k = min(count, room[row + 1] - room[row])
        for place in range(k - 1, -1, -1):
            sink(heap, k if k < count else 0, place, columns[place], totals, True)
        weakest = totals[heap[0]]
        for listed in range(k, count if k else 0):
            column = columns[listed]
            if not totals[column] < weakest and is_weaker(totals, heap[0], column, True):
                sink(heap, k, 0, column, totals, True)
                weakest = totals[heap[0]]
        sort_numbers(heap, k, summaries[worker])
        for place in range(k):
            slot = room[row] + place
            out_columns[slot], out_values[slot], is_used[slot] = (
                heap[place],
                totals[heap[place]],
                True,
            )
        for listed in range(count):
            totals[columns[listed]] = 0
