"""Long rows of a sparse product. Each takes a block, which marks its columns in a bitmap.

The bitmap lies in shared memory, and covers one window of columns at a time. It gives the columns
in order, and a column's place in the row is the number of bits before it: nothing is sorted, and no
product is searched for. Each warp then adds up its own chunk of the row, in shared memory too.
"""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType
from msparse.kernels_cuda.compiler.intrinsics import atomic_add, atomic_or, shared
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.matrices import Matrix
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, device_function
from msparse.kernels_cuda.sparse_product.bins import Bin
from msparse.kernels_cuda.sparse_product.walking import Columns, Entries, walker
from msparse.kernels_cuda.warp import WHOLE_WARP, Scalar, lowest_bit, total_dtype

_WARPS = BLOCK // WARP
_BITS, _WORD_BYTES = 32, 4
_MOST_WORDS = 4096  # the bitmap and its ranks then take 16 KiB each
_LEAST_TOTALS_BYTES, _USUAL_BYTES = 16 << 10, 32 << 10


class _Blocks(NamedTuple):
    """A block for each of `rows`, and the sizes of what it keeps in shared memory."""

    rows: Array
    words: int  # in its bitmap
    longest_chunk: int  # the most sums that one of its warps holds


class _Bitmap(NamedTuple):
    """Bit `k` of `words` stands for column `window.low + k`."""

    words: Array
    window: Columns


class _Chunk(NamedTuple):
    """A warp's sums, for the marked columns from the one of rank `first_rank` on."""

    bitmap: _Bitmap
    ranks: Array  # the number of bits before each word
    first_rank: int
    totals: Array


def count(bin: Bin, left: Matrix, right: Matrix, counts: Array) -> None:
    blocks = _Blocks(bin.rows, _window_words(right), 0)
    nbytes = blocks.words * _WORD_BYTES
    _count_heavy_rows.launch(len(bin.rows) * BLOCK, blocks, left, right, counts, shared=nbytes)


