"""Types and helpers for the NumPy and CuPy arrays that kernels take."""

import math
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy array on the CPU, its counterpart on another device
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Scale: TypeAlias = tuple[Any, Any] | None  # (alpha, beta) in the result's dtype; None is (1, 0)

INT32_MAX = 2**31 - 1


def position_dtype(largest: int) -> DType:
    """The dtype in which kernels hold indices and offsets up to `largest`."""
    return np.dtype(np.int32 if largest <= INT32_MAX else np.int64)


def first_true(mask: Array) -> int | None:
    """The first flat position at which `mask` holds, if there is one."""
    return int(mask.argmax()) if mask.any() else None


def overlaps_itself(array: Array) -> bool:
    """Whether two elements share memory, as in a broadcast array or a sliding window."""
    if array.flags.c_contiguous or not array.size:
        return False
    pairs = zip(array.strides, array.shape, strict=True)
    axes = sorted((abs(stride), extent) for stride, extent in pairs if extent > 1)
    span, is_nested = array.itemsize, True
    for stride, extent in axes:
        is_nested &= stride >= span
        span += stride * (extent - 1)
    if is_nested or array.nbytes > span:
        return not is_nested
    # Strides from `as_strided` can interleave without overlapping, so compare every offset.
    offsets = sum(np.ix_(*(stride * np.arange(extent) for stride, extent in axes)))
    return bool((np.diff(np.sort(offsets, axis=None)) < array.itemsize).any())


def enumerate_runs(counts: Array) -> tuple[Array, Array]:
    """For runs of these lengths laid end to end: each item's run, and its place in the run."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def as_rows(values: Array) -> Array:
    """Values with their dense axes flattened into one, as the kernels take them."""
    return values.reshape(len(values), math.prod(values.shape[1:]))
