"""Sparse matrix times dense matrix."""

import functools

import numpy as np

from msparse._arrays import Array, Scale, Structure
from msparse.kernels_cpu import simd
from msparse.kernels_cpu.intrinsics import multiply_add, prefetch
from msparse.kernels_cpu.jit import ParallelKernel, worker_count
from msparse.kernels_cpu.row_dot import store_scaled
from msparse.kernels_cpu.storage import contiguous

_TILE_REGISTERS = 8  # enough independent multiply-adds to fill both pipelines
_CACHE_LINE = 64
_CACHED_BYTES = 384 << 10  # a dense operand this small stays in the second-level cache
_BYTES_IN_FLIGHT = 4096  # how much of the dense operand to have prefetched at any time
_SAMPLE_ENTRIES = 2048
_GENERIC_TILE = 256


def mm(matrix: Structure, values: Array, dense: Array, out: Array, scale: Scale) -> None:
    """`out = alpha * matrix @ dense + beta * out`, all in one dtype, for two columns or more."""
    dense = contiguous(dense)
    width = dense.shape[1]
    row_bytes = width * dense.itemsize
    work = (matrix.nnz + matrix.rows) * (1 + row_bytes // 32)
    launch = matrix.rows, matrix.indptr, work
    operands = matrix.indptr, matrix.indices, contiguous(values), dense, out, scale
    if dense.dtype.kind != "f":
        threads = worker_count(work)
        scratch = np.empty((threads, _GENERIC_TILE + _CACHE_LINE), dense.dtype)
        _multiply_generic(*launch, *operands, scratch, threads=threads)
        return

    lanes = min(simd.register_bytes() // dense.itemsize, 1 << width.bit_length() - 1)
    tiles = -(-width // (lanes * _TILE_REGISTERS))
    registers = -(-width // (lanes * tiles))
    ahead = None
    if dense.nbytes > _CACHED_BYTES and matrix.plan(_is_scattered):
        ahead = min(max(_BYTES_IN_FLIGHT // row_bytes, 8), 24)
    line = _CACHE_LINE // dense.itemsize
    _tiled_kernel(lanes, registers, line)(*launch, *operands, tiles, ahead)


def _is_scattered(matrix: Structure) -> bool:
    """Whether nearby entries seldom share a column, so that the dense rows miss the cache."""
    starts = np.linspace(0, max(matrix.nnz - _SAMPLE_ENTRIES, 0), 5, dtype=np.int64)[1:-1]
    samples = [matrix.indices[start : start + _SAMPLE_ENTRIES] for start in starts]
    return sum(len(np.unique(sample)) for sample in samples) > 0.2 * sum(map(len, samples))


@functools.cache
def _tiled_kernel(lanes: int, registers: int, line: int) -> ParallelKernel:
    """A kernel that keeps a tile of an output row in registers while it reads the sparse row."""

    def _multiply(
        worker: int,
        start: int,
        stop: int,
        indptr: Array,
        indices: Array,
        values: Array,
        dense: Array,
        out: Array,
        scale: Scale,
        tiles: int,
        ahead: int | None,
    ) -> None:
        width = dense.shape[1]
        narrow_width, wider_tiles = divmod(width, tiles)
        last_entry = len(indices) - 1
        for row in range(start, stop):
            column = 0
            for tile in range(tiles):
                tile_width = narrow_width + (tile < wider_tiles)
                totals = simd.zeros(dense, lanes, registers)
                for entry in range(indptr[row], indptr[row + 1]):
                    if ahead is not None:
                        upcoming = indices[min(entry + ahead, last_entry)] * width + column
                        for offset in range(0, lanes * registers, line):
                            prefetch(dense, upcoming + offset)
                    source = simd.load(totals, dense, indices[entry] * width + column, tile_width)
                    totals = simd.multiply_add(values[entry], source, totals)
                simd.store_scaled(out, row * width + column, tile_width, totals, scale)
                column += tile_width

    return ParallelKernel(_multiply)


@ParallelKernel
def _multiply_generic(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    dense: Array,
    out: Array,
    scale: Scale,
    scratch: Array,
) -> None:
    """For bools, integers and complex numbers: the tile lies in memory."""
    totals = scratch[worker]
    width = dense.shape[1]
    for row in range(start, stop):
        for column in range(0, width, _GENERIC_TILE):
            tile_width = min(_GENERIC_TILE, width - column)
            for k in range(tile_width):
                totals[k] = 0
            for entry in range(indptr[row], indptr[row + 1]):
                value, source = values[entry], dense[indices[entry]]
                for k in range(tile_width):
                    totals[k] = multiply_add(value, source[column + k], totals[k])
            for k in range(tile_width):
                store_scaled(out[row], column + k, totals[k], scale)
