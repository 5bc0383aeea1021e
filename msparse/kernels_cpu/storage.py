"""Arrays in host memory."""

import ctypes
import math

import numpy as np

from msparse._base.arrays import Array, DType, Shape
from msparse._base.memory import UNCHECKED_BYTES, host_room, require_memory
from msparse.kernels_cpu import recycling
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.deferral import afford, deferring
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE
from msparse.kernels_cpu.compiler.jit import ParallelKernel

xp = np  # the namespace that does dense work on this device

_SMALL_BYTES = 1 << 14  # below this, aligning costs more than it gains
_COPIED_BYTES = 1 << 15  # copying so few to compare them is quicker than a launch
_COMPARED = 1 << 14  # bytes between looks at whether another thread has found a difference
_TILE, _BLOCK = 64, 8  # the sides of the squares in which an array is transposed


def require_bytes(nbytes: int, what: str) -> None:
    require_memory(nbytes, what)


def require_room(shape: Shape, dtype: DType) -> None:
    """Raise MemoryError if such an array cannot fit."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes > UNCHECKED_BYTES and nbytes > host_room():  # naming it is slow
        require_memory(nbytes, f"a {dtype} array of shape {shape}")


def release_memory() -> None:
    """Return what is kept for later results."""
    recycling.release_spares()


def empty(shape: Shape, dtype: DType) -> Array:
    """An uninitialised array. It starts on a cache line, so that its rows straddle fewer."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _SMALL_BYTES:
        return np.empty(shape, dtype)
    if nbytes > UNCHECKED_BYTES:
        require_room(shape, dtype)
    if nbytes >= recycling.LEAST_BYTES:
        return np.ndarray(shape, dtype, recycling.take(nbytes, dtype))
    return np.empty(shape, dtype) if len(shape) == 1 else aligned_empty(shape, dtype)


def aligned_empty(shape: Shape, dtype: DType) -> Array:
    block = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(block.data))  # block.ctypes is slower
    return np.ndarray(shape, dtype, block, -address % CACHE_LINE)


def zeros(shape: Shape, dtype: DType) -> Array:
    require_room(shape, dtype)
    return np.zeros(shape, dtype)


def is_contiguous(array: Array) -> bool:
    """Whether `array` is laid out as kernels need."""
    return array.flags.c_contiguous and array.flags.aligned


def contiguous(array: Array) -> Array:
    """`array`, or a copy of it that is laid out as kernels need."""
    flags = array.flags
    if flags.carray or is_contiguous(array):
        return array
    result = empty(array.shape, array.dtype)
    is_transposed = array.ndim == 2 and flags.f_contiguous and flags.aligned
    if is_transposed and array.size > _SMALL_BYTES // 4 and array.itemsize <= 8:
        _transpose(array.T, result)
    else:
        result[...] = array
    return result


def as_bits(array: Array) -> Array:
    """A view for kernels that only move elements, and so compile once for each item size."""
    return array if array.itemsize == 16 else array.view(f"u{array.itemsize}")


def read_only(array: Array) -> Array:
    """A view that refuses writes, and that `setflags` cannot unlock."""
    return np.asarray(memoryview(array).toreadonly())


def is_writable(array: Array) -> bool:
    return array.flags.writeable


def may_overlap(first: Array, second: Array) -> bool:
    return np.may_share_memory(first, second)


def same_bits(first: Array, second: Array) -> bool:
    """Whether two arrays of one shape and dtype hold the same bytes."""
    if first.nbytes <= _COPIED_BYTES:
        return first.tobytes() == second.tobytes()
    return _same_bytes(*(contiguous(it).reshape(-1).view(np.uint8) for it in (first, second)))


def _same_bytes_in_numpy(first: Array, second: Array) -> bool:
    afford(len(first) / 8)
    return np.array_equal(first, second)


@deferring(_same_bytes_in_numpy)
def _same_bytes(first: Array, second: Array) -> bool:
    differs = np.zeros(1, bool)
    _compare_bytes(-(-len(first) // _COMPARED), None, len(first) // 16, first, second, differs)
    return not differs[0]


@ParallelKernel
def _compare_bytes(stretches: range, first: Array, second: Array, differs: Array) -> None:
    """Set `differs[0]` if any byte does, and then stop."""
    for stretch in stretches:
        if differs[0]:
            return
        start, bits = stretch * _COMPARED, np.uint8(0)
        for k in range(start, min(start + _COMPARED, len(first))):
            bits = np.uint8(bits | (first[k] ^ second[k]))
        if bits:
            differs[0] = True


def from_host(array: Array) -> Array:
    return array


def to_host(array: Array) -> Array:
    return array


def _transpose_in_numpy(source: Array, out: Array) -> None:
    afford(2 * out.size)
    out[...] = source.T


@deferring(_transpose_in_numpy)
def _transpose(source: Array, out: Array) -> None:
    tiles = math.prod(-(-extent // _TILE) for extent in out.shape)
    _transpose_tiles(tiles, None, out.size // 2, as_bits(source), as_bits(out))


@ParallelKernel
def _transpose_tiles(tiles: range, source: Array, out: Array) -> None:
    """`out[:] = source.T`, by tiles for the cache and blocks for the registers."""
    rows, columns = out.shape
    across = -(-columns // _TILE)
    for tile in tiles:
        top, left = tile // across * _TILE, tile % across * _TILE
        bottom, right = min(top + _TILE, rows), min(left + _TILE, columns)
        if min(rows, columns) < _BLOCK:
            for row in range(top, bottom):
                for column in range(left, right):
                    out[row, column] = source[column, row]
            continue
        for block_top in range(top, bottom, _BLOCK):
            for block_left in range(left, right, _BLOCK):
                # A block at the edge overlaps its neighbour.
                row, column = min(block_top, rows - _BLOCK), min(block_left, columns - _BLOCK)
                origin, destination = (column * rows + row, rows), (row * columns + column, columns)
                simd.transpose(_BLOCK, source, origin, out, destination)
