"""Many dense products in one launch, in which each warp computes one tile of one result.

The kernel reaches all matrices through a single array that spans the memory between them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.gemm_table import Buffers, Products
from msparse.kernels_cuda.compiler.intrinsics import registers, shared
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, cupy, current_device, device_function
from msparse.kernels_cuda.storage import is_writable
from msparse.kernels_cuda.warp import WHOLE_WARP

_TILE = 32
_DEPTH = 8  # of the slices of A and B in shared memory
_PITCH = _TILE + 4  # spreads a transposing store over all banks
_ROWS, _COLUMNS = 4, 8  # of C in each lane's registers
_SLOTS = 2 * _DEPTH * _PITCH * (BLOCK // WARP)
_LARGE = 1 << 25  # multiply-adds, from which a product is worth a launch of CuPy's GEMM
_DEEP = 1 << 14  # a sum of this many terms is too slow for one warp, and inexact in float32
# The columns of the table of tiles, which are the integer fields of `Products`.
_M, _N, _K, _A, _A_ROW, _A_DEPTH, _B, _B_DEPTH, _B_COLUMN, _C, _C_COLUMN, _FIELDS = range(12)


class _Operand(NamedTuple):
    """A tile's rows of A, or its columns of B: `width` lines that run along the sum."""

    start: int
    across: int  # the step from one line to the next
    along: int  # the step within a line
    width: int


def address_of(array: Array) -> int:
    return array.data.ptr


def survey(arrays: Sequence[Array]) -> Buffers:
    facts = [
        (x.data.ptr, x.ndim, x.size, x.flags.c_contiguous, is_writable(x), x.dtype.num)
        for x in arrays
    ]
    return Buffers(*np.array(facts, np.int64).reshape(-1, len(Buffers._fields)).T)


def bind_gemm(products: Products, dtype: DType) -> Callable[[], None]:
    """A function that computes the products, none of which is empty, from their current memory."""
    origin, memory = _spanning_array(products, dtype)
    is_large = products.m * products.n * products.k.astype(float) >= _LARGE
    is_large |= products.k >= _DEEP
    large = [Products(*fields) for fields in zip(*products.select(is_large), strict=True)]
    tiles = products.select(~is_large).tiled(_TILE, _TILE, _TILE)
    tiles = tiles.select(np.argsort(-tiles.k, kind="stable"))  # a block's warps end together
    tables = [cupy.asarray(table.reshape(-1)) for table in tiles.tables(origin)]
    multiply, count = _tile_kernel(dtype), len(tiles.m)

    def run() -> None:
        multiply.launch(count * WARP, count, *tables, memory, shared=_SLOTS * dtype.itemsize)
        for product in large:
            _multiply_large(product, memory, origin)

    return run


def _spanning_array(products: Products, dtype: DType) -> tuple[int, Array]:
    """The lowest address that is used, and an array from there to the highest."""
    p = products.select(products.k > 0)
    lowest = int(np.concatenate([p.a, p.b, products.c]).min())
    last_a = p.a + (p.m - 1) * p.a_row + (p.k - 1) * p.a_depth
    last_b = p.b + (p.k - 1) * p.b_depth + (p.n - 1) * p.b_column
    last_c = products.c + products.m - 1 + (products.n - 1) * products.c_column
    size = int(np.concatenate([last_a, last_b, last_c]).max()) + 1 - lowest
    device = current_device()
    span = cupy.cuda.UnownedMemory(lowest * dtype.itemsize, size * dtype.itemsize, None, device)
    return lowest, cupy.ndarray(shape=(size,), dtype=dtype, memptr=cupy.cuda.MemoryPointer(span, 0))


