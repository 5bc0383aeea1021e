"""Products with few columns or little depth, which take as long as passing over one large matrix.

Panels would cut across that matrix's lines, where no prefetcher follows. These loops go along.
"""

import functools
from typing import NamedTuple

from msparse._base.arrays import Array, Scale
from msparse._base.gemm_table import Products
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import as_element, multiply_add, peek
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.compiler.simd import Vector

_MOST_COLUMNS = 8
_STREAMS = 8  # columns of A that are read side by side
_LEAST_LINE, _LEAST_ELEMENTS = 128, 1 << 15  # a smaller matrix is cached whichever way it is read
_MOST_DEPTH = 1 << 14  # a longer sum, taken in such short steps, would drift in float32


def is_thin(p: Products) -> Array:
    """Which products are thin.

    The answer sets the order of sums, so it is not asked of tiles, which depend on the threads.
    """
    is_narrow = (p.n <= _MOST_COLUMNS) & (p.m * p.k >= _LEAST_ELEMENTS) & (p.k <= _MOST_DEPTH)
    is_shallow = (p.k <= _STREAMS) & (p.m * p.n >= _LEAST_ELEMENTS)
    by_columns = (p.a_row == 1) & (p.m >= _LEAST_LINE) & (is_narrow | is_shallow)
    by_rows = (p.a_depth == 1) & (p.b_depth == 1) & (p.k >= _LEAST_LINE) & is_narrow
    return by_columns | by_rows


class _Line(NamedTuple):
    """One column of C, from `depth` columns of A. The names are those of `Products`."""

    m: int
    depth: int
    a: int
    a_depth: int
    b: int
    b_depth: int
    c: int


class _Rows(NamedTuple):
    """Up to four elements of C, from `m` rows of A and a column of B that are contiguous."""

    m: int
    k: int
    a: int
    a_row: int
    b: int
    c: int


@functools.cache
def thin_kernel(lanes: int) -> ParallelKernel:
    def _thin_tiles(numbers: range, tiles: Array, scales: Array, memory: Array) -> None:
        """Compute each tile by dot products if A lies by rows, and else by adding its columns."""
        four, one = simd.zeros(memory, lanes, 4), simd.zeros(memory, lanes, 1)
        for tile in numbers:
            m, n, k, a, a_row, a_depth, b, b_depth, b_column, c, c_column = tiles[tile]
            scale = scales[tile, 0], scales[tile, 1]
            if a_row != 1:
                for row in range(0, m, 4):
                    first_a, count = a + row * a_row, min(m - row, 4)
                    for column in range(n):
                        first_b, first_c = b + column * b_column, c + row + column * c_column
                        rows = _Rows(count, k, first_a, a_row, first_b, first_c)
                        _dot_rows(one, lanes, memory, rows, scale)
                continue
            for done in range(0, max(k, 1), _STREAMS):
                depth, first_a = min(k - done, _STREAMS), a + done * a_depth
                for column in range(n):
                    first_b, first_c = b + done * b_depth + column * b_column, c + column * c_column
                    line = _Line(m, depth, first_a, a_depth, first_b, b_depth, first_c)
                    row = _add_columns(four, 4 * lanes, memory, line, 0, scale)
                    row = _add_columns(one, lanes, memory, line, row, scale)
                    _add_columns(simd.zeros(memory, 1, 1), 1, memory, line, row, scale)
                scale = scale[0], as_element(scales, 1)

    return ParallelKernel(_thin_tiles, (lanes,))


@inlined
def _add_columns(
    zero: Vector, height: int, memory: Array, line: _Line, row: int, scale: Scale
) -> int:
    """Add multiples of A's columns to one of C, from `row` on. Return the first row left over."""
    m, depth, a, a_depth, b, b_depth, c = line
    while row + height <= m:
        totals = zero
        for d in range(depth):
            terms = simd.load(zero, memory, a + row + d * a_depth, height)
            totals = simd.multiply_add(peek(memory, b + d * b_depth), terms, totals)
        simd.store_scaled(memory, c + row, height, totals, scale)
        row += height
    return row


@inlined
def _dot_rows(zero: Vector, lanes: int, memory: Array, rows: _Rows, scale: Scale) -> None:
    """Up to four rows of A times a column of B. Rows past the last repeat it and are not stored."""
    m, k, a, a_row, b, c = rows
    second, third, fourth = min(1, m - 1) * a_row, min(2, m - 1) * a_row, (m - 1) * a_row
    sum_0 = sum_1 = sum_2 = sum_3 = zero
    whole = k - k % lanes
    for d in range(0, whole, lanes):
        factors = simd.load(zero, memory, b + d, lanes)
        sum_0 = simd.multiply_add(factors, simd.load(zero, memory, a + d, lanes), sum_0)
        sum_1 = simd.multiply_add(factors, simd.load(zero, memory, a + second + d, lanes), sum_1)
        sum_2 = simd.multiply_add(factors, simd.load(zero, memory, a + third + d, lanes), sum_2)
        sum_3 = simd.multiply_add(factors, simd.load(zero, memory, a + fourth + d, lanes), sum_3)
    sums = (
        simd.add_lanes(sum_0),
        simd.add_lanes(sum_1),
        simd.add_lanes(sum_2),
        simd.add_lanes(sum_3),
    )
    for row in range(m):
        total = sums[row]
        for d in range(whole, k):
            total = multiply_add(peek(memory, b + d), peek(memory, a + row * a_row + d), total)
        simd.store_scaled(memory, c + row, 1, simd.filled(simd.zeros(memory, 1, 1), total), scale)
