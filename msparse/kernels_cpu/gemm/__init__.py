"""Many dense products in one launch, over tiles of their results that are balanced by work.

A panel of A, three registers high, stays in the cache while it meets all of a tile's
columns of B. Small operands are read where they lie, and large or transposed ones are packed.
"""

import functools
from collections.abc import Callable

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.gemm_table import Products
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, as_element
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.gemm.array_headers import address_of
from msparse.kernels_cpu.gemm.panels import COLUMNS, Block, Columns, Panel, pack, panel_product
from msparse.kernels_cpu.gemm.thin import is_thin, thin_kernel
from msparse.kernels_cpu.storage import empty

_PANEL_BYTES = 48 << 10  # deeper panels leave the first-level cache, but update C less often
_TILE_EXTENTS = (1024, 512, 256, 128)  # multiples of the granule
_GRANULE = 16
_NEARBY_BYTES = 32 << 10  # an operand that spans no more than this is cached wherever it lies
_PACKING_REUSE = 40  # packing pays when each element is then used this often
_TILE_OVERHEAD = 40


def bind_gemm(products: Products, dtype: DType) -> Callable[[], None]:
    """A function that computes the products, none of which is empty, from their current memory."""
    thin = is_thin(products)
    if thin.all() or not thin.any():
        return _bind_alike(products, dtype, are_thin=bool(thin[0]))
    run_thin = _bind_alike(products.select(thin), dtype, are_thin=True)
    run_others = _bind_alike(products.select(~thin), dtype, are_thin=False)

    def run() -> None:
        run_thin()
        run_others()

    return run


def _bind_alike(products: Products, dtype: DType, are_thin: bool) -> Callable[[], None]:
    lanes = simd.register_bytes() // dtype.itemsize
    threads = worker_count(int(_work(products, lanes).sum()))
    extent = _tile_extent(products, threads)
    tiles = products.tiled(extent, extent, _GRANULE)
    work_before = np.append(0, np.cumsum(_work(tiles, lanes)))
    work = int(work_before[-1])

    memory = np.empty(1, dtype)
    tables = tiles.tables(address_of(memory) // dtype.itemsize)
    launch = len(tiles.m), work_before, work, *tables, memory
    if are_thin:
        return functools.partial(thin_kernel(lanes), *launch)
    depth = _PANEL_BYTES // (3 * simd.register_bytes())
    room = (3 * lanes + int(tiles.n.max()) + COLUMNS) * min(int(tiles.k.max()), depth)
    kernel = _tile_kernel(lanes, depth)

    def run() -> None:
        workers = worker_count(work)
        scratch = empty((workers, room + CACHE_LINE - room % CACHE_LINE), dtype)
        kernel(*launch, scratch, threads=workers)

    return run


def _work(products: Products, lanes: int) -> Array:
    return -(-products.m // lanes) * (products.n + 1) * (products.k + 4) // 3 + _TILE_OVERHEAD


def _tile_extent(products: Products, threads: int) -> int:
    """Large tiles pack least often, so take the largest that leaves each thread a few."""
    total = (products.m * products.n * (products.k + 1.0)).sum()
    for extent in _TILE_EXTENTS[:-1]:
        sizes = np.minimum(products.m, extent) * np.minimum(products.n, extent) * (products.k + 1.0)
        if threads == 1 or sizes.max() * 2 * threads <= total:
            return extent
    return _TILE_EXTENTS[-1]


@functools.cache
def _tile_kernel(lanes: int, most_depth: int) -> ParallelKernel:
    multiply_panel = panel_product(lanes)

    def _gemm_tiles(
        numbers: range, worker: int, tiles: Array, scales: Array, memory: Array, scratch: Array
    ) -> None:
        """Compute each tile of `Products.tables`, up to `most_depth` terms at a time, by panels."""
        own_bytes = np.int64(scratch.ctypes.data) + worker * scratch.strides[0]
        packed_a = (own_bytes - np.int64(memory.ctypes.data)) // memory.itemsize
        nearby = _NEARBY_BYTES // memory.itemsize
        for tile in numbers:
            m, n, k, a, a_row, a_depth, b, b_depth, b_column, c, c_column = tiles[tile]
            scale, done = (scales[tile, 0], scales[tile, 1]), 0
            while True:
                depth = min(k - done, most_depth)
                packs_a = a_row != 1 or (n >= _PACKING_REUSE and depth * a_depth > nearby)
                columns = Columns(b + done * b_depth, b_depth, b_column, COLUMNS * b_column)
                if m >= _PACKING_REUSE and (depth * b_depth > nearby or n * b_column > 8 * nearby):
                    packed_b = packed_a + 3 * lanes * depth
                    _pack_columns(memory, columns, n, depth, packed_b)
                    columns = Columns(packed_b, COLUMNS, 1, COLUMNS * depth)

                row = 0
                while row < m:
                    height = min(m - row, 3 * lanes)
                    if 3 * lanes < m - row <= 4 * lanes:  # leave the last panel a register high
                        height = 2 * lanes
                    first_a, a_step = a + row * a_row + done * a_depth, a_depth
                    if packs_a:
                        block = Block(first_a, a_row, a_depth, height, depth)
                        pack(memory, block, packed_a, height)
                        first_a, a_step = packed_a, height
                    panel = Panel(n, depth, first_a, a_step, columns, c + row, c_column)
                    multiply_panel(memory, height, panel, scale)
                    row += height

                done += depth
                if done == k:
                    break
                scale = scale[0], as_element(scales, 1)

    return ParallelKernel(_gemm_tiles, (lanes, most_depth))


@inlined
def _pack_columns(memory: Array, columns: Columns, n: int, depth: int, target: int) -> None:
    """Copy B to `target`, with the rows of each block of `COLUMNS` columns end to end."""
    b, b_depth, b_column, _ = columns
    for column in range(0, n, COLUMNS):
        block = Block(b + column * b_column, b_column, b_depth, min(n - column, COLUMNS), depth)
        pack(memory, block, target + column * depth, COLUMNS)
