"""mm for finite elements: three rows with the same columns share each load of the dense operand."""

import functools
from typing import TypeAlias

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.compiler.simd import Vector
from msparse.kernels_cpu.matrices import Entries
from msparse.kernels_cpu.matrix_product.terms import Terms, in_chains, load_tile, streams_to
from msparse.kernels_cpu.row_groups import RowGroups, equal_rows, prefetch_values, three_rows
from msparse.kernels_cpu.tiles import TILE_REGISTERS, Tile, Tiled, product_work, tiling

_Three: TypeAlias = tuple[Vector, Vector, Vector]
_LEAST_REUSE = 1.9  # so that pairs of rows count
_LEAST_REUSE_IF_NARROW = 2.4  # if a dense row fits one register, a pair of rows saves no load


def shared_rows(matrix: CSRIndex, dense: Array) -> RowGroups | None:
    """The groups of equal rows, if the pattern is reused and they would pay."""
    is_narrow = dense.strides[0] <= simd.register_bytes()
    least_reuse = _LEAST_REUSE_IF_NARROW if is_narrow else _LEAST_REUSE
    return matrix.plan_once_reused(equal_rows, least_reuse)


def mm_sharing_loads(
    matrix: CSRIndex, groups: RowGroups, values: Array, dense: Array, out: Array
) -> None:
    """`out = matrix @ dense`, for contiguous floats."""
    # The chains of three rows must fit the registers, of which AVX-512 has twice as many.
    room = TILE_REGISTERS if simd.register_bytes() == 64 else TILE_REGISTERS // 2
    chains = tiling(dense)[0].chains
    tile, edges = tiling(dense, room // chains)
    launch = len(groups.bounds) - 1, groups.firsts, product_work(matrix, dense) // 2
    operands = tuple(groups), (matrix.indices, values), (dense, edges, None)
    _kernel(tile, chains)(*launch, *operands, out, streams_to(out))


@inlined
def _add_to_three(totals: _Three, entry: int, terms: Terms) -> _Three:
    """Here `terms.values` holds an array for each row."""
    source, (first, second, third) = load_tile(totals[0], entry, terms), terms.values
    return simd.multiply_add_each((first[entry], second[entry], third[entry]), source, totals)


@inlined
def _add_threes(left: _Three, right: _Three) -> _Three:
    return simd.add(left[0], right[0]), simd.add(left[1], right[1]), simd.add(left[2], right[2])


_add_three_rows = in_chains(_add_to_three, _add_threes)


@functools.cache
def _kernel(tile: Tile, chains: int) -> ParallelKernel:
    lanes, registers = tile

    def _mm_equal_rows(
        numbers: range, groups: RowGroups, entries: Entries, tiled: Tiled, out: Array, streams: bool
    ) -> None:
        """mm with a tile of three output rows in registers."""
        (indices, values), (dense, edges, _) = entries, tiled
        width = lanes if registers == 1 else dense.shape[1]
        zero = simd.zeros(dense, lanes, registers)
        for group in numbers:
            prefetch_values(values, groups, group)
            first, second, third, length = three_rows(groups, group)
            own, weights = indices[first:], (values[first:], values[second:], values[third:])
            row, end = groups.bounds[group], groups.bounds[group + 1]
            for number in range(1 if registers == 1 else len(edges) - 1):
                column, span = edges[number], edges[number + 1] - edges[number]
                terms = Terms(own, weights, dense, width, column, span, None)
                a, b, c = _add_three_rows((zero, zero, zero), 0, length, terms, chains)
                simd.store_scaled(out, row * width + column, span, a, None, streams)
                if row + 1 < end:
                    simd.store_scaled(out, (row + 1) * width + column, span, b, None, streams)
                if row + 2 < end:
                    simd.store_scaled(out, (row + 2) * width + column, span, c, None, streams)

    return ParallelKernel(_mm_equal_rows, (*tile, chains))
