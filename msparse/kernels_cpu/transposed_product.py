"""Products with a matrix's transpose, which scatter its rows and so need no plan.

The rows are cut into *parts*, each with sums of its own. The pattern alone decides how many there
are, so the thread count cannot change the result.
"""

import functools

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrix_product import mm
from msparse.kernels_cpu.row_dot import add_scaled_row
from msparse.kernels_cpu.sorting import transpose
from msparse.kernels_cpu.storage import contiguous, empty
from msparse.kernels_cpu.sums import add_parts, part_count
from msparse.kernels_cpu.tiles import Tile, product_work, tiling

_AHEAD = 8  # entries
_CACHED_BYTES = 16 << 20  # for the sums of all parts. Beyond it, transposing first is faster


def transposed_mv(matrix: CSRIndex, values: Array, x: Array) -> Array:
    """`matrix.T @ x`, all in one dtype."""
    work = 2 * matrix.nnz + matrix.rows
    return _in_parts(_scatter_numbers, work, part_count(matrix), matrix, values, x)


def transposed_mm(matrix: CSRIndex, values: Array, dense: Array) -> Array:
    """`matrix.T @ dense`, all in one dtype, for two columns or more."""
    cached_parts = _CACHED_BYTES // (matrix.columns * dense[0].nbytes)
    if dense.dtype.kind == "f" and cached_parts > 1:
        parts = min(part_count(matrix), 1 << cached_parts.bit_length() - 1)
        (tile, edges), work = tiling(dense), 2 * product_work(matrix, dense)
        return _in_parts(_row_scattering_kernel(tile), work, parts, matrix, values, dense, edges)
    out = empty((matrix.columns, dense.shape[1]), dense.dtype)
    mm(*transpose(matrix, values), dense, out, None)
    return out


def _in_parts(
    kernel: ParallelKernel,
    work: int,
    parts: int,
    matrix: CSRIndex,
    values: Array,
    dense: Array,
    *edges: Array,
) -> Array:
    indptr = matrix.indptr
    shares = [matrix.nnz * part // parts for part in range(parts + 1)]
    first_rows = indptr.searchsorted(np.array(shares, indptr.dtype))
    out = empty((matrix.columns, *dense.shape[1:]), dense.dtype)
    totals, others = out.reshape(-1), empty((parts - 1, out.size), out.dtype)
    operands = first_rows, indptr, matrix.indices, contiguous(values), contiguous(dense)
    kernel(parts, None, work if parts > 1 else 0, *operands, totals, others, *edges)
    add_parts(totals, others)
    return out


@ParallelKernel
def _scatter_numbers(
    worker: int,
    start: int,
    stop: int,
    first_rows: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    x: Array,
    out: Array,
    others: Array,
) -> None:
    for part in range(start, stop):
        totals = others[part - 1] if part else out
        for slot in range(len(totals)):
            totals[slot] = 0
        for row in range(first_rows[part], first_rows[part + 1]):
            add_scaled_row(indices, indptr[row], indptr[row + 1], (x[row], values, totals))


@functools.cache
def _row_scattering_kernel(tile: Tile) -> ParallelKernel:
    """Keeps a tile of the dense row in registers."""
    lanes, registers = tile

    def _scatter_rows(
        worker: int,
        start: int,
        stop: int,
        first_rows: Array,
        indptr: Array,
        indices: Array,
        values: Array,
        dense: Array,
        out: Array,
        others: Array,
        edges: Array,
    ) -> None:
        width, shape = dense.shape[1], simd.zeros(dense, lanes, registers)
        for part in range(start, stop):
            totals = others[part - 1] if part else out
            for slot in range(len(totals)):
                totals[slot] = 0
            for row in range(first_rows[part], first_rows[part + 1]):
                for number in range(len(edges) - 1):
                    column, span = edges[number], edges[number + 1] - edges[number]
                    held = simd.load(shape, dense, row * width + column, span)
                    for entry in range(indptr[row], indptr[row + 1]):
                        upcoming = indices[min(entry + _AHEAD, len(indices) - 1)]
                        simd.prefetch(shape, totals, upcoming * width + column)
                        target = indices[entry] * width + column
                        old = simd.load(shape, totals, target, span)
                        simd.store(
                            simd.multiply_add(values[entry], held, old), totals, target, span
                        )

    return ParallelKernel(_scatter_rows, tile)
