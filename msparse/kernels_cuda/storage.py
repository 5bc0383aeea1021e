"""Arrays in GPU memory, from CuPy's pool on the current device."""

import functools
import math
import weakref

from msparse._base.arrays import Array, DType, Shape
from msparse._base.memory import require_memory
from msparse.kernels_cuda.runtime import cupy, current_device
from msparse.kernels_cuda.streams import free_abandoned

xp = cupy  # the namespace that does dense work on this device

# CuPy has no read-only flag, so the arrays that own frozen memory are listed here, by identity.
_frozen: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


@functools.cache
def _capacity(device: int) -> int:
    return cupy.cuda.Device(device).mem_info[1]


def room() -> int:
    return _capacity(current_device())


def require_bytes(nbytes: int, what: str) -> None:
    require_memory(nbytes, what, room())


def require_room(shape: Shape, dtype: DType) -> None:
    """Raise MemoryError if such an array cannot fit."""
    free_abandoned()
    if (nbytes := math.prod(shape) * dtype.itemsize) > room():
        require_bytes(nbytes, f"a {dtype} array of shape {shape}")


def release_memory() -> None:
    """Return the blocks that CuPy's pool keeps for later arrays."""
    free_abandoned()
    cupy.get_default_memory_pool().free_all_blocks()


def empty(shape: Shape, dtype: DType) -> Array:
    require_room(shape, dtype)
    return cupy.empty(shape, dtype)


def zeros(shape: Shape, dtype: DType) -> Array:
    require_room(shape, dtype)
    return cupy.zeros(shape, dtype)


def is_contiguous(array: Array) -> bool:
    """Whether `array` is laid out as kernels need."""
    return array.flags.c_contiguous


def contiguous(array: Array) -> Array:
    """`array`, or a copy of it that is laid out as kernels need."""
    if array.flags.c_contiguous:
        return array
    require_room(array.shape, array.dtype)
    return array.copy(order="C")


def _owner(array: Array) -> Array:
    return array if array.base is None else array.base


def read_only(array: Array) -> Array:
    """Make msparse refuse writes to the memory of `array`, through any view of it."""
    _frozen[id(_owner(array))] = _owner(array)
    return array


def is_writable(array: Array) -> bool:
    return id(_owner(array)) not in _frozen


def same_bits(first: Array, second: Array) -> bool:
    """Whether two arrays of one shape and dtype hold the same bytes. It waits for the GPU."""
    left, right = (contiguous(it).reshape(-1).view(cupy.uint8) for it in (first, second))
    return bool((left == right).all())


def may_overlap(first: Array, second: Array) -> bool:
    """By address, since CuPy sees no overlap between arrays that were borrowed separately."""
    if not (first.size and second.size):
        return False
    (low, high), (other_low, other_high) = _bounds(first), _bounds(second)
    return low < other_high and other_low < high


def _bounds(array: Array) -> tuple[int, int]:
    low, high = array.data.ptr, array.data.ptr + array.itemsize
    for stride, extent in zip(array.strides, array.shape, strict=True):
        low, high = low + min(stride, 0) * (extent - 1), high + max(stride, 0) * (extent - 1)
    return low, high


def from_host(array: Array) -> Array:
    require_room(array.shape, array.dtype)
    return cupy.asarray(array, order="C", blocking=True)  # or pinned memory is read later


def to_host(array: Array) -> Array:
    return array.get()
