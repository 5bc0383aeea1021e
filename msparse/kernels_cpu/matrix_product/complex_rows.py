"""mm for complex numbers, whose dense rows are read as floats.

The real and the imaginary parts of the values each have their own totals, which meet at the end.
"""

import functools

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import complex_simd, simd
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.tiles import (
    TILE_REGISTERS,
    Tile,
    Tiled,
    lookahead,
    prefetch_tile,
    product_work,
    tiling,
)


def complex_mm(matrix: CSRIndex, values: Array, dense: Array, out: Array) -> None:
    """`out = matrix @ dense`, for a contiguous `dense`."""
    dense, out = dense.view(dense.real.dtype), out.view(out.real.dtype)
    tile, edges = tiling(dense, TILE_REGISTERS // 2)
    launch = matrix.rows, matrix.indptr, 2 * product_work(matrix, dense)
    tiled = dense, edges, lookahead(matrix, dense)
    _complex_kernel(tile)(*launch, csr(matrix, values), tiled, out)


@functools.cache
def _complex_kernel(tile: Tile) -> ParallelKernel:
    lanes, registers = tile

    def _mm_complex(rows: range, matrix: CSR, tiled: Tiled, out: Array) -> None:
        """mm by tiles of an output row, with `out` and the dense operand viewed as floats."""
        (indptr, indices, values), (dense, edges, ahead) = matrix, tiled
        width = dense.shape[1]
        for row in rows:
            for number in range(len(edges) - 1):
                column, span = edges[number], edges[number + 1] - edges[number]
                by_real = by_imaginary = simd.zeros(dense, lanes, registers)
                for entry in range(indptr[row], indptr[row + 1]):
                    prefetch_tile(by_real, dense, indices, entry, column, ahead)
                    source = simd.load(by_real, dense, indices[entry] * width + column, span)
                    by_real = simd.multiply_add(values[entry].real, source, by_real)
                    by_imaginary = simd.multiply_add(values[entry].imag, source, by_imaginary)
                times_i = complex_simd.swap_parts(complex_simd.conjugate(by_imaginary))
                simd.store(simd.multiply_add(1, times_i, by_real), out, row * width + column, span)

    return ParallelKernel(_mm_complex, tile)
