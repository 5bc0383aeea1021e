"""Sparse matrix times dense matrix (SpMM), with a tile of the output row in registers.

These do not pay on AMD's Zen 3 or Zen 5: packing the dense operand, visiting rows by length,
sharing loads among equal rows, and taking several rows through one tile at a time.
"""

import functools
from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.compiler.simd import Vector
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.matrix_product.column_blocks import Segments, column_blocks
from msparse.kernels_cpu.matrix_product.complex_rows import complex_mm
from msparse.kernels_cpu.row_dot import store_scaled
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous, should_stream
from msparse.kernels_cpu.tiles import (
    Tile,
    Tiled,
    lookahead,
    prefetch_tile,
    product_work,
    widest_tiling,
)

_GENERIC_TILE = 256


@deferring(arithmetic.mm)
def mm(matrix: CSRIndex, values: Array, dense: Array, out: Array, scale: Scale) -> None:
    """`out = alpha * matrix @ dense + beta * out`, all in one dtype, for two columns or more."""
    dense, work = contiguous(dense), product_work(matrix, dense)
    if dense.dtype.kind == "c" and scale is None:
        complex_mm(matrix, values, dense, out)
        return
    launch, stored = (matrix.rows, matrix.indptr, work), csr(matrix, values)
    if dense.dtype.kind != "f":
        threads = worker_count(work)
        scratch = np.empty((threads, _GENERIC_TILE + CACHE_LINE), dense.dtype)
        _mm_generic(*launch, stored, dense, out, scale, scratch, threads=threads)
        return

    tile, edges = widest_tiling(dense)
    output = out, scale, should_stream(out) and out.strides[0] % simd.register_bytes() == 0
    if tile.chains > 1:
        _narrow_kernel(tile)(*launch, stored, dense, lookahead(matrix, dense), output)
    # A later segment resumes from the totals in `out`, so those must not be scaled.
    elif scale is None and (segments := column_blocks(matrix, dense)):
        bands, tiled = len(segments.bounds) - 1, (dense, edges, None)
        _wide_kernel(tile)(bands, None, work, segments, stored, tiled, (out, None, False))
    else:
        _wide_kernel(tile)(*launch, None, stored, (dense, edges, lookahead(matrix, dense)), output)


class _Output(NamedTuple):
    array: Array
    scale: Scale
    streams: bool  # whether it is written past the cache


class _Terms(NamedTuple):
    """Entry `k` gives `values[k] * dense[indices[k]]`."""

    indices: Array
    values: Array
    dense: Array
    width: int  # of `dense`, so that a kernel can make it a constant


@inlined
def _add_entry(
    totals: Vector, entry: int, terms: _Terms, column: int, span: int, ahead: int | None
) -> Vector:
    """Add `span` columns of an entry's term to `totals`."""
    indices, values, dense, width = terms
    prefetch_tile(totals, dense, indices, entry, column, ahead)
    source = simd.load(totals, dense, indices[entry] * width + column, span)
    return simd.multiply_add(values[entry], source, totals)


@functools.cache
def _narrow_kernel(tile: Tile) -> ParallelKernel:
    lanes, registers = tile

    def _mm_narrow(
        rows: range, matrix: CSR, dense: Array, ahead: int | None, output: _Output
    ) -> None:
        """mm with a whole output row in registers, two or four times, to fill both pipelines."""
        (indptr, indices, values), (out, scale, streams) = matrix, output
        width = lanes if registers == 1 else dense.shape[1]
        terms = _Terms(indices, values, dense, width)
        for row in rows:
            first = second = third = fourth = simd.zeros(dense, lanes, registers)
            entry, last = intp(indptr[row]), indptr[row + 1]
            if registers == 1:
                while entry + 3 < last:
                    first = _add_entry(first, entry, terms, 0, width, ahead)
                    second = _add_entry(second, entry + 1, terms, 0, width, ahead)
                    third = _add_entry(third, entry + 2, terms, 0, width, ahead)
                    fourth = _add_entry(fourth, entry + 3, terms, 0, width, ahead)
                    entry += 4
            while entry + 1 < last:
                first = _add_entry(first, entry, terms, 0, width, ahead)
                second = _add_entry(second, entry + 1, terms, 0, width, ahead)
                entry += 2
            totals = simd.multiply_add(1, second, first)
            if registers == 1:
                totals = simd.multiply_add(1, simd.multiply_add(1, third, fourth), totals)
            if entry < last:
                totals = _add_entry(totals, entry, terms, 0, width, ahead)
            simd.store_scaled(out, row * width, width, totals, scale, streams)

    return ParallelKernel(_mm_narrow, tile)


@functools.cache
def _wide_kernel(tile: Tile) -> ParallelKernel:
    lanes, registers = tile

    def _mm_wide(
        items: range, segments: Segments | None, matrix: CSR, tiled: Tiled, output: _Output
    ) -> None:
        """mm by tiles of an output row. The items are rows, or else bands of `segments`."""
        (indptr, indices, values), (dense, edges, ahead) = matrix, tiled
        out, scale, streams = output
        width = dense.shape[1]
        terms = _Terms(indices, values, dense, width)
        if segments is not None:
            items = range(segments.bounds[items.start], segments.bounds[items.stop])
        for item in items:
            if segments is None:
                row, first, last = item, indptr[item], indptr[item + 1]
            else:
                row, first, last = segments.rows[item], segments.firsts[item], segments.lasts[item]
            for number in range(len(edges) - 1):
                column, span = edges[number], edges[number + 1] - edges[number]
                totals = simd.zeros(dense, lanes, registers)
                if first > indptr[row]:
                    totals = simd.load(totals, out, row * width + column, span)
                for entry in range(first, last):
                    totals = _add_entry(totals, entry, terms, column, span, ahead)
                simd.store_scaled(out, row * width + column, span, totals, scale, streams)

    return ParallelKernel(_mm_wide, tile)


@ParallelKernel
def _mm_generic(
    rows: range, worker: int, matrix: CSR, dense: Array, out: Array, scale: Scale, scratch: Array
) -> None:
    """mm for bools, integers and scaled complex numbers, with the tile in memory."""
    indptr, indices, values = matrix
    totals = scratch[worker]
    width = dense.shape[1]
    for row in rows:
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
