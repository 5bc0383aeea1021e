"""Sparse matrix times sparse matrix: count each row, list its columns, then add up its values."""

import numpy as np

from msparse._arrays import Array, Structure
from msparse._memory import require_memory
from msparse.kernels_cpu.bitmap import SPILL, as_words, expand_word, sort_numbers
from msparse.kernels_cpu.intrinsics import count_bits, multiply_add
from msparse.kernels_cpu.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.storage import contiguous, empty

_PADDING = 64  # keeps the scratch rows of two threads off one cache line


def spgemm(
    left: Structure, left_values: Array, right: Structure, right_values: Array
) -> tuple[Structure, Array]:
    """The product, with sorted rows. Scratch space is one dense row for each thread."""
    entry_bytes = left_values.itemsize + right.indices.itemsize
    products_before, counts, work = _cost(left, right)
    # Counting a result that is far too large would itself take long.
    require_memory(int(counts.sum()) * entry_bytes, "even the least that this product can store")

    launch, threads = (left.rows, products_before, work), worker_count(work)
    word_count = right.columns // 64 + 1
    bitmaps = np.zeros((threads, word_count + _PADDING), np.int64)
    occupied = np.empty((threads, word_count + _PADDING), np.int64)
    union = left.indptr, left.indices, *right.plan(as_words), products_before, bitmaps, occupied
    _count_columns(*launch, *union, counts[1:], threads=threads)

    listed = np.empty((threads, int(counts.max()) + SPILL + _PADDING), right.indices.dtype)
    indptr = np.cumsum(counts, out=counts)
    nnz = int(indptr[-1])
    require_memory(nnz * entry_bytes, f"a product with {nnz:,} stored entries")
    product = Structure(indptr, np.empty(nnz, right.indices.dtype), right.columns)
    pattern = product.indptr, product.indices
    summaries = np.zeros((threads, word_count // 64 + _PADDING), np.int64)
    _list_columns(*launch, *union, summaries, listed, *pattern, threads=threads)
    return product, _values(launch, left, left_values, right, right_values, product)


def spgemm_values(
    left: Structure, left_values: Array, right: Structure, right_values: Array, product: Structure
) -> Array:
    """The values of a product whose structure `spgemm` has found before."""
    products_before, _, work = _cost(left, right)
    launch = left.rows, products_before, work
    return _values(launch, left, left_values, right, right_values, product)


def _cost(left: Structure, right: Structure) -> tuple[Array, Array, int]:
    """The multiplications before each row, a 0 and each row's fewest entries, and all the work."""
    products = np.zeros(left.rows + 1, np.int64)
    least_entries = np.zeros(left.rows + 1, np.int64)
    operands = left.indptr, left.indices, right.indptr
    _estimate(left.rows, left.indptr, left.nnz, *operands, products[1:], least_entries[1:])
    np.cumsum(products, out=products)
    return products, least_entries, 4 * int(products[-1]) + left.nnz + left.rows


def _values(
    launch: tuple[int, Array, int],
    left: Structure,
    left_values: Array,
    right: Structure,
    right_values: Array,
    product: Structure,
) -> Array:
    values, threads = empty((product.nnz,), left_values.dtype), worker_count(launch[-1])
    totals = np.zeros((threads, right.columns + _PADDING), values.dtype)
    left_arrays = left.indptr, left.indices, contiguous(left_values)
    right_arrays = right.indptr, right.indices, contiguous(right_values)
    out = product.indptr, product.indices, values
    _add_values(*launch, *left_arrays, *right_arrays, totals, *out, threads=threads)
    return values


@ParallelKernel
def _estimate(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    right_indptr: Array,
    products: Array,
    least_entries: Array,
) -> None:
    for row in range(start, stop):
        total = longest = 0
        for entry in range(indptr[row], indptr[row + 1]):
            length = right_indptr[indices[entry] + 1] - right_indptr[indices[entry]]
            total, longest = total + length, max(longest, length)
        products[row], least_entries[row] = total, longest


@inlined
def _unite_rows(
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
        for number in range(len(bitmap) - _PADDING):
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
def _is_crowded(products_before: Array, row: int, bitmap: Array) -> bool:
    return products_before[row + 1] - products_before[row] > 2 * len(bitmap)


@ParallelKernel
def _count_columns(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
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
        chosen = indices[indptr[row] : indptr[row + 1]]
        is_crowded = _is_crowded(products_before, row, bitmap)
        count = 0
        for k in range(_unite_rows(chosen, offsets, numbers, bits, is_crowded, bitmap, occupied)):
            count += count_bits(bitmap[occupied[k]])
            bitmap[occupied[k]] = 0
        counts[row] = count


@ParallelKernel
def _list_columns(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    offsets: Array,
    numbers: Array,
    bits: Array,
    products_before: Array,
    bitmaps: Array,
    occupied_lists: Array,
    summaries: Array,
    column_lists: Array,
    out_indptr: Array,
    out_indices: Array,
) -> None:
    bitmap, occupied, columns = bitmaps[worker], occupied_lists[worker], column_lists[worker]
    for row in range(start, stop):
        chosen = indices[indptr[row] : indptr[row + 1]]
        is_crowded = _is_crowded(products_before, row, bitmap)
        words = _unite_rows(chosen, offsets, numbers, bits, is_crowded, bitmap, occupied)
        if not is_crowded:
            sort_numbers(occupied, words, summaries[worker])
        # Listing spills into the next row's place, which is safe until that is another thread's.
        first = out_indptr[row]
        is_direct = out_indptr[row + 1] + SPILL <= out_indptr[stop]
        target, count = (out_indices, first) if is_direct else (columns, 0)
        for k in range(words):
            count = expand_word(occupied[k], bitmap[occupied[k]], target, count)
            bitmap[occupied[k]] = 0
        if not is_direct:
            for k in range(count):
                out_indices[first + k] = columns[k]


@ParallelKernel
def _add_values(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    dense_rows: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    totals = dense_rows[worker]
    for row in range(start, stop):
        for entry in range(indptr[row], indptr[row + 1]):
            inner, value = indices[entry], values[entry]
            for k in range(right_indptr[inner], right_indptr[inner + 1]):
                column = right_indices[k]
                totals[column] = multiply_add(value, right_values[k], totals[column])
        for k in range(out_indptr[row], out_indptr[row + 1]):
            column = out_indices[k]
            out_values[k] = totals[column]
            totals[column] = 0
