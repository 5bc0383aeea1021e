"""Sums of stored values. They accumulate in 64 bits, whatever the dtype of the result.

Values have one row for each entry, and as many columns as an entry holds numbers.
"""

import math
from typing import NamedTuple

from numba import intp

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import widest_dtype
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import Number, accumulate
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
    terms = contiguous(values).reshape(-1), order, zero
    _sum_segments(len(out), offsets, values.size + out.size, offsets, terms, width, out.reshape(-1))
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
    _sum_columns(parts, None, 2 * values.size, *operands)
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
    """How many sums to keep for each column. It sets the bits, so it ignores the thread count."""
    per_column = matrix.nnz // max(matrix.columns, 1024)
    if per_column < 2:
        return 1
    affordable = max(per_column // _ENTRIES_PER_PARTIAL_SUM, 2)
    return min(1 << (affordable.bit_length() - 1), _MAX_PARTS)


class _Terms(NamedTuple):
    values: Array
    order: Array | None
    zero: Number  # in the dtype of the totals


@ParallelKernel
def _sum_segments(
    segments: range, offsets: Array, terms: _Terms, width: int | None, out: Array
) -> None:
    """Add up each segment of `values[order]`, which has rows of `width`."""
    values, order, zero = terms
    stride = 1 if width is None else width  # None compiles the common case without its loop
    for segment in segments:
        for column in range(stride):
            k, end = intp(offsets[segment]), offsets[segment + 1]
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
    parts: range, values: Array, width: int | None, indices: Array, partial: Array
) -> None:
    """Add up each part's share of the entries by column, in its own row of `partial`."""
    stride = 1 if width is None else width
    nnz, count = len(indices), len(partial)
    for part in parts:
        totals = partial[part]
        for slot in range(len(totals)):
            totals[slot] = 0
        for entry in range(nnz * part // count, nnz * (part + 1) // count):
            for column in range(stride):
                slot = indices[entry] * stride + column
                totals[slot] = accumulate(totals[slot], values[entry * stride + column])


@ParallelKernel
def _add_parts(slots: range, others: Array, totals: Array) -> None:
    """`totals += others[0]`, then `others[1]`, and so on."""
    for part in range(len(others)):
        for slot in slots:
            totals[slot] = accumulate(totals[slot], others[part, slot])
