"""Device functions for threads that work together, and the types in which they compute."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from msparse._base.arrays import Array, DType
from msparse.kernels_cuda.compiler.intrinsics import VECTOR_BYTES
from msparse.kernels_cuda.runtime import WARP, cuda, device_function

Scalar: TypeAlias = complex  # a number of any dtype: type checkers accept int and float for it

WHOLE_WARP = 0xFFFFFFFF
_MOST_ADJACENT = 4


def total_dtype(dtype: DType) -> DType:
    """The dtype of a running sum. Cast back, an int64 gives what integers or booleans would."""
    return np.dtype(np.int64) if dtype.kind in "biu" else dtype


def lanes_for(items: int) -> int:
    """The power of two, from 2 to a warp, that has a lane for each item."""
    return min(1 << max(items - 1, 1).bit_length(), WARP)


def adjacent_for(dtype: DType, *offsets: int) -> int:
    """The most columns that a lane can load at once, if each load must divide these offsets."""
    return math.gcd(_MOST_ADJACENT, VECTOR_BYTES // dtype.itemsize, *offsets)


@device_function
def group_mask(lanes: int) -> int:
    """The bits of the `lanes` neighbouring lanes that this thread is one of."""
    return ((1 << lanes) - 1) << (int(cuda.laneid) & -lanes)


@device_function
def lowest_bit(bits: int) -> int:
    """The position of the lowest set bit of a 32-bit word."""
    return cuda.popc(np.uint32(~bits & (bits - 1)))


@functools.cache
def shuffle_for(dtype: DType) -> Callable[[int, Scalar, int], Scalar]:
    """`shuffle(mask, value, lane)`: the value in that lane of the warp."""
    Number = dtype.type

    @device_function
    def shuffle(mask: int, value: Scalar, lane: int) -> Scalar:
        return cuda.shfl_sync(mask, value, lane)

    @device_function
    def shuffle_parts(mask: int, value: Scalar, lane: int) -> Scalar:
        real = cuda.shfl_sync(mask, value.real, lane)
        return Number(complex(real, cuda.shfl_sync(mask, value.imag, lane)))

    return shuffle_parts if dtype.kind == "c" else shuffle


@functools.cache
def group_sum_for(dtype: DType) -> Callable[[Scalar, int], Scalar]:
    """The sum of a value over each group of lanes. The whole warp calls it, idle lanes too."""
    shuffle = shuffle_for(dtype)

    @device_function
    def group_sum(total: Scalar, lanes: int) -> Scalar:
        distance = 1
        while distance < lanes:
            total += shuffle(WHOLE_WARP, total, cuda.laneid ^ distance)
            distance <<= 1
        return total

    return group_sum


@functools.cache
def divide_for(dtype: DType) -> Callable[[Scalar, Scalar], Scalar]:
    """A division that cannot raise. Numba's complex one would end its thread before a barrier."""
    Number = dtype.type

    @device_function
    def divide(dividend: Scalar, divisor: Scalar) -> Scalar:
        return dividend / divisor

    @device_function
    def divide_parts(dividend: Scalar, divisor: Scalar) -> Scalar:
        scale = max(abs(divisor.real), abs(divisor.imag))  # or the squares could overflow
        real, imaginary = divisor.real / scale, divisor.imag / scale
        turned = dividend * Number(complex(real, -imaginary))
        length = scale * (real * real + imaginary * imaginary)
        return Number(complex(turned.real / length, turned.imag / length))

    return divide_parts if dtype.kind == "c" else divide


@device_function
def lower_bound(ascending: Array, low: int, high: int, target: int) -> int:
    """The first position from `low` to `high` that holds at least `target`."""
    low, high = int(low), int(high)
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low
