"""The inner parts of dense products: packing a panel, and multiplying one.

All matrices are reached as offsets from one array, `memory`, with intrinsics that check no bounds.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from msparse._base.arrays import Array, Scale
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import peek, prefetch
from msparse.kernels_cpu.compiler.jit import inlined
from msparse.kernels_cpu.compiler.simd import Vector

COLUMNS = 4  # of C in registers: with three registers each, they fill AVX2's sixteen
_AHEAD = 16
_NEAR_COLUMNS = 32  # elements apart, which the hardware prefetches as one stream


class Block(NamedTuple):
    """A matrix of `width` by `depth`, whose [i, d] lies at `source + i * across + d * along`."""

    source: int
    across: int
    along: int
    width: int
    depth: int


class Columns(NamedTuple):
    """Where B starts, and its steps to the next row, column and block of `COLUMNS` columns."""

    b: int
    b_depth: int
    b_column: int
    b_block: int


class Panel(NamedTuple):
    """Some rows of a product. The names are those of `Products`, and A's step along rows is 1."""

    n: int
    depth: int
    a: int
    a_depth: int
    columns: Columns
    c: int
    c_column: int


@inlined
def pack(memory: Array, block: Block, target: int, pitch: int) -> None:
    """Copy element [i, d] of a block to `target + i + d * pitch`.

    Vectors at an edge overlap their neighbours, so that nothing outside the block is read.
    """
    source, across, along, width, depth = block
    four, one = simd.zeros(memory, 4, 1), simd.zeros(memory, 1, 1)
    if across == 1 and width >= 4:
        for d in range(depth):
            # Runs this short and this far apart are beyond the hardware's prefetcher.
            prefetch(memory, source + (d + _AHEAD) * along)
            prefetch(memory, source + (d + _AHEAD) * along + width - 1)
            i = 0
            while i < width:
                i = min(i, width - 4)
                copied = simd.load(four, memory, source + i + d * along, 4)
                simd.store(copied, memory, target + i + d * pitch, 4)
                i += 4
    elif along == 1 and width >= 4 and depth >= 4:
        for width_block in range(0, width, 4):
            i = min(width_block, width - 4)
            for depth_block in range(0, depth, 4):
                d = min(depth_block, depth - 4)
                origin, destination = source + i * across + d, target + i + d * pitch
                simd.transpose(4, memory, (origin, across), memory, (destination, pitch))
    else:
        for d in range(depth):
            for i in range(width):
                copied = simd.load(one, memory, source + i * across + d * along, 1)
                simd.store(copied, memory, target + i + d * pitch, 1)


@inlined
def _gemm_registers(zero: Vector, memory: Array, height: int, panel: Panel, scale: Scale) -> None:
    """Compute rows of C that fit vectors shaped like `zero`, four columns at a time."""
    n, depth, first_a, a_depth, (first_b, b_depth, b_column, b_block), c, c_column = panel
    for column in range(0, n, COLUMNS):
        # Columns past the last repeat it and are not stored, which is faster than a narrow tail.
        last = min(n - column, COLUMNS) - 1
        second, third, fourth = min(1, last) * b_column, min(2, last) * b_column, last * b_column
        if c_column > _NEAR_COLUMNS:
            for slot in range(COLUMNS):
                prefetch(memory, c + (COLUMNS + slot) * c_column)
                prefetch(memory, c + (COLUMNS + slot) * c_column + height - 1)
        a, b = first_a, first_b
        totals_0 = totals_1 = totals_2 = totals_3 = zero
        for _ in range(depth):
            factors = simd.load(zero, memory, a, height)
            totals_0 = simd.multiply_add(peek(memory, b), factors, totals_0)
            totals_1 = simd.multiply_add(peek(memory, b + second), factors, totals_1)
            totals_2 = simd.multiply_add(peek(memory, b + third), factors, totals_2)
            totals_3 = simd.multiply_add(peek(memory, b + fourth), factors, totals_3)
            a, b = a + a_depth, b + b_depth
        simd.store_scaled(memory, c, height, totals_0, scale)
        if last >= 1:
            simd.store_scaled(memory, c + c_column, height, totals_1, scale)
        if last >= 2:
            simd.store_scaled(memory, c + 2 * c_column, height, totals_2, scale)
        if last >= 3:
            simd.store_scaled(memory, c + 3 * c_column, height, totals_3, scale)
        first_b, c = first_b + b_block, c + COLUMNS * c_column


@functools.cache
def panel_product(lanes: int) -> Callable[[Array, int, Panel, Scale], None]:
    """A helper that multiplies a panel of up to three registers' height.

    Two overlapping registers fit any height down to one register; below that, narrower ones do.
    """

    def multiply_panel(memory: Array, height: int, panel: Panel, scale: Scale) -> None:
        if height > 2 * lanes:
            _gemm_registers(simd.zeros(memory, lanes, 3), memory, height, panel, scale)
        elif height >= lanes:
            _gemm_registers(simd.zeros(memory, lanes, 2), memory, height, panel, scale)
        elif lanes > 8 and height >= 8:
            _gemm_registers(simd.zeros(memory, 8, 2), memory, height, panel, scale)
        elif lanes > 4 and height >= 4:
            _gemm_registers(simd.zeros(memory, 4, 2), memory, height, panel, scale)
        elif lanes > 2 and height >= 2:
            _gemm_registers(simd.zeros(memory, 2, 2), memory, height, panel, scale)
        else:
            _gemm_registers(simd.zeros(memory, 1, 1), memory, height, panel, scale)

    return inlined(multiply_panel, (lanes,))
