"""Sparse matrix times dense matrix (SpMM), with a tile of the output row in registers.

From a pattern's third product, these may take over. Each gives the same bits.

| Module          | Chosen for                                                  |
|-----------------|-------------------------------------------------------------|
| `shared_loads`  | Finite elements, whose rows come in groups with one pattern |
| `panels`        | Matrices of which about a tenth or more is stored           |
| `column_blocks` | Other long rows, if the dense operand is large              |
"""

import functools

import numpy as np
from numba import intp

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, multiply_add
from msparse.kernels_cpu.compiler.jit import PARALLEL_WORK, ParallelKernel, worker_count
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.matrix_product.column_blocks import column_blocks, mm_in_blocks
from msparse.kernels_cpu.matrix_product.complex_rows import complex_mm
from msparse.kernels_cpu.matrix_product.panels import mm_in_panels, panel_bands
from msparse.kernels_cpu.matrix_product.shared_loads import mm_sharing_loads, shared_rows
from msparse.kernels_cpu.matrix_product.terms import Terms, add_terms, streams_to
from msparse.kernels_cpu.row_dot import store_scaled
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous
from msparse.kernels_cpu.tiles import Tile, Tiled, lookahead, product_work, widest_tiling

_GENERIC_TILE = 256


@deferring(arithmetic.mm)
def mm(matrix: CSRIndex, values: Array, dense: Array, out: Array, scale: Scale) -> None:
    """`out = alpha * matrix @ dense + beta * out`, all in one dtype, for two columns or more."""
    values, dense, work = contiguous(values), contiguous(dense), product_work(matrix, dense)
    if dense.dtype.kind == "c" and scale is None:
        complex_mm(matrix, values, dense, out)
        return
    launch, stored = (matrix.rows, matrix.indptr, work), csr(matrix, values)
    if dense.dtype.kind != "f":
        threads = worker_count(work)
        scratch = np.empty((threads, _GENERIC_TILE + CACHE_LINE), dense.dtype)
        _mm_generic(*launch, stored, dense, out, scale, scratch, threads=threads)
        return

    if scale is None and work >= PARALLEL_WORK and _mm_as_planned(matrix, values, dense, out):
        return
    tile, edges = widest_tiling(dense)
    tiled = dense, edges, lookahead(matrix, dense)
    _kernel(tile)(*launch, stored, tiled, out, scale, streams_to(out))


def _mm_as_planned(matrix: CSRIndex, values: Array, dense: Array, out: Array) -> bool:
    """Multiply by a strategy that needs a plan, and return whether one suits the matrix."""
    if groups := shared_rows(matrix, dense):
        mm_sharing_loads(matrix, groups, values, dense, out)
    elif bands := panel_bands(matrix, dense):
        mm_in_panels(matrix, bands, values, dense, out)
    elif segments := column_blocks(matrix, dense):
        mm_in_blocks(matrix, segments, values, dense, out)
    else:
        return False
    return True


@functools.cache
def _kernel(tile: Tile) -> ParallelKernel:
    (lanes, registers), chains = tile, tile.chains
    is_whole_row = chains > 1  # a row that needs several tiles has one chain in each

    def _mm_tiles(
        rows: range, matrix: CSR, tiled: Tiled, out: Array, scale: Scale, streams: bool
    ) -> None:
        """mm by tiles of an output row."""
        (indptr, indices, values), (dense, edges, ahead) = matrix, tiled
        width = lanes if registers == 1 else dense.shape[1]
        zero = simd.zeros(dense, lanes, registers)
        for row in rows:
            for number in range(1 if is_whole_row else len(edges) - 1):
                column = 0 if is_whole_row else edges[number]
                span = width if is_whole_row else edges[number + 1] - column
                terms = Terms(indices, values, dense, width, column, span, ahead)
                totals = add_terms(zero, intp(indptr[row]), intp(indptr[row + 1]), terms, chains)
                simd.store_scaled(out, row * width + column, span, totals, scale, streams)

    return ParallelKernel(_mm_tiles, tile)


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
