"""Rows of a sparse product that have few terms: list the terms, sort them by column, and add.

A term's *key* is its column, tagged with its position in the list. So terms of one column stay in
their order, and nothing here is as long as a dense row.
"""

from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import blocks
from msparse.kernels_cpu.compiler.blocks import BLOCK
from msparse.kernels_cpu.compiler.intrinsics import count_bits, multiply_add, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import CSR, Sparsity, csr, sparsity
from msparse.kernels_cpu.sparse_product.job import Job, Left
from msparse.kernels_cpu.storage import aligned_empty

_AHEAD, _RESULTS_AHEAD = 16, 64  # entries of the left operand, and of the product


class _Lists(NamedTuple):
    """For each thread, the keys of a row's terms and, unless it only counts, their two factors."""

    keys: Array
    shift: int  # the bits of a key's tag
    lefts: Array
    rights: Array


def count_columns(job: Job, out: Array) -> None:
    """Write the number of entries in each of these rows to `out`."""
    job.run(_spgemm_count_short, None, sparsity(job.right), (*_keys(job), None, None), out)


def fill(job: Job, left_values: Array, right_values: Array, product: CSRIndex, out: Array) -> None:
    """Write the sorted columns of these rows to `product`, and their values to `out`."""
    lists = *_keys(job), _lists(job, out.dtype), _lists(job, out.dtype)
    job.run(_spgemm_fill_short, left_values, csr(job.right, right_values), lists, csr(product, out))


def _keys(job: Job) -> tuple[Array, int]:
    """The lists of keys, and the bits of their tags."""
    shift = (job.most_sorted + BLOCK).bit_length()
    dtype = np.dtype(np.int32 if job.right.columns << shift < 1 << 31 else np.int64)
    return _lists(job, dtype), shift


def _lists(job: Job, dtype: DType) -> Array:
    """A list for each thread, which starts on a cache line."""
    return aligned_empty((job.threads, job.most_sorted + 3 * BLOCK & -BLOCK), dtype)


@inlined
def _right_row(
    right_indptr: Array, right_indices: Array, indices: Array, entry: int
) -> tuple[int, int]:
    """The span of the row that an entry chooses. Those of later entries are prefetched."""
    last = len(indices) - 1
    prefetch(right_indptr, indices[min(entry + 2 * _AHEAD, last)])
    prefetch(right_indices, right_indptr[indices[min(entry + _AHEAD, last)]])
    return intp(right_indptr[indices[entry]]), intp(right_indptr[indices[entry] + 1])


@inlined
def _new_columns(keys: Array, offset: int, shift: int) -> int:
    """A bit for each key of a block that is the first of its column."""
    return blocks.mark_changes(keys, offset, max(offset - BLOCK, 0), shift) | (offset == 0)


@ParallelKernel
def _spgemm_count_short(
    rows: range, worker: int, left: Left, right: Sparsity, lists: _Lists, counts: Array
) -> None:
    """Count the distinct columns among the terms of each short row."""
    indptr, indices, _, products_before, most_sorted = left
    right_indptr, right_indices = right
    keys, shift = lists.keys[worker], lists.shift
    for row in rows:
        if products_before[row + 1] - products_before[row] > most_sorted:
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
    rows: range, worker: int, left: Left, right: CSR, lists: _Lists, out: CSR
) -> None:
    """Sort the terms of each short row by column, and add up those of one column."""
    indptr, indices, values, products_before, most_sorted = left
    (right_indptr, right_indices, right_values), shift = right, lists.shift
    keys, lefts, rights = lists.keys[worker], lists.lefts[worker], lists.rights[worker]
    for row in rows:
        if products_before[row + 1] - products_before[row] > most_sorted:
            continue
        listed = 0
        for entry in range(indptr[row], indptr[row + 1]):
            first, last = _right_row(right_indptr, right_indices, indices, entry)
            prefetch(right_values, right_indptr[indices[min(entry + _AHEAD, len(indices) - 1)]])
            for k in range(first, last, BLOCK):
                at = listed + k - first
                prefetch(out.indices, out.indptr[row] + at + _RESULTS_AHEAD)
                prefetch(out.values, out.indptr[row] + at + _RESULTS_AHEAD)
                blocks.copy_tagged(keys, at, right_indices, (k, last), shift)
                blocks.repeat(lefts, at, values, entry)
                blocks.copy(rights, at, right_values, (k, last))
            listed += last - first
        blocks.sort(keys, listed)
        for slot in range(out.indptr[row], out.indptr[row + 1]):
            out.values[slot] = 0
        slot = out.indptr[row] - 1
        for offset in range(0, listed, BLOCK):
            is_new = _new_columns(keys, offset, shift)
            for k in range(offset, min(offset + BLOCK, listed)):
                slot, is_new = slot + (is_new & 1), is_new >> 1
                out.indices[slot], at = keys[k] >> shift, keys[k] & (1 << shift) - 1
                out.values[slot] = multiply_add(lefts[at], rights[at], out.values[slot])
