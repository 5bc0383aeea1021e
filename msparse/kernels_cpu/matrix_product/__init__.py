"""Sparse matrix times dense matrix (SpMM)."""

import functools
from typing import Any

import numpy as np

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.matrix_product.column_blocks import Segments, column_blocks
from msparse.kernels_cpu.matrix_product.complex_rows import complex_mm
from msparse.kernels_cpu.row_dot import store_scaled
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous, should_stream
from msparse.kernels_cpu.tiles import Tile, lookahead, prefetch_tile, product_work, widest_tiling

_GENERIC_TILE = 256


@deferring(arithmetic.mm)
def mm(matrix: CSRIndex, values: Array, dense: Array, out: Array, scale: Scale) -> None:
    """`out = alpha * matrix @ dense + beta * out`, all in one dtype, for two columns or more."""
    dense, work = contiguous(dense), product_work(matrix, dense)
    launch = matrix.rows, matrix.indptr, work
    operands = matrix.indptr, matrix.indices, contiguous(values), dense, out, scale
    if dense.dtype.kind == "c" and scale is None:
        complex_mm(matrix, contiguous(values), dense, out)
        return
    if dense.dtype.kind != "f":
        threads = worker_count(work)
        scratch = np.empty((threads, _GENERIC_TILE + CACHE_LINE), dense.dtype)
        _mm_generic(*launch, *operands, scratch, threads=threads)
        return

    tile, edges = widest_tiling(dense)
    streams = should_stream(out) and out.strides[0] % simd.register_bytes() == 0
    if tile.chains > 1:
        _narrow_kernel(tile)(*launch, *operands, lookahead(matrix, dense), streams)
    # A later segment resumes from the totals in `out`, so those must not be scaled.
    elif scale is None and (segments := column_blocks(matrix, dense)):
        bands = len(segments.bounds) - 1
        _wide_kernel(tile)(bands, None, work, *segments, *operands, edges, None, False)
    else:
        whole_rows, ahead = (None,) * len(Segments._fields), lookahead(matrix, dense)
        _wide_kernel(tile)(*launch, *whole_rows, *operands, edges, ahead, streams)


@inlined
def _add_entry(totals: Any, entry: int, operands: Any, column: int, span: int, ahead: Any) -> Any:
    indices, values, dense, width = operands
    prefetch_tile(totals, dense, indices, entry, column, ahead)
    source = simd.load(totals, dense, indices[entry] * width + column, span)
    return simd.multiply_add(values[entry], source, totals)


@functools.cache
def _narrow_kernel(tile: Tile) -> ParallelKernel:
    """Keeps a whole output row in registers, several times over, to fill both pipelines."""
    lanes, registers = tile

    def _mm_narrow(
        worker: int,
        start: int,
        stop: int,
        indptr: Array,
        indices: Array,
        values: Array,
        dense: Array,
        out: Array,
        scale: Scale,
        ahead: int | None,
        streams: bool,
    ) -> None:
        width = lanes if registers == 1 else dense.shape[1]
        operands = indices, values, dense, width
        for row in range(start, stop):
            first = second = third = fourth = simd.zeros(dense, lanes, registers)
            entry, last = np.intp(indptr[row]), indptr[row + 1]
            while registers == 1 and entry + 3 < last:
                first = _add_entry(first, entry, operands, 0, width, ahead)
                second = _add_entry(second, entry + 1, operands, 0, width, ahead)
                third = _add_entry(third, entry + 2, operands, 0, width, ahead)
                fourth = _add_entry(fourth, entry + 3, operands, 0, width, ahead)
                entry += 4
            while entry + 1 < last:
                first = _add_entry(first, entry, operands, 0, width, ahead)
                second = _add_entry(second, entry + 1, operands, 0, width, ahead)
                entry += 2
            totals = simd.multiply_add(1, second, first)
            if registers == 1:
                totals = simd.multiply_add(1, simd.multiply_add(1, third, fourth), totals)
            if entry < last:
                totals = _add_entry(totals, entry, operands, 0, width, ahead)
            simd.store_scaled(out, row * width, width, totals, scale, streams)

    return ParallelKernel(_mm_narrow, tile)


@functools.cache
def _wide_kernel(tile: Tile) -> ParallelKernel:
    """Keeps a tile of an output row in registers. Its items are rows, or bands of `Segments`."""
    lanes, registers = tile

    def _mm_wide(
        worker: int,
        start: int,
        stop: int,
        bounds: Array | None,
        rows: Any,
        firsts: Any,
        lasts: Any,
        indptr: Array,
        indices: Array,
        values: Array,
        dense: Array,
        out: Array,
        scale: Scale,
        edges: Array,
        ahead: int | None,
        streams: bool,
    ) -> None:
        width = dense.shape[1]
        operands = indices, values, dense, width
        for visit in range(start, stop) if bounds is None else range(bounds[start], bounds[stop]):
            if bounds is None:
                row, first, last = visit, indptr[visit], indptr[visit + 1]
            else:
                row, first, last = rows[visit], firsts[visit], lasts[visit]
            for number in range(len(edges) - 1):
                column, span = edges[number], edges[number + 1] - edges[number]
                totals = simd.zeros(dense, lanes, registers)
                if first > indptr[row]:
                    totals = simd.load(totals, out, row * width + column, span)
                for entry in range(first, last):
                    totals = _add_entry(totals, entry, operands, column, span, ahead)
                simd.store_scaled(out, row * width + column, span, totals, scale, streams)

    return ParallelKernel(_mm_wide, tile)


@ParallelKernel
def _mm_generic(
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
    """For bools, integers and scaled complex numbers: the tile lies in memory."""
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
