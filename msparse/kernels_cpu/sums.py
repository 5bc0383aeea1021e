"""Sums of stored values. They accumulate in 64 bits, whatever the dtype of the result.

Values have one row for each entry, and as many columns as an entry holds numbers.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import widest_dtype
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import Number, accumulate
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.compiler.unrolling import in_batches
from msparse.kernels_cpu.convert import cast
from msparse.kernels_cpu.sharing import reduced
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous, empty

_USUAL_PARTS, _MOST_PARTS = 8, 64
_ENTRIES_PER_PARTIAL_SUM = 16  # another part has to earn the zeroing and merging of its sums
_MANY_ENTRIES = 1 << 21  # that repay many threads, and so are given more parts
_SAMPLE_ENTRIES = 1024
_MERGED_SLOTS = 1024  # that stay in the first-level cache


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
    size, wide = math.prod(shape), widest_dtype(dtype)
    totals, others = empty((size,), wide), empty((parts - 1, size), wide)
    operands = contiguous(values).reshape(-1), width, matrix.indices, totals, others
    _sum_columns(parts, None, 2 * values.size, *operands)
    add_parts(totals, others)
    return (totals if dtype == wide else cast(totals, dtype)).reshape(shape)


def add_parts(totals: Array, others: Array) -> None:
    """Add the rows of `others` to `totals`, in order."""
    if len(others):
        _add_parts(len(totals), None, others.size, others, totals)


def total(values: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    """The sum in `dtype` of a dense array over `axes`, which are kept."""
    return reduced(np.add, values, axes, dtype)


def part_count(matrix: CSRIndex) -> int:
    """How many sums to keep for each column. It sets the bits, so it ignores the thread count."""
    per_column = matrix.nnz // max(matrix.columns, 1024)
    if per_column < 2:
        return 1
    affordable = min(max(per_column // _ENTRIES_PER_PARTIAL_SUM, 2), _USUAL_PARTS)
    if matrix.nnz >= _MANY_ENTRIES and _is_scattered(matrix):
        affordable = min(max(affordable, math.isqrt(4 * per_column // 3)), _MOST_PARTS)
    return 1 << (affordable.bit_length() - 1)


def _is_scattered(matrix: CSRIndex) -> bool:
    """Whether entries seldom share a cache line of sums. Beside those, more parts cost little."""
    lines = matrix.indices[matrix.nnz // 2 :][:_SAMPLE_ENTRIES] >> 3
    return bool(np.count_nonzero(np.diff(lines)) > 0.9 * len(lines))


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
    parts: range, values: Array, width: int | None, indices: Array, out: Array, others: Array
) -> None:
    """Add up each part's entries by column: the first in `out`, the rest in `others`."""
    nnz, count = len(indices), len(others) + 1
    for part in parts:
        totals = others[part - 1] if part else out
        for slot in range(len(totals)):
            totals[slot] = 0
        _add_values(indices, nnz * part // count, nnz * (part + 1) // count, values, width, totals)


@functools.partial(in_batches, streams=True)
def _add_values(entry: int, column: int, values: Array, width: int | None, totals: Array) -> None:
    stride = 1 if width is None else width
    for k in range(stride):
        slot = column * stride + k
        totals[slot] = accumulate(totals[slot], values[entry * stride + k])


@ParallelKernel
def _add_parts(slots: range, others: Array, totals: Array) -> None:
    """`totals += others[0]`, then `others[1]`, and so on."""
    for first in range(slots.start, slots.stop, _MERGED_SLOTS):
        for part in range(len(others)):
            for slot in range(first, min(first + _MERGED_SLOTS, slots.stop)):
                totals[slot] = accumulate(totals[slot], others[part, slot])
