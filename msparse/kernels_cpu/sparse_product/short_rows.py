"""Rows of a sparse product that have few terms: list the terms, sort them by column, and add.

A term's *key* is its column, tagged with its position in the list. So terms of one column stay in
their order, and nothing here is as long as a dense row.
"""

from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import blocks
from msparse.kernels_cpu.compiler.blocks import BLOCK
from msparse.kernels_cpu.compiler.intrinsics import count_bits, multiply_add, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.sparse_product.job import Job
from msparse.kernels_cpu.storage import aligned_empty

_AHEAD, _RESULTS_AHEAD = 16, 64  # entries of the left operand, and of the product


def count_columns(job: Job, out: Array) -> None:
    job.run(_spgemm_count_short, *_arguments(job), out)


def fill(job: Job, left_values: Array, right_values: Array, product: CSRIndex, out: Array) -> None:
    """Write the sorted columns of these rows to `product`, and their values to `out`."""
    terms = _lists(job, out.dtype), _lists(job, out.dtype)
    result = product.indptr, product.indices, out
    job.run(_spgemm_fill_short, *_arguments(job), left_values, right_values, *terms, *result)


def _arguments(job: Job) -> tuple[Any, ...]:
    shift = (job.most_sorted + BLOCK).bit_length()
    keys = _lists(job, np.dtype(np.int32 if job.right.columns << shift < 1 << 31 else np.int64))
    return job.right.indptr, job.right.indices, job.products_before, job.most_sorted, shift, keys


def _lists(job: Job, dtype: Any) -> Array:
    """One for each thread. Each starts on a cache line."""
    return aligned_empty((job.threads, job.most_sorted + 3 * BLOCK & -BLOCK), dtype)


@inlined
def _right_row(right_indptr: Array, right_indices: Array, indices: Array, entry: int) -> Any:
    """The span of the row that an entry chooses. Those of later entries are prefetched."""
    last = len(indices) - 1
    prefetch(right_indptr, indices[min(entry + 2 * _AHEAD, last)])
    prefetch(right_indices, right_indptr[indices[min(entry + _AHEAD, last)]])
    return np.intp(right_indptr[indices[entry]]), np.intp(right_indptr[indices[entry] + 1])


@inlined
def _new_columns(keys: Array, offset: int, shift: int) -> int:
    """A bit for each key of a block that is the first of its column."""
    return blocks.mark_changes(keys, offset, max(offset - BLOCK, 0), shift) | (offset == 0)


@ParallelKernel
def _spgemm_count_short(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    right_indptr: Array,
    right_indices: Array,
    products_before: Array,
    most_terms: int,
    shift: int,
    key_lists: Array,
    counts: Array,
) -> None:
    keys = key_lists[worker]
    for row in range(start, stop):
        if products_before[row + 1] - products_before[row] > most_terms:
            continue
        listed = 0
        for entry in range(indptr[row], indptr[row + 1]):
            first, last = _right_row(right_indptr, right_indices, indices, entry)
            for k in range(first, last, BLOCK):
                blocks.copy_tagged(keys, listed + k - first, right_indices, (k, last), shift)
            listed += last - first
        blocks.sort(keys, listed)
        count = -(listed % BLOCK != 0)  # the padding counts as a column
        for offset in range(0, listed, BLOCK):
            count += count_bits(_new_columns(keys, offset, shift))
        counts[row] = count


@ParallelKernel
def _spgemm_fill_short(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    right_indptr: Array,
    right_indices: Array,
    products_before: Array,
    most_terms: int,
    shift: int,
    key_lists: Array,
    values: Array,
    right_values: Array,
    left_lists: Array,
    right_lists: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    keys, lefts, rights = key_lists[worker], left_lists[worker], right_lists[worker]
    for row in range(start, stop):
        if products_before[row + 1] - products_before[row] > most_terms:
            continue
        listed = 0
        for entry in range(indptr[row], indptr[row + 1]):
            first, last = _right_row(right_indptr, right_indices, indices, entry)
            prefetch(right_values, right_indptr[indices[min(entry + _AHEAD, len(indices) - 1)]])
            for k in range(first, last, BLOCK):
                at = listed + k - first
                prefetch(out_indices, out_indptr[row] + at + _RESULTS_AHEAD)
                prefetch(out_values, out_indptr[row] + at + _RESULTS_AHEAD)
                blocks.copy_tagged(keys, at, right_indices, (k, last), shift)
                blocks.repeat(lefts, at, values, entry)
                blocks.copy(rights, at, right_values, (k, last))
            listed += last - first
        blocks.sort(keys, listed)
        for slot in range(out_indptr[row], out_indptr[row + 1]):
            out_values[slot] = 0
        slot = out_indptr[row] - 1
        for offset in range(0, listed, BLOCK):
            is_new = _new_columns(keys, offset, shift)
            for k in range(offset, min(offset + BLOCK, listed)):
                slot, is_new = slot + (is_new & 1), is_new >> 1
                out_indices[slot], at = keys[k] >> shift, keys[k] & (1 << shift) - 1
                out_values[slot] = multiply_add(lefts[at], rights[at], out_values[slot])
