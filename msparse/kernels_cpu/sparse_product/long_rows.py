"""The pattern of a sparse product, each row as a union of words, which comes out sorted."""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import blocks
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, count_bits
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import Sparsity, sparsity
from msparse.kernels_cpu.sparse_product.bitmap import SPILL, Words, as_words, expand_word
from msparse.kernels_cpu.sparse_product.job import Job, Left
from msparse.kernels_cpu.sparse_product.values import add_values


class Union(NamedTuple):
    """The right factor's words, and for each thread a bitmap and a list of its occupied words."""

    words: Words
    bitmaps: Array
    occupied: Array


def count_columns(job: Job, out: Array) -> None:
    """Write the number of entries in each of these rows to `out`."""
    job.run(_spgemm_count_long, None, union_of(job), job.repeats, out)


def fill(job: Job, left_values: Array, right_values: Array, product: CSRIndex, out: Array) -> None:
    """Write the sorted columns of these rows to `product`, and their values to `out`.

    The columns of other rows may be overwritten.
    """
    longest = int(np.diff(product.indptr).max(initial=0))
    lists = job.scratch(longest + SPILL, product.indices.dtype)
    summaries = job.scratch(job.right.columns // 4096 + 1, np.int64)
    job.run(
        _spgemm_list_long, None, union_of(job), job.repeats, (lists, summaries), sparsity(product)
    )
    add_values(job, left_values, right_values, product, out)


def union_of(job: Job) -> tuple[object, ...]:
    """The argument for a parameter of type `Union`."""
    words = job.right.columns // 64 + 1
    bitmaps, occupied = job.scratch(words, np.int64), job.scratch(words, job.right.indices.dtype)
    return job.right.plan(as_words), bitmaps, occupied


@inlined
def unite_rows(
    chosen: Array, words: Words, is_crowded: bool, bitmap: Array, occupied: Array
) -> int:
    """Set the bits of the chosen rows, list the occupied words, and return how many there are.

    For a crowded row it is cheaper to scan the whole bitmap, and that lists the words in order.
    """
    (offsets, numbers, bits), count = words, 0
    if is_crowded:
        for inner in chosen:
            for k in range(offsets[inner], offsets[inner + 1]):
                bitmap[numbers[k]] |= bits[k]
        for number in range(len(bitmap) - CACHE_LINE):
            occupied[count] = number
            count += bitmap[number] != 0
    else:
        for inner in chosen:
            for k in range(offsets[inner], offsets[inner + 1]):
                number = numbers[k]
                word = bitmap[number]
                bitmap[number] = word | bits[k]
                occupied[count] = number
                count += word == 0
    return count


@inlined
def has_many_products(products_before: Array, row: int, bitmap: Array) -> bool:
    """Whether a row is crowded."""
    return products_before[row + 1] - products_before[row] > 2 * len(bitmap)


@ParallelKernel
def _spgemm_count_long(
    rows: range, worker: int, left: Left, union: Union, repeats: Array, counts: Array
) -> None:
    """Count the columns of each long row of the product."""
    indptr, indices, _, products_before, most_sorted = left
    bitmap, occupied = union.bitmaps[worker], union.occupied[worker]
    for row in rows:
        if products_before[row + 1] - products_before[row] <= most_sorted:
            continue
        if repeats[row] and row > rows.start:
            counts[row] = counts[row - 1]
            continue
        chosen = indices[indptr[row] : indptr[row + 1]]
        is_crowded = has_many_products(products_before, row, bitmap)
        count = 0
        for k in range(unite_rows(chosen, union.words, is_crowded, bitmap, occupied)):
            count += count_bits(bitmap[occupied[k]])
            bitmap[occupied[k]] = 0
        counts[row] = count


class _Scratch(NamedTuple):
    """Each array has a row for each thread."""

    lists: Array  # of a row's columns
    summaries: Array  # bitmaps with a bit for each word


@inlined
def _sort_words(numbers: Array, count: int, summary: Array) -> None:
    """Sort distinct `numbers`. Many are quicker to mark in the empty `summary` and list again."""
    size = len(summary) - CACHE_LINE
    if count <= 2 * blocks.BLOCK + 2 * size:
        blocks.sort(numbers, count)
        return
    for k in range(count):
        summary[numbers[k] >> 6] |= 1 << (numbers[k] & 63)
    listed = 0
    for k in range(size):
        listed, summary[k] = expand_word(k, summary[k], numbers, listed), 0


@ParallelKernel
def _spgemm_list_long(
    rows: range,
    worker: int,
    left: Left,
    union: Union,
    repeats: Array,
    scratch: _Scratch,
    out: Sparsity,
) -> None:
    """List the columns of each long row of the product, in order."""
    indptr, indices, _, products_before, most_sorted = left
    bitmap, occupied, columns = union.bitmaps[worker], union.occupied[worker], scratch.lists[worker]
    for row in rows:
        if products_before[row + 1] - products_before[row] <= most_sorted:
            continue
        first = out.indptr[row]
        if repeats[row] and row > rows.start:
            earlier, own = out.indices[out.indptr[row - 1] : first], out.indices[first:]
            for k in range(len(earlier)):
                own[k] = earlier[k]
            continue
        chosen = indices[indptr[row] : indptr[row + 1]]
        is_crowded = has_many_products(products_before, row, bitmap)
        words = unite_rows(chosen, union.words, is_crowded, bitmap, occupied)
        if not is_crowded:
            _sort_words(occupied, words, scratch.summaries[worker])
        # Listing spills into the next row's place, which is safe until that is another thread's.
        is_direct = out.indptr[row + 1] <= out.indptr[rows.stop] - SPILL
        target, count = (out.indices, first) if is_direct else (columns, 0)
        for k in range(words):
            count = expand_word(occupied[k], bitmap[occupied[k]], target, count)
            bitmap[occupied[k]] = 0
        if not is_direct:
            for k in range(count):
                out.indices[first + k] = columns[k]
