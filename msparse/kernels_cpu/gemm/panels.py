"""The inner parts of dense products: packing a panel, and multiplying one.

All matrices are reached as offsets from one array, `memory`, with intrinsics that check no bounds.
"""

import functools
from typing import Any

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import peek, prefetch
from msparse.kernels_cpu.compiler.jit import inlined

COLUMNS = 4  # of C in registers: with three registers each, they fill AVX2's sixteen
_AHEAD = 16
_NEAR_COLUMNS = 32  # elements apart, which the hardware prefetches as one stream


@inlined
def pack(
    memory: Array,
    source: int,
    across: int,
    along: int,
    width: int,
    depth: int,
    pitch: int,
    target: int,
) -> None:
    """Copy `source + i * across + d * along` to `target + i + d * pitch`.

    Blocks at an edge overlap their neighbours, so that nothing outside the matrix is read.
    """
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
        for block in range(0, width, 4):
            i = min(block, width - 4)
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
def _gemm_registers(zero: Any, memory: Array, height: int, panel: Any, scale: Any) -> None:
    """Rows of C that fit vectors shaped like `zero`, four columns at a time."""
    n, depth, first_a, a_depth, first_b, b_depth, b_column, b_block, c, c_column = panel
    for column in range(0, n, COLUMNS):
        # Columns past the last repeat it and are not stored, which is faster than a narrow tail.
        last = min(n - column, COLUMNS) - 1
        second, third, fourth = min(1, last) * b_column, min(2, last) * b_column, last * b_column
        for slot in range(COLUMNS if c_column > _NEAR_COLUMNS else 0):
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
def panel_product(lanes: int) -> Any:
    """A helper that multiplies a panel of up to three registers' height.

    Two overlapping registers fit any height down to one register; below that, narrower ones do.
    """

    def multiply_panel(memory: Array, height: int, panel: Any, scale: Any) -> None:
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
