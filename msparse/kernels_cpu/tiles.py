"""How a row of a dense operand is cut into tiles of registers, and when to prefetch it."""

import functools
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE
from msparse.kernels_cpu.compiler.jit import inlined
from msparse.kernels_cpu.compiler.simd import Vector

TILE_REGISTERS = 8  # enough independent multiply-adds to fill both pipelines
_CACHED_BYTES = 384 << 10  # a dense operand this small stays in the second-level cache
_CACHED_NARROW_BYTES = 6 << 20  # with one cache line a row, the processor hides more by itself
_BYTES_IN_FLIGHT = 4096  # how much of the dense operand to have prefetched at any time
_SAMPLE_ENTRIES = 2048
_SCATTERED_SHARE = 0.05


class Tile(NamedTuple):
    """The constants that a kernel is compiled for."""

    lanes: int
    registers: int

    @property
    def chains(self) -> int:
        """The copies of the tile among which mm shares a row's terms, to fill both pipelines."""
        return 4 if self.registers == 1 else 2 if self.registers <= TILE_REGISTERS // 2 else 1


class Tiled(NamedTuple):
    """A dense operand, the columns at which its tiles start and end, and its `lookahead`."""

    array: Array
    edges: Array
    ahead: int | None


def tiling(dense: Array, most_registers: int = TILE_REGISTERS) -> tuple[Tile, Array]:
    """The tile, and the columns at which tiles start and end.

    All start on a whole register. A tile that falls short lets its last register overlap.
    """
    return _tiling(dense.shape[1], simd.register_bytes() // dense.itemsize, most_registers)


def widest_tiling(dense: Array) -> tuple[Tile, Array]:
    """`tiling` with AVX-512's double tile, but only if it is full, as each size is a kernel."""
    if simd.register_bytes() == 64:
        tile, edges = tiling(dense, 2 * TILE_REGISTERS)
        if tile.registers == 2 * TILE_REGISTERS:
            return tile, edges
    return tiling(dense)


@functools.lru_cache(256)
def _tiling(width: int, most_lanes: int, most_registers: int) -> tuple[Tile, Array]:
    lanes = min(most_lanes, width)
    registers = -(-width // lanes)
    count = -(-registers // most_registers)
    edges = np.minimum(np.arange(count + 1) * registers // count * lanes, width)
    return Tile(lanes, -(-registers // count)), edges


def product_work(matrix: CSRIndex, dense: Array) -> int:
    """The work of `matrix @ dense`, in multiply-adds of mv."""
    return (matrix.nnz + matrix.rows) * (1 + dense.shape[1] * dense.itemsize // 32)


def lookahead(matrix: CSRIndex, dense: Array) -> int | None:
    """How many entries ahead to prefetch their dense rows, if at all."""
    row_bytes = dense.shape[1] * dense.itemsize
    cached = _CACHED_BYTES if row_bytes > CACHE_LINE else _CACHED_NARROW_BYTES
    if dense.nbytes > cached and matrix.plan(is_scattered):
        return min(max(_BYTES_IN_FLIGHT // row_bytes, 8), 24)
    return None


def is_scattered(matrix: CSRIndex) -> bool:
    """Whether nearby entries use columns that neither the cache nor its prefetcher will have."""
    starts = np.linspace(0, max(matrix.nnz - _SAMPLE_ENTRIES, 0), 5, dtype=np.int64)[1:-1]
    samples = [matrix.indices[start : start + _SAMPLE_ENTRIES] for start in starts]
    jumps = sum(int((np.diff(np.sort(sample)) > 1).sum()) for sample in samples)
    return jumps > _SCATTERED_SHARE * sum(map(len, samples))


@inlined
def prefetch_tile(
    like: Vector, dense: Array, indices: Array, entry: int, column: int, ahead: int | None
) -> None:
    """Prefetch a vector's worth, from `column` on, of the dense row that a later entry reads."""
    if ahead is not None:
        upcoming = indices[min(entry + ahead, len(indices) - 1)]
        simd.prefetch(like, dense, upcoming * dense.shape[1] + column)
