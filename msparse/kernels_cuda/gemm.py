"""Many dense products in one launch, in which each warp computes one tile of one result.

The host lists only the products, and each warp searches that list for its tile. The kernel reaches
all matrices through one pointer, by their distances from it.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.gemm_table import Buffers, Products
from msparse.kernels_cuda.compiler.intrinsics import copy_vector, registers, shared
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, cupy, current_device, device_function
from msparse.kernels_cuda.storage import is_writable
from msparse.kernels_cuda.streams import identity_of
from msparse.kernels_cuda.warp import WHOLE_WARP, lower_bound

_TILE = 32
_DEPTH = 8  # of the slices of A and B in shared memory
_PITCH = _TILE + 4  # spreads a transposing store over all banks, and keeps vectors aligned
_ROWS, _COLUMNS = 4, 8  # of C in each lane's registers
_ROW_LANES = _TILE // _ROWS  # also the distance between a lane's rows; its columns are adjacent
_SLOTS = 2 * _DEPTH * _PITCH * (BLOCK // WARP)
_LARGE = 1 << 25  # multiply-adds, from which a product is worth a launch of CuPy's GEMM
_DEEP = 1 << 14  # a sum of this many terms is too slow for one warp, and inexact in float32
# The rows of the table: the order of the products, the running count of their tiles in that order,
# and then the fields of `Products`. A scale's bits are in the low bytes of its integer.
_ORDER, _TILES = 0, 1
_ROW_OF = Products(*range(2, 2 + len(Products._fields)))


class _Table(NamedTuple):
    """Rows of `size` integers, with an item for each product."""

    integers: Array
    size: int
    memory: Array  # the same address, in the dtype of the matrices
    origin: int  # that address, in elements


class _Operand(NamedTuple):
    """A tile's rows of A, or its columns of B: `width` lines that run along the sum."""

    start: int
    across: int  # the step from one line to the next
    along: int  # the step within a line
    width: int


_ROWS_OF_A = _Operand(_ROW_OF.a, _ROW_OF.a_row, _ROW_OF.a_depth, _ROW_OF.m)
_ROWS_OF_B = _Operand(_ROW_OF.b, _ROW_OF.b_column, _ROW_OF.b_depth, _ROW_OF.n)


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
    m, n, k = products[:3]
    is_large = (m * n * k.astype(float) >= _LARGE) | (k >= _DEEP)
    large = [Products(*(field[at] for field in products)) for at in is_large.nonzero()[0]]
    counts = (m + (_TILE - 1)) // _TILE * ((n + (_TILE - 1)) // _TILE)
    counts[is_large] = 0
    order = (-k).argsort(kind="stable")  # a block's warps end together
    scales = (scale.view(f"i{dtype.itemsize}") for scale in (products.alpha, products.beta))
    rows = np.array([order, counts[order].cumsum(), *products[:-2], *scales], np.int64)
    tiles, multiply = int(rows[_TILES, -1]), _tile_kernel(dtype)

    @functools.lru_cache(maxsize=1)
    def table_for(stream: object, identity: Hashable) -> _Table:
        """Another stream would not wait for this upload, so it gets its own."""
        integers = cupy.asarray(rows)
        origin = address_of(integers) // dtype.itemsize
        return _Table(integers, len(m), integers.view(dtype), origin)

    def run() -> None:
        if tiles:
            stream = cupy.cuda.get_current_stream()
            table = table_for(stream, identity_of(stream))
            multiply.launch(tiles * WARP, tiles, table, shared=_SLOTS * dtype.itemsize)
        for product in large:
            _multiply_large(product, dtype)

    return run


def _multiply_large(p: Products, dtype: DType) -> None:
    """Compute one product with CuPy, as `C.T = B.T @ A.T`, since C is stored by columns."""

    def transposed(address: int, rows: int, columns: int, down: int, across: int) -> Array:
        size = dtype.itemsize
        nbytes = int((rows - 1) * down + (columns - 1) * across + 1) * size
        memory = cupy.cuda.UnownedMemory(int(address) * size, nbytes, None, current_device())
        shape, strides = (int(columns), int(rows)), (int(across) * size, int(down) * size)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)

    a = transposed(p.a, p.m, p.k, p.a_row, p.a_depth)
    b = transposed(p.b, p.k, p.n, p.b_depth, p.b_column)
    c, product = transposed(p.c, p.m, p.n, 1, p.c_column), cupy.matmul(b, a)
    if p.alpha != 1:
        product *= p.alpha
    if p.beta != 0:
        product += c * p.beta
    c[...] = product


@device_function
def _field(table: _Table, row: int, product: int) -> int:
    return table.integers[row * table.size + product]


