"""Rows of a sparse product that have few terms: list the terms, sort them by column, and add.

A term's *key* is its column, tagged with its position in the list. So terms of one column stay in
their order, and nothing here is as long as a dense row.

Rows go through each step in *batches*. The processor cannot load a block that was just stored in
pieces until all earlier work has ended, so one row at a time would take twice as long.
"""

from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import blocks
from msparse.kernels_cpu.compiler.blocks import BLOCK
from msparse.kernels_cpu.compiler.intrinsics import count_bits, multiply_add, successor
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.row_dot import chosen_row
from msparse.kernels_cpu.sparse_product.job import Job, Left
from msparse.kernels_cpu.storage import aligned_empty

_BATCH = 512  # keys
_AHEAD = 16  # entries of the left operand


class _Lists(NamedTuple):
    """For each thread, the keys of a row's terms and, unless it only counts, their two factors."""

    keys: Array
    shift: int  # the bits of a key's tag
    lefts: Array
    rights: Array


class _Factors(NamedTuple):
    """One thread's lists of the two factors of each term."""

    lefts: Array
    rights: Array


def count_columns(job: Job, out: Array) -> None:
    """Write the number of entries in each of these rows to `out`."""
    right = csr(job.right, job.right.indices)  # the indices stand in for values, which go unread
    job.run(_spgemm_count_short, None, right, (*_keys(job), None, None), out)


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
    return aligned_empty((job.threads, _BATCH + job.most_sorted + 3 * BLOCK & -BLOCK), dtype)


@inlined
def _terms(left: Left, row: int) -> int:
    return left.products_before[row + 1] - left.products_before[row]


@inlined
def _room(left: Left, row: int) -> int:
    """A row's list takes whole blocks."""
    return _terms(left, row) + BLOCK - 1 & -BLOCK


@inlined
def _next_batch(left: Left, first: int, stop: int) -> tuple[int, int]:
    """The bounds of the next run of short rows that fits the lists."""
    while first < stop and _terms(left, first) > left.most_sorted:
        first += 1
    last, start = first, 0
    while last < stop and start <= _BATCH and _terms(left, last) <= left.most_sorted:
        last, start = last + 1, start + _room(left, last)
    return first, last


@inlined
def _list_and_sort(
    rows: range, left: Left, right: CSR, keys: Array, shift: int, factors: _Factors | None
) -> None:
    """Leave the sorted keys of a batch's rows one after another, and likewise their factors."""
    start = 0
    for row in rows:
        own, listed = keys[start:], 0
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            k, end = chosen_row(right, left.indices, entry, _AHEAD)
            at, listed = listed, listed + end - k
            while k < end:
                blocks.copy_tagged(own, at, right.indices, (k, end), shift)
                if factors is not None:
                    blocks.repeat(factors.lefts, start + at, left.values, entry)
                    blocks.copy(factors.rights, start + at, right.values, (k, end))
                at, k = at + BLOCK, k + BLOCK
        blocks.pad(own, listed)
        start += _room(left, row)
    start = 0
    for row in rows:
        blocks.sort_padded(keys[start:], _terms(left, row))
        start += _room(left, row)


@ParallelKernel
def _spgemm_count_short(
    rows: range, worker: int, left: Left, right: CSR, lists: _Lists, counts: Array
) -> None:
    """Count the distinct columns among the terms of each short row."""
    keys, shift = lists.keys[worker], lists.shift
    first, last = _next_batch(left, rows.start, rows.stop)
    while first < last:
        _list_and_sort(range(first, last), left, right, keys, shift, None)
        start = 0
        for row in range(first, last):
            count = -(_terms(left, row) % BLOCK != 0)  # the padding counts as a column
            for offset in range(0, _terms(left, row), BLOCK):
                changes = blocks.mark_changes(keys[start:], offset, max(offset - BLOCK, 0), shift)
                count += count_bits(changes | (offset == 0))
            counts[row], start = count, start + _room(left, row)
        first, last = _next_batch(left, last, rows.stop)


@ParallelKernel
def _spgemm_fill_short(
    rows: range, worker: int, left: Left, right: CSR, lists: _Lists, out: CSR
) -> None:
    """Sort the terms of each short row by column, and add up those of one column."""
    keys, shift = lists.keys[worker], lists.shift
    lefts, rights = lists.lefts[worker], lists.rights[worker]
    first, last = _next_batch(left, rows.start, rows.stop)
    while first < last:
        for slot in range(out.indptr[first], out.indptr[last]):
            out.values[slot] = 0
        _list_and_sort(range(first, last), left, right, keys, shift, _Factors(lefts, rights))
        start = 0
        for row in range(first, last):
            slot, previous, k, end = intp(out.indptr[row]) - 1, -1, start, start + _terms(left, row)
            while k < end:
                column, at = keys[k] >> shift, start + (keys[k] & (1 << shift) - 1)
                slot, previous, k = slot + (column != previous), column, successor(k)
                out.indices[slot] = column
                out.values[slot] = multiply_add(lefts[at], rights[at], out.values[slot])
            start += _room(left, row)
        first, last = _next_batch(left, last, rows.stop)
