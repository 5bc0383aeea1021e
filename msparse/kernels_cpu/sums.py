"""Sums of stored values. They accumulate in 64 bits, whatever the dtype of the result.

Values have one row for each entry, and as many columns as an entry holds numbers.
"""

from typing import Any

import numpy as np

from msparse._arrays import Array, DType, Structure
from msparse._dtypes import widest_dtype
from msparse.kernels_cpu.intrinsics import accumulate
from msparse.kernels_cpu.jit import ParallelKernel
from msparse.kernels_cpu.storage import contiguous, empty, zeros

_MAX_PARTS = 8
_ENTRIES_PER_PARTIAL_SUM = 8  # another part has to earn the zeroing and merging of its sums


def row_sums(matrix: Structure, values: Array, order: Array | None, dtype: DType) -> Array:
    """Row `i` is the sum of row `i` of a matrix that holds `values[order]`."""
    out, offsets = empty((matrix.rows, values.shape[1]), dtype), matrix.indptr
    zero = widest_dtype(dtype).type(0)
    width = None if values.shape[1] == 1 else values.shape[1]
    operands = contiguous(values).reshape(-1), width, offsets, order, zero, out.reshape(-1)
    _sum_segments(len(out), offsets, values.size + out.size, *operands)
    return out


def column_sums(matrix: Structure, values: Array, dtype: DType) -> Array:
    """Row `j` is the sum of the values in column `j`."""
    # The number of parts follows from the pattern, so the thread count cannot change the result.
    affordable = matrix.nnz // (_ENTRIES_PER_PARTIAL_SUM * max(matrix.columns, 1024))
    parts = min(1 << max(affordable.bit_length() - 1, 0), _MAX_PARTS)
    width = None if values.shape[1] == 1 else values.shape[1]
    partial = zeros((parts, matrix.columns * values.shape[1]), widest_dtype(dtype))
    operands = contiguous(values).reshape(-1), width, matrix.indices, partial
    _scatter_parts(parts, None, values.size if parts > 1 else 0, *operands)
    with np.errstate(all="ignore"):
        totals = partial.sum(axis=0) if parts > 1 else partial[0]
        return totals.astype(dtype, copy=False).reshape(matrix.columns, values.shape[1])


def total(values: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    """The sum of a dense array over `axes`, which are kept."""
    with np.errstate(all="ignore"):
        return values.sum(axes, widest_dtype(dtype), keepdims=True).astype(dtype, copy=False)


@ParallelKernel
def _sum_segments(
    worker: int,
    start: int,
    stop: int,
    values: Array,
    width: int | None,
    offsets: Array,
    order: Array | None,
    zero: Any,
    out: Array,
) -> None:
    stride = 1 if width is None else width  # None compiles the common case without its loop
    for segment in range(start, stop):
        for column in range(stride):
            even = odd = zero  # two totals, so that an addition need not wait for the one before
            for k in range(offsets[segment], offsets[segment + 1]):
                entry = k if order is None else order[k]
                even, odd = odd, accumulate(even, values[entry * stride + column])
            out[segment * stride + column] = even + odd


@ParallelKernel
def _scatter_parts(
    worker: int,
    start: int,
    stop: int,
    values: Array,
    width: int | None,
    indices: Array,
    partial: Array,
) -> None:
    stride = 1 if width is None else width
    nnz, parts = len(indices), len(partial)
    for part in range(start, stop):
        totals = partial[part]
        for entry in range(nnz * part // parts, nnz * (part + 1) // parts):
            for column in range(stride):
                slot = indices[entry] * stride + column
                totals[slot] = accumulate(totals[slot], values[entry * stride + column])
