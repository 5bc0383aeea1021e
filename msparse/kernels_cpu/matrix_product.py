"""Sparse matrix times dense matrix."""

import functools
from typing import Any

import numpy as np

from msparse._arrays import Array, Scale, Structure
from msparse.kernels_cpu import simd
from msparse.kernels_cpu.intrinsics import multiply_add, prefetch
from msparse.kernels_cpu.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.row_dot import store_scaled
from msparse.kernels_cpu.storage import CACHE_LINE, contiguous

_TILE_REGISTERS = 8  # enough independent multiply-adds to fill both pipelines
_CACHED_BYTES = 384 << 10  # a dense operand this small stays in the second-level cache
_CACHED_NARROW_BYTES = 6 << 20  # with one cache line a row, the processor hides more by itself
_BYTES_IN_FLIGHT = 4096  # how much of the dense operand to have prefetched at any time
_SAMPLE_ENTRIES = 2048
_SCATTERED_SHARE = 0.05
_GENERIC_TILE = 256


def mm(matrix: Structure, values: Array, dense: Array, out: Array, scale: Scale) -> None:
    """`out = alpha * matrix @ dense + beta * out`, all in one dtype, for two columns or more."""
    dense, width = contiguous(dense), dense.shape[1]
    work = (matrix.nnz + matrix.rows) * (1 + width * dense.itemsize // 32)
    launch = matrix.rows, matrix.indptr, work
    operands = matrix.indptr, matrix.indices, contiguous(values), dense, out, scale
    if dense.dtype.kind != "f":
        threads = worker_count(work)
        scratch = np.empty((threads, _GENERIC_TILE + CACHE_LINE), dense.dtype)
        _multiply_generic(*launch, *operands, scratch, threads=threads)
        return

    lanes = min(simd.register_bytes() // dense.itemsize, 1 << width.bit_length() - 1)
    tiles = -(-width // (lanes * _TILE_REGISTERS))
    kernel = _tiled_kernel(lanes, -(-width // (lanes * tiles)), CACHE_LINE // dense.itemsize)
    kernel(*launch, *operands, tiles, lookahead(matrix, dense))


def lookahead(matrix: Structure, dense: Array) -> int | None:
    """How many entries ahead to prefetch their dense rows, if at all."""
    row_bytes = dense.shape[1] * dense.itemsize
    cached = _CACHED_BYTES if row_bytes > CACHE_LINE else _CACHED_NARROW_BYTES
    if dense.nbytes > cached and matrix.plan(_is_scattered):
        return min(max(_BYTES_IN_FLIGHT // row_bytes, 8), 24)
    return None


def _is_scattered(matrix: Structure) -> bool:
    """Whether nearby entries use columns that neither the cache nor its prefetcher will have."""
    starts = np.linspace(0, max(matrix.nnz - _SAMPLE_ENTRIES, 0), 5, dtype=np.int64)[1:-1]
    samples = [matrix.indices[start : start + _SAMPLE_ENTRIES] for start in starts]
    jumps = sum(int((np.diff(np.sort(sample)) > 1).sum()) for sample in samples)
    return jumps > _SCATTERED_SHARE * sum(map(len, samples))


@functools.cache
def _tiled_kernel(lanes: int, registers: int, line: int) -> ParallelKernel:
    """A kernel that keeps a tile of an output row in registers while it reads the sparse row."""

    def add_entry(
        totals: Any, entry: int, sparse: Any, dense: Array, column: int, span: int, ahead: Any
    ) -> Any:
        indices, values = sparse
        width = dense.shape[1]
        if ahead is not None:
            upcoming = indices[min(entry + ahead, len(indices) - 1)] * width + column
            for offset in range(0, lanes * registers, line):
                prefetch(dense, upcoming + offset)
        source = simd.load(totals, dense, indices[entry] * width + column, span)
        return simd.multiply_add(values[entry], source, totals)

    add_entry = inlined(add_entry, (lanes, registers, line))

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
        narrow_width, wider_tiles = divmod(dense.shape[1], tiles)
        sparse = indices, values
        for row in range(start, stop):
            column = 0
            for tile in range(tiles):
                span = narrow_width + (tile < wider_tiles)
                totals = others = simd.zeros(dense, lanes, registers)
                entry, last = indptr[row], indptr[row + 1]
                if registers <= _TILE_REGISTERS // 2:  # a second set of totals fills the pipelines
                    while entry + 1 < last:
                        totals = add_entry(totals, entry, sparse, dense, column, span, ahead)
                        others = add_entry(others, entry + 1, sparse, dense, column, span, ahead)
                        entry += 2
                    totals = simd.multiply_add(1, others, totals)
                    if entry < last:
                        totals = add_entry(totals, entry, sparse, dense, column, span, ahead)
                else:
                    for k in range(entry, last):
                        totals = add_entry(totals, k, sparse, dense, column, span, ahead)
                simd.store_scaled(out, row * out.shape[1] + column, span, totals, scale)
                column += span

    return ParallelKernel(_multiply, (lanes, registers, line))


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
