"""The pattern of a sparse product, each row as a union of words, which comes out sorted."""

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import blocks
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, count_bits
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.sparse_product.bitmap import SPILL, as_words, expand_word
from msparse.kernels_cpu.sparse_product.job import Job, longest_row
from msparse.kernels_cpu.sparse_product.values import add_values


def count_columns(job: Job, out: Array) -> None:
    job.run(_spgemm_count_long, job.most_sorted, *union_arguments(job), out)


def fill(job: Job, left_values: Array, right_values: Array, product: CSRIndex, out: Array) -> None:
    """Write the sorted columns of these rows to `product`, and their values to `out`.

    The columns of other rows may be overwritten.
    """
    listed = job.scratch(longest_row(product) + SPILL, product.indices.dtype)
    pattern = product.indptr, product.indices
    job.run(_spgemm_list_long, job.most_sorted, *union_arguments(job), listed, *pattern)
    add_values(job, left_values, right_values, product, out)


def union_arguments(job: Job) -> tuple[Array, ...]:
    words = job.right.columns // 64 + 1
    bitmaps, occupied = job.scratch(words, np.int64), job.scratch(words, job.right.indices.dtype)
    return *job.right.plan(as_words), job.products_before, bitmaps, occupied


@inlined
def unite_rows(
    chosen: Array,
    offsets: Array,
    numbers: Array,
    bits: Array,
    is_crowded: bool,
    bitmap: Array,
    occupied: Array,
) -> int:
    """Set the bits of the chosen rows, list the occupied words, and return how many there are.

    For a crowded row it is cheaper to scan the whole bitmap, and that lists the words in order.
    """
    count = 0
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
    return products_before[row + 1] - products_before[row] > 2 * len(bitmap)


@ParallelKernel
def _spgemm_count_long(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    most_sorted: int,
    offsets: Array,
    numbers: Array,
    bits: Array,
    products_before: Array,
    bitmaps: Array,
    occupied_lists: Array,
    counts: Array,
) -> None:
    bitmap, occupied = bitmaps[worker], occupied_lists[worker]
    for row in range(start, stop):
        if products_before[row + 1] - products_before[row] <= most_sorted:
            continue
        chosen = indices[indptr[row] : indptr[row + 1]]
        is_crowded = has_many_products(products_before, row, bitmap)
        count = 0
        for k in range(unite_rows(chosen, offsets, numbers, bits, is_crowded, bitmap, occupied)):
            count += count_bits(bitmap[occupied[k]])
            bitmap[occupied[k]] = 0
        counts[row] = count


@ParallelKernel
def _spgemm_list_long(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    most_sorted: int,
    offsets: Array,
    numbers: Array,
    bits: Array,
    products_before: Array,
    bitmaps: Array,
    occupied_lists: Array,
    column_lists: Array,
    out_indptr: Array,
    out_indices: Array,
) -> None:
    bitmap, occupied, columns = bitmaps[worker], occupied_lists[worker], column_lists[worker]
    for row in range(start, stop):
        if products_before[row + 1] - products_before[row] <= most_sorted:
            continue
        chosen = indices[indptr[row] : indptr[row + 1]]
        is_crowded = has_many_products(products_before, row, bitmap)
        words = unite_rows(chosen, offsets, numbers, bits, is_crowded, bitmap, occupied)
        if not is_crowded:
            blocks.sort(occupied, words)
        # Listing spills into the next row's place, which is safe until that is another thread's.
        first = out_indptr[row]
        is_direct = out_indptr[row + 1] <= out_indptr[stop] - SPILL
        target, count = (out_indices, first) if is_direct else (columns, 0)
        for k in range(words):
            count = expand_word(occupied[k], bitmap[occupied[k]], target, count)
            bitmap[occupied[k]] = 0
        if not is_direct:
            for k in range(count):
                out_indices[first + k] = columns[k]
