"""The raw material of kernels: arrays, and the structure of one compressed sparse matrix."""

from typing import Any, TypeAlias

import numpy as np

from msparse._plans import PlanCache

Array: TypeAlias = Any  # a NumPy array on the CPU, its counterpart on another device
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Scale: TypeAlias = tuple[Any, Any] | None  # (alpha, beta) in the result's dtype; None is (1, 0)

INT32_MAX = 2**31 - 1
_POINTERS_PER_ITEM, _FEW_POINTERS = 32, 1 << 21


def position_dtype(largest: int) -> DType:
    """The dtype in which kernels hold indices and offsets up to `largest`."""
    return np.dtype(np.int32 if largest <= INT32_MAX else np.int64)


class Structure(PlanCache):
    """Valid, immutable row pointers and column indices, with the plans derived from them."""

    __slots__ = ("columns", "indices", "indptr", "nnz", "rows")

    def __init__(self, indptr: Array, indices: Array, columns: int) -> None:
        super().__init__()
        self.rows: int = len(indptr) - 1
        self.columns = columns
        self.nnz: int = len(indices)
        self.indptr = indptr.astype(position_dtype(self.nnz), copy=False)
        self.indices = indices.astype(position_dtype(columns), copy=False)

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes

    def _admits(self, plan: Any) -> bool:
        return is_in_proportion(plan, self.nnz + self.rows)


def is_in_proportion(plan: Any, items: int) -> bool:
    """Whether a plan for so many entries and rows has no pointers for a long, empty axis."""
    parts = plan if isinstance(plan, tuple) else [plan]
    structures = (getattr(part, "structure", part) for part in parts)
    most = max(_POINTERS_PER_ITEM * items, _FEW_POINTERS)
    return all(each.rows <= most for each in structures if isinstance(each, Structure))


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