def _multiply_large(p: Products, memory: Array, origin: int) -> None:
    """Compute one product with CuPy, as `C.T = B.T @ A.T`, since C is stored by columns."""

    def transposed(address: int, rows: int, columns: int, down: int, across: int) -> Array:
        strides = int(across) * memory.itemsize, int(down) * memory.itemsize
        start = memory[int(address) - origin :]
        return cupy.lib.stride_tricks.as_strided(start, (int(columns), int(rows)), strides)

    a = transposed(p.a, p.m, p.k, p.a_row, p.a_depth)
    b = transposed(p.b, p.k, p.n, p.b_depth, p.b_column)
    c, product = transposed(p.c, p.m, p.n, 1, p.c_column), cupy.matmul(b, a)
    if p.alpha != 1:
        product *= p.alpha
    if p.beta != 0:
        product += c * p.beta
    c[...] = product


@device_function
def _stage(
    memory: Array, operand: _Operand, done: int, depth: int, slices: Array, target: int
) -> None:
    """Copy the next `depth` numbers of each line to shared memory. Lanes read neighbours."""
    lane, across, along = int(cuda.laneid), operand.across, operand.along
    i, d, i_step, d_step = lane, 0, 0, 1
    if across != 1:
        i, d, i_step, d_step = lane // _DEPTH, lane % _DEPTH, WARP // _DEPTH, 0
    source = operand.start + done * along + i * across + d * along
    step = i_step * across + d_step * along
    # What lies outside the matrix stays stale, and only reaches results that are not stored.
    while i < operand.width and d < depth:
        slices[target + d * _PITCH + i] = memory[source]
        i, d, source = i + i_step, d + d_step, source + step


@kernel_factory
def _tile_kernel(dtype: DType) -> Kernel:
    Element, zero, results = dtype.type, dtype.type(0), _ROWS * _COLUMNS

    @Kernel
    def multiply_tiles(count: int, tiles: Array, scales: Array, memory: Array) -> None:
        """`C = alpha * A @ B + beta * C` for each of the `count` rows of `tiles` and `scales`."""
        tile, lane = np.int64(cuda.grid(1)) // WARP, np.int64(cuda.laneid)
        if tile >= count:
            return
        at = tile * _FIELDS
        m, n, k = tiles[at + _M], tiles[at + _N], tiles[at + _K]
        a = _Operand(tiles[at + _A], tiles[at + _A_ROW], tiles[at + _A_DEPTH], m)
        b = _Operand(tiles[at + _B], tiles[at + _B_COLUMN], tiles[at + _B_DEPTH], n)
        slices = shared(Element, 0)
        shared_a = cuda.threadIdx.x // WARP * 2 * _DEPTH * _PITCH
        shared_b = shared_a + _DEPTH * _PITCH
        row_lanes, column_lanes = _TILE // _ROWS, _TILE // _COLUMNS
        first_row, first_column = lane % row_lanes, lane // row_lanes
        totals = registers(Element, results)
        for slot in range(results):
            totals[slot] = zero

        for done in range(0, k, _DEPTH):
            depth = min(k - done, _DEPTH)
            _stage(memory, a, done, depth, slices, shared_a)
            _stage(memory, b, done, depth, slices, shared_b)
            cuda.syncwarp(WHOLE_WARP)
            for d in range(depth):
                for column in range(_COLUMNS):
                    right = slices[shared_b + d * _PITCH + first_column + column * column_lanes]
                    for row in range(_ROWS):
                        left = slices[shared_a + d * _PITCH + first_row + row * row_lanes]
                        totals[row * _COLUMNS + column] += left * right
            cuda.syncwarp(WHOLE_WARP)

        c, c_column = tiles[at + _C], tiles[at + _C_COLUMN]
        alpha, beta = scales[2 * tile], scales[2 * tile + 1]
        for column in range(_COLUMNS):
            for row in range(_ROWS):
                i, j = first_row + row * row_lanes, first_column + column * column_lanes
                if i < m and j < n:
                    position, total = c + i + j * c_column, alpha * totals[row * _COLUMNS + column]
                    memory[position] = total if beta == zero else total + beta * memory[position]

    return multiply_tiles