def fill(bin: Bin, left: Matrix, right: Matrix, out: Matrix, has_columns: bool) -> None:
    words, dtype = _window_words(right), out.values.dtype
    bitmap_bytes = 2 * words * _WORD_BYTES
    nbytes = max(bitmap_bytes + _LEAST_TOTALS_BYTES, _USUAL_BYTES)
    blocks = _Blocks(bin.rows, words, (nbytes - bitmap_bytes) // (_WARPS * dtype.itemsize))
    _filling_kernel(dtype).launch(
        len(bin.rows) * BLOCK, blocks, left, right, out, has_columns, shared=nbytes
    )


def _window_words(right: Matrix) -> int:
    """The size of the bitmap. A multiple of four keeps what follows it aligned."""
    return min(-(-right.columns // (4 * _BITS)) * 4, _MOST_WORDS)


@device_function
def _used_words(bitmap: _Bitmap) -> int:
    return (bitmap.window.high - bitmap.window.low + 31) >> 5


@device_function
def _extent(left: Matrix, first: int, last: int, right: Matrix) -> tuple[int, int]:
    """The product row's first column, and the one after its last. Each warp finds them anew."""
    low, high = 1 << 62, 0
    for entry in range(first + cuda.laneid, last, WARP):
        start, stop = right.indptr[left.indices[entry]], right.indptr[left.indices[entry] + 1]
        if start < stop:
            low, high = min(low, right.indices[start]), max(high, right.indices[stop - 1] + 1)
    for distance in (1, 2, 4, 8, 16):
        low = min(low, cuda.shfl_sync(WHOLE_WARP, low, cuda.laneid ^ distance))
        high = max(high, cuda.shfl_sync(WHOLE_WARP, high, cuda.laneid ^ distance))
    return low, high


@device_function
def _set_bit(column: int, product: int, bitmap: _Bitmap) -> bool:
    """Mark a column, and return whether it is new."""
    place = column - bitmap.window.low
    bit = 1 << (place & 31)
    return atomic_or(bitmap.words, place >> 5, bit) & bit == 0


_set_bits = walker(_set_bit, None)


@device_function
def _mark(bitmap: _Bitmap, left: Matrix, first: int, last: int, right: Matrix) -> int:
    """Mark the row's columns in the window, and return how many of them this thread found."""
    for word in range(cuda.threadIdx.x, _used_words(bitmap), BLOCK):
        bitmap.words[word] = 0
    cuda.syncthreads()
    entries = Entries(first + cuda.threadIdx.x // WARP, last, _WARPS)
    found = _set_bits(WARP, left, entries, right, bitmap.window, bitmap)
    cuda.syncthreads()
    return found


@device_function
def _rank(bitmap: _Bitmap, ranks: Array, warp_totals: Array) -> int:
    """Write the number of bits before each word to `ranks`, and return the number of all."""
    words = _used_words(bitmap)
    span = (words + BLOCK - 1) // BLOCK | 1  # odd, so that neighbours use different banks
    first, last = cuda.threadIdx.x * span, min((cuda.threadIdx.x + 1) * span, words)
    own = 0
    for word in range(first, last):
        own += cuda.popc(bitmap.words[word])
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
        rank += cuda.popc(bitmap.words[word])
    cuda.syncthreads()
    return count


@device_function
def _list(bitmap: _Bitmap, ranks: Array, columns: Array, first: int) -> None:
    """Write the marked columns, in order, to `columns[first:]`."""
    for word in range(cuda.threadIdx.x, _used_words(bitmap), BLOCK):
        bits, position = np.int64(bitmap.words[word]), first + ranks[word]
        while bits:
            columns[position] = bitmap.window.low + word * _BITS + lowest_bit(bits)
            bits, position = bits & (bits - 1), position + 1
    cuda.syncthreads()


@Kernel
def _count_heavy_rows(blocks: _Blocks, left: Matrix, right: Matrix, counts: Array) -> None:
    """Add the number of distinct columns in each block's row of `left @ right` to `counts`."""
    row, found = blocks.rows[cuda.blockIdx.x], 0
    first, last = int(left.indptr[row]), int(left.indptr[row + 1])
    low, end = _extent(left, first, last, right)
    while low < end:
        high = min(low + blocks.words * _BITS, end)
        found += _mark(_Bitmap(shared(np.uint32, 0), Columns(low, high)), left, first, last, right)
        low = high
    if found:
        atomic_add(counts, row, found)


@kernel_factory
def _filling_kernel(dtype: DType) -> Kernel:
    Element, Total, element_bytes = dtype.type, total_dtype(dtype).type, dtype.itemsize

    @device_function
    def add(column: int, product: Scalar, chunk: _Chunk) -> int:
        place = column - chunk.bitmap.window.low
        bits_below = chunk.bitmap.words[place >> 5] & ((1 << (place & 31)) - 1)
        slot = chunk.ranks[place >> 5] + cuda.popc(np.uint32(bits_below)) - chunk.first_rank
        chunk.totals[slot] = Element(Total(chunk.totals[slot]) + product)
        return 0

    add_products = walker(add, total_dtype(dtype))

    @Kernel
    def fill_heavy_rows(
        blocks: _Blocks, left: Matrix, right: Matrix, out: Matrix, has_columns: bool
    ) -> None:
        """Write each block's row of `left @ right` to `out`, which may have its columns already."""
        row, warp = blocks.rows[cuda.blockIdx.x], cuda.threadIdx.x // WARP
        ranks_at, totals_at = blocks.words * _WORD_BYTES, 2 * blocks.words * _WORD_BYTES
        ranks = shared(np.int32, ranks_at)
        totals = shared(Element, totals_at + warp * blocks.longest_chunk * element_bytes)
        first, last, done = int(left.indptr[row]), int(left.indptr[row + 1]), int(out.indptr[row])
        low, end = _extent(left, first, last, right)
        while low < end:
            high = min(low + blocks.words * _BITS, end)
            bitmap = _Bitmap(shared(np.uint32, 0), Columns(low, high))
            _mark(bitmap, left, first, last, right)
            count = _rank(bitmap, ranks, shared(np.int32, totals_at))
            if not has_columns:
                _list(bitmap, ranks, out.indices, done)

            size = min(max((count + _WARPS - 1) // _WARPS, WARP), blocks.longest_chunk)
            for first_rank in range(warp * size, count, _WARPS * size):
                start, length = done + first_rank, min(size, count - first_rank)
                for slot in range(cuda.laneid, length, WARP):
                    totals[slot] = Element(0)
                cuda.syncwarp(WHOLE_WARP)
                columns = Columns(int(out.indices[start]), out.indices[start + length - 1] + 1)
                chunk = _Chunk(bitmap, ranks, first_rank, totals)
                add_products(WARP, left, Entries(first, last, 1), right, columns, chunk)
                for slot in range(cuda.laneid, length, WARP):
                    out.values[start + slot] = totals[slot]
            cuda.syncthreads()
            low, done = high, done + count

    return fill_heavy_rows
