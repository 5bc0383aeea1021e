"""The raw material of kernels: arrays, and the structure of one compressed sparse matrix."""

import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any  # a NumPy array on the CPU, its counterpart on another device
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Scale: TypeAlias = tuple[Any, Any] | None  # (alpha, beta) in the result's dtype; None is (1, 0)

_Plan = TypeVar("_Plan")
INT32_MAX = 2**31 - 1
_USES_BEFORE_TUNING = 2


def position_dtype(largest: int) -> DType:
    """The dtype in which kernels hold indices and offsets up to `largest`."""
    return np.dtype(np.int32 if largest <= INT32_MAX else np.int64)


class Structure:
    """Valid, immutable row pointers and column indices, with the plans derived from them."""

    __slots__ = ("columns", "indices", "indptr", "nnz", "plans", "rows")

    def __init__(self, indptr: Array, indices: Array, columns: int) -> None:
        self.rows: int = len(indptr) - 1
        self.columns = columns
        self.nnz: int = len(indices)
        self.indptr = indptr.astype(position_dtype(self.nnz), copy=False)
        self.indices = indices.astype(position_dtype(columns), copy=False)
        self.plans: dict[Hashable, Any] = {}

    def plan(self, build: Callable[["Structure"], _Plan]) -> _Plan:
        """`build(self)`, computed once."""
        try:
            return self.plans[build]
        except KeyError:
            return self.plans.setdefault(build, build(self))

    def plan_once_reused(self, build: Callable[..., _Plan], *arguments: Hashable) -> _Plan | None:
        """A plan that costs several products, or None until the pattern shows that it is reused."""
        key = (build, *arguments) if arguments else build
        if key in self.plans:
            return self.plans[key]
        uses = self.plans["uses", key] = self.plans.get(("uses", key), 0) + 1
        if uses <= _USES_BEFORE_TUNING:
            return None
        return self.plans.setdefault(key, build(self, *arguments))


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
    # Only hand-made strides interleave, and they may yet miss each other.
    offsets = sum(np.ix_(*(stride * np.arange(extent) for stride, extent in axes)))
    return bool((np.diff(np.sort(offsets, axis=None)) < array.itemsize).any())


def is_from_torch(value: object, class_name: str) -> bool:
    """Whether `value` is of that class of PyTorch's, which this does not import."""
    return isinstance(value, getattr(sys.modules.get("torch"), class_name, ()))
