"""Long rows of a sparse product. Each takes a block, which marks its columns in a bitmap.

The bitmap lies in shared memory, and covers one window of columns at a time. It gives the columns
in order, and a column's place in the row is the number of bits before it: nothing is sorted, and no
product is searched for. Each warp then adds up its own chunk of the row, in shared memory too.
"""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse.kernels_cuda.compiler.intrinsics import atomic_add, atomic_or, shared
from msparse.kernels_cuda.compiler.launching import kernel_factory
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, device_function, kernel
from msparse.kernels_cuda.sparse_product.bins import Bin
from msparse.kernels_cuda.sparse_product.walking import walker
from msparse.kernels_cuda.warp import WHOLE_WARP, total_dtype

_WARPS = BLOCK // WARP
_BITS, _WORD_BYTES = 32, 4
_MOST_WORDS = 4096  # the bitmap and its ranks then take 16 KiB each
_LEAST_TOTALS_BYTES, _USUAL_BYTES = 16 << 10, 32 << 10


def count(bin: Bin, right: CSRIndex, arguments: tuple[Any, ...]) -> None:
    words, threads = _window_words(right), len(bin.rows) * BLOCK
    _counting_kernel().launch(threads, bin.rows, words, *arguments, shared=words * _WORD_BYTES)


def fill(bin: Bin, right: CSRIndex, dtype: DType, arguments: tuple[Any, ...]) -> None:
    words, threads = _window_words(right), len(bin.rows) * BLOCK
    bitmap_bytes = 2 * words * _WORD_BYTES
    nbytes = max(bitmap_bytes + _LEAST_TOTALS_BYTES, _USUAL_BYTES)
    longest_chunk = (nbytes - bitmap_bytes) // (_WARPS * dtype.itemsize)
    _filling_kernel(dtype).launch(
        threads, bin.rows, words, longest_chunk, *arguments, shared=nbytes
    )


