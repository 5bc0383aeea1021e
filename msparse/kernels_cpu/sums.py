"""Sums of stored values. They accumulate in 64 bits, whatever the dtype of the result.

Values have one row for each entry, and as many columns as an entry holds numbers.
"""

import math
from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import widest_dtype
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import accumulate
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.convert import cast
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous, empty

_MAX_PARTS = 8
_ENTRIES_PER_PARTIAL_SUM = 16  # another part has to earn the zeroing and merging of its sums


@deferring(arithmetic.row_sums)
def row_sums(matrix: CSRIndex, values: Array, order: Array | None, dtype: DType) -> Array:
    """Row `i` is the sum of row `i` of a matrix that holds `values[order]`."""
    out, offsets = empty((matrix.rows, values.shape[1]), dtype), matrix.indptr
    zero = widest_dtype(dtype).type(0)
    width = None if values.shape[1] == 1 else values.shape[1]
    operands = contiguous(values).reshape(-1), width, offsets, order, zero, out.reshape(-1)
    _sum_segments(len(out), offsets, values.size + out.size, *operands)
    return out


def column_sums(matrix: CSRIndex, values: Array, dtype: DType) -> Array:
    """Row `j` is the sum of the values in column `j`."""
    return _column_sums(matrix, values, dtype, part_count(matrix))


@deferring(arithmetic.column_sums)
def _column_sums(matrix: CSRIndex, values: Array, dtype: DType, parts: int) -> Array:
    width = None if values.shape[1] == 1 else values.shape[1]
    shape = matrix.columns, values.shape[1]
    partial = empty((parts, math.prod(shape)), widest_dtype(dtype))
    operands = contiguous(values).reshape(-1), width, matrix.indices, partial
    _sum_columns(parts, None, 2 * values.size if parts > 1 else 0, *operands)
    add_parts(partial[0], partial[1:])
    totals = partial[0].reshape(shape)
    return totals if parts == 1 and dtype == totals.dtype else cast(totals, dtype)


def add_parts(totals: Array, others: Array) -> None:
    """Add the rows of `others` to `totals`, in order."""
    if len(others):
        _add_parts(len(totals), None, others.size, others, totals)


def total(values: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    """The sum in `dtype` of a dense array over `axes`, which are kept."""
    return values.sum(axes, dtype, keepdims=True)


def part_count(matrix: CSRIndex) -> int:
    """How many sums to keep for each column. The threads, which could change bits, have no say."""
    per_column = matrix.nnz // max(matrix.columns, 1024)
    if per_column < 2:
        return 1
    affordable = max(per_column // _ENTRIES_PER_PARTIAL_SUM, 2)
    return min(1 << (affordable.bit_length() - 1), _MAX_PARTS)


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
            k, end = np.intp(offsets[segment]), offsets[segment + 1]
            a = b = c = d = zero  # four totals, so that an addition need not wait for another
            while k + 4 <= end:
                a = accumulate(a, values[_entry(order, k) * stride + column])
                b = accumulate(b, values[_entry(order, k + 1) * stride + column])
                c = accumulate(c, values[_entry(order, k + 2) * stride + column])
                d = accumulate(d, values[_entry(order, k + 3) * stride + column])
                k += 4
            while k < end:
                a = accumulate(a, values[_entry(order, k) * stride + column])
                k += 1
            out[segment * stride + column] = (a + b) + (c + d)


@inlined
def _entry(order: Array | None, position: int) -> int:
    return position if order is None else order[position]


@ParallelKernel
def _sum_columns(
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
        for slot in range(len(totals)):
            totals[slot] = 0
        for entry in range(nnz * part // parts, nnz * (part + 1) // parts):
            for column in range(stride):
                slot = indices[entry] * stride + column
                totals[slot] = accumulate(totals[slot], values[entry * stride + column])


@ParallelKernel
def _add_parts(worker: int, start: int, stop: int, others: Array, totals: Array) -> None:
    for part in range(len(others)):
        for slot in range(start, stop):
            totals[slot] = accumulate(totals[slot], others[part, slot])