@device_function
def _locate(table: _Table, tile: int) -> tuple[int, int, int]:
    """A tile's product, and its first row and column in that product's result."""
    first = _TILES * table.size
    found = lower_bound(table.integers, first, first + table.size, tile + 1)
    product = _field(table, _ORDER, found - first)
    number = tile - table.integers[found - 1] if found > first else tile
    down = (_field(table, _ROW_OF.m, product) + _TILE - 1) // _TILE
    column, row = divmod(np.uint32(number), np.uint32(down))
    return product, int(row) * _TILE, int(column) * _TILE


@device_function
def _operand(table: _Table, product: int, rows: _Operand, line: int) -> _Operand:
    """A tile's lines, from `line` on. `rows` says which row of the table has each field."""
    across = _field(table, rows.across, product)
    start = _field(table, rows.start, product) - table.origin + line * across
    width = min(_field(table, rows.width, product) - line, _TILE)
    return _Operand(start, across, _field(table, rows.along, product), width)


@kernel_factory
def _tile_kernel(dtype: DType) -> Kernel:
    Element, zero, results = dtype.type, dtype.type(0), _ROWS * _COLUMNS
    per_integer = np.dtype(np.int64).itemsize // dtype.itemsize

    @device_function
    def copy(memory: Array, source: int, step: int, count: int, target: int, pitch: int) -> None:
        """Stage `count` numbers, and zeros after them. No load waits for the one before."""
        for turn in range(_DEPTH):
            number = zero
            if turn < np.int32(count):
                number = memory[source]
                source += step
            shared(Element, 0)[target + turn * pitch] = number

    @device_function
    def stage(memory: Array, operand: _Operand, done: int, depth: int, target: int) -> None:
        """Copy the next `depth` numbers of each line to shared memory. Lanes read neighbours."""
        lane, across, along = int(cuda.laneid), operand.across, operand.along
        if across == 1:
            count = depth if lane < operand.width else 0
            source = operand.start + done * along + lane
            copy(memory, source, along, count, target + lane, _PITCH)
        else:
            i, d, lines = lane // _DEPTH, lane % _DEPTH, WARP // _DEPTH
            count = (operand.width - i + lines - 1) // lines if d < depth else 0
            source = operand.start + (done + d) * along + i * across
            copy(memory, source, lines * across, count, target + d * _PITCH + i, lines)

    @Kernel
    def multiply_tiles(tiles: int, table: _Table) -> None:
        """`C = alpha * A @ B + beta * C` for each product, in `tiles` warps."""
        tile, lane = np.int64(cuda.grid(1)) // WARP, np.int64(cuda.laneid)
        if tile >= tiles:
            return
        product, top, left = _locate(table, tile)
        a = _operand(table, product, _ROWS_OF_A, top)
        b = _operand(table, product, _ROWS_OF_B, left)
        k, memory, slices = _field(table, _ROW_OF.k, product), table.memory, shared(Element, 0)
        shared_a = cuda.threadIdx.x // WARP * 2 * _DEPTH * _PITCH
        shared_b = shared_a + _DEPTH * _PITCH
        first_row, first_column = lane % _ROW_LANES, lane // _ROW_LANES * _COLUMNS
        totals, rights = registers(Element, results), registers(Element, _COLUMNS)
        for slot in range(results):
            totals[slot] = zero

        for done in range(0, k, _DEPTH):
            depth = min(k - done, _DEPTH)
            stage(memory, a, done, depth, shared_a)
            stage(memory, b, done, depth, shared_b)
            cuda.syncwarp(WHOLE_WARP)
            for d in range(depth):
                copy_vector(rights, 0, slices, shared_b + d * _PITCH + first_column, _COLUMNS)
                for row in range(_ROWS):
                    factor = slices[shared_a + d * _PITCH + first_row + row * _ROW_LANES]
                    for column in range(_COLUMNS):
                        totals[column * _ROWS + row] += factor * rights[column]
            cuda.syncwarp(WHOLE_WARP)

        c_column = _field(table, _ROW_OF.c_column, product)
        c = _field(table, _ROW_OF.c, product) - table.origin + top + left * c_column
        alpha = memory[(_ROW_OF.alpha * table.size + product) * per_integer]
        beta = memory[(_ROW_OF.beta * table.size + product) * per_integer]
        # From sm_100 on, NVVM does not unroll a loop this long, and a subscript that varied would
        # put `totals` in memory. So each turn stores the first column and moves the others up.
        for j in range(first_column, min(first_column + _COLUMNS, b.width)):
            for row in range(_ROWS):
                i = first_row + row * _ROW_LANES
                if i < a.width:
                    position, total = c + i + j * c_column, alpha * totals[row]
                    memory[position] = total if beta == zero else total + beta * memory[position]
            for slot in range(results - _ROWS):
                totals[slot] = totals[slot + _ROWS]

    return multiply_tiles