def _window_words(right: CSRIndex) -> int:
    """The size of the bitmap. A multiple of four keeps what follows it aligned."""
    return min(-(-right.columns // (4 * _BITS)) * 4, _MOST_WORDS)


@device_function
def _extent(first: int, last: int, operands: Any) -> tuple[int, int]:
    """The product row's first column, and the one after its last. Each warp finds them anew."""
    indices, right_indptr, right_indices = operands
    low, high = 1 << 62, 0
    for entry in range(first + cuda.laneid, last, WARP):
        start, stop = right_indptr[indices[entry]], right_indptr[indices[entry] + 1]
        if start < stop:
            low, high = min(low, right_indices[start]), max(high, right_indices[stop - 1] + 1)
    for distance in (1, 2, 4, 8, 16):
        low = min(low, cuda.shfl_sync(WHOLE_WARP, low, cuda.laneid ^ distance))
        high = max(high, cuda.shfl_sync(WHOLE_WARP, high, cuda.laneid ^ distance))
    return low, high


@device_function
def _set_bit(column: int, product: int, state: Any) -> bool:
    bitmap, low = state
    word, bit = (column - low) >> 5, 1 << ((column - low) & 31)
    return atomic_or(bitmap, word, bit) & bit == 0


_walk_setting_bits = walker(_set_bit, int64)


@device_function
def _mark(bitmap: Array, first: int, last: int, operands: Any, low: int, high: int) -> int:
    """Mark the row's columns in this window, and return how many of them this thread found."""
    for word in range(cuda.threadIdx.x, (high - low + 31) >> 5, BLOCK):
        bitmap[word] = 0
    cuda.syncthreads()
    entries = first + cuda.threadIdx.x // WARP, last, _WARPS
    found = _walk_setting_bits(WARP, entries, operands, None, None, (low, high), (bitmap, low))
    cuda.syncthreads()
    return found


@device_function
def _rank(bitmap: Array, words: int, ranks: Array, warp_totals: Array) -> int:
    """Write the number of bits before each word to `ranks`, and return the number of all."""
    span = (words + BLOCK - 1) // BLOCK | 1  # odd, so that neighbours use different banks
    first, last = cuda.threadIdx.x * span, min((cuda.threadIdx.x + 1) * span, words)
    own = 0
    for word in range(first, last):
        own += cuda.popc(bitmap[word])
    through_own = own
    for distance in (1, 2, 4, 8, 16):
        earlier = cuda.shfl_sync(WHOLE_WARP, np.int32(through_own), (cuda.laneid - distance) & 31)
        through_own += earlier if cuda.laneid >= distance else 0
    if cuda.laneid == WARP - 1:
        warp_totals[cuda.threadIdx.x // WARP] = through_own
    cuda.syncthreads()
    rank, count = through_own - own, 0
    for warp in range(_WARPS):
        count += warp_totals[warp]
        rank += warp_totals[warp] if warp < cuda.threadIdx.x // WARP else 0
    for word in range(first, last):
        ranks[word] = rank
        rank += cuda.popc(bitmap[word])
    cuda.syncthreads()
    return count


@device_function
def _list(bitmap: Array, words: int, ranks: Array, low: int, columns: Array, first: int) -> None:
    for word in range(cuda.threadIdx.x, words, BLOCK):
        bits, position = np.int64(bitmap[word]), first + ranks[word]
        while bits:
            columns[position] = low + word * _BITS + cuda.popc(np.uint32(~bits & (bits - 1)))
            bits, position = bits & (bits - 1), position + 1
    cuda.syncthreads()


@kernel_factory
def _counting_kernel() -> Any:
    @kernel
    def count_heavy_rows(
        rows: Array,
        words: int,
        indptr: Array,
        indices: Array,
        right_indptr: Array,
        right_indices: Array,
        counts: Array,
    ) -> None:
        row, bitmap = rows[cuda.blockIdx.x], shared(np.uint32, 0)
        first, last = int(indptr[row]), int(indptr[row + 1])
        operands, found = (indices, right_indptr, right_indices), 0
        low, end = _extent(first, last, operands)
        while low < end:
            high = min(low + words * _BITS, end)
            found += _mark(bitmap, first, last, operands, low, high)
            low = high
        if found:
            atomic_add(counts, row, found)

    return count_heavy_rows


@kernel_factory
def _filling_kernel(dtype: DType) -> Any:
    Element, Total, element_bytes = dtype.type, total_dtype(dtype).type, dtype.itemsize

    @device_function
    def add(column: int, product: Any, state: Any) -> int:
        bitmap, ranks, low, totals, first_rank = state
        word, bits_below = (column - low) >> 5, (1 << ((column - low) & 31)) - 1
        slot = ranks[word] + cuda.popc(np.uint32(bitmap[word] & bits_below)) - first_rank
        totals[slot] = Element(Total(totals[slot]) + product)
        return 0

    walk = walker(add, total_dtype(dtype))

    @kernel
    def fill_heavy_rows(
        rows: Array,
        words: int,
        longest_chunk: int,
        indptr: Array,
        indices: Array,
        values: Array,
        right_indptr: Array,
        right_indices: Array,
        right_values: Array,
        out_indptr: Array,
        out_indices: Array,
        out_values: Array,
        has_columns: bool,
    ) -> None:
        row, warp = rows[cuda.blockIdx.x], cuda.threadIdx.x // WARP
        bitmap, ranks = shared(np.uint32, 0), shared(np.int32, words * _WORD_BYTES)
        totals_at = 2 * words * _WORD_BYTES
        totals = shared(Element, totals_at + warp * longest_chunk * element_bytes)
        first, last, done = int(indptr[row]), int(indptr[row + 1]), int(out_indptr[row])
        operands = indices, right_indptr, right_indices
        low, end = _extent(first, last, operands)
        while low < end:
            high = min(low + words * _BITS, end)
            used_words = (high - low + 31) >> 5
            _mark(bitmap, first, last, operands, low, high)
            count = _rank(bitmap, used_words, ranks, shared(np.int32, totals_at))
            if not has_columns:
                _list(bitmap, used_words, ranks, low, out_indices, done)

            chunk = min(max((count + _WARPS - 1) // _WARPS, WARP), longest_chunk)
            for first_rank in range(warp * chunk, count, _WARPS * chunk):
                start, length = done + first_rank, min(chunk, count - first_rank)
                for slot in range(cuda.laneid, length, WARP):
                    totals[slot] = Element(0)
                cuda.syncwarp(WHOLE_WARP)
                columns = int(out_indices[start]), out_indices[start + length - 1] + 1
                state = bitmap, ranks, low, totals, first_rank
                walk(WARP, (first, last, 1), operands, values, right_values, columns, state)
                for slot in range(cuda.laneid, length, WARP):
                    out_values[start + slot] = totals[slot]
            cuda.syncthreads()
            low, done = high, done + count

    return fill_heavy_rows
