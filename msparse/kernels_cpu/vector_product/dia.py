"""Sliced DIA: a layout for banded matrices and stencils whose values are frozen.

Each slice of eight consecutive rows is stored as its occupied diagonals, padded with zeros. A
diagonal needs one column index instead of eight, and reads the vector with one load.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.matrices import CSR, Sparsity, csr, sparsity
from msparse.kernels_cpu.row_dot import store_row_product
from msparse.kernels_cpu.storage import empty
from msparse.kernels_cpu.vector_product.row_order import SLICE_ROWS

_BYTES_PER_ENTRY = 14  # padding may swell a slice to this before plain rows are faster
_COVERAGE = 0.5  # the share of the entries that must lie in such slices
_AHEAD = 64  # diagonals
_EXHAUSTED = np.iinfo(np.int64).max


class _Diagonals(NamedTuple):
    """Slice `s` owns diagonals `offsets[s]:offsets[s + 1]`. With none, it is read as plain rows."""

    offsets: Array
    first_columns: Array  # of each diagonal, in the slice's first row
    padded: Array  # a row of values for each diagonal


def bind_dia(matrix: CSRIndex, values: Array) -> Callable[..., None] | None:
    """Lay out floats in sorted rows, or return None if too few of them lie on shared diagonals."""
    entries_before = np.append(matrix.indptr[:-1:SLICE_ROWS], matrix.indptr[-1])
    slices = len(entries_before) - 1
    entries = np.diff(entries_before)
    threads = worker_count(matrix.nnz)
    cursors = np.empty((threads, 4 * SLICE_ROWS), np.int64)

    counts = entries * _BYTES_PER_ENTRY // (SLICE_ROWS * values.itemsize)
    operands = sparsity(matrix), matrix.columns, cursors, counts
    _count_diagonals(slices, entries_before, matrix.nnz, *operands, threads=threads)
    if entries[counts > 0].sum() <= _COVERAGE * matrix.nnz:
        return None

    offsets = np.append(0, np.cumsum(counts))
    first_columns = np.empty(offsets[-1], matrix.indices.dtype)
    padded = empty((offsets[-1], SLICE_ROWS), values.dtype)
    layout, plain = (offsets, first_columns, padded), csr(matrix, values)
    _fill_dia(slices, offsets, matrix.nnz, plain, cursors, layout, threads=threads)
    work_before = np.append(0, np.cumsum(np.where(counts > 0, 2 * counts, entries)))
    return functools.partial(_mv_dia, slices, work_before, matrix.nnz // 2, layout, plain)


@inlined
def _next_diagonal(indptr: Array, indices: Array, first_row: int, cursors: Array) -> int:
    """The column, in the slice's first row, of the leftmost diagonal with unread entries."""
    leftmost = _EXHAUSTED
    for lane in range(SLICE_ROWS):
        if cursors[lane] < indptr[first_row + lane + 1]:
            leftmost = min(leftmost, indices[cursors[lane]] - lane)
    return leftmost


@inlined
def _is_on_diagonal(indices: Array, cursor: int, row_end: int, column: int) -> bool:
    return cursor < row_end and indices[cursor] == column


@ParallelKernel
def _count_diagonals(
    slices: range, worker: int, matrix: Sparsity, columns: int, scratch: Array, counts: Array
) -> None:
    """Replace each slice's allowance of diagonals by their number, or by 0 if it is unsuited."""
    indptr, indices = matrix
    cursors = scratch[worker]
    for piece in slices:
        first_row = piece * SLICE_ROWS
        allowance, counts[piece] = counts[piece], 0
        if first_row + SLICE_ROWS >= len(indptr):
            continue
        for lane in range(SLICE_ROWS):
            cursors[lane] = indptr[first_row + lane]
        for count in range(allowance + 1):
            column = _next_diagonal(indptr, indices, first_row, cursors)
            if column == _EXHAUSTED:
                counts[piece] = count
            if not 0 <= column <= columns - SLICE_ROWS:
                break
            for lane in range(SLICE_ROWS):
                row_end = indptr[first_row + lane + 1]
                cursors[lane] += _is_on_diagonal(indices, cursors[lane], row_end, column + lane)


@ParallelKernel
def _fill_dia(slices: range, worker: int, matrix: CSR, scratch: Array, layout: _Diagonals) -> None:
    """Copy each slice's entries to its diagonals, from the left to the right."""
    (indptr, indices, values), (offsets, first_columns, padded) = matrix, layout
    cursors = scratch[worker]
    for piece in slices:
        if offsets[piece] == offsets[piece + 1]:
            continue
        first_row = piece * SLICE_ROWS
        for lane in range(SLICE_ROWS):
            cursors[lane] = indptr[first_row + lane]
        for diagonal in range(offsets[piece], offsets[piece + 1]):
            column = _next_diagonal(indptr, indices, first_row, cursors)
            first_columns[diagonal] = column
            for lane in range(SLICE_ROWS):
                padded[diagonal, lane] = 0
                row_end = indptr[first_row + lane + 1]
                if _is_on_diagonal(indices, cursors[lane], row_end, column + lane):
                    padded[diagonal, lane] = values[cursors[lane]]
                    cursors[lane] += 1


@ParallelKernel
def _mv_dia(
    slices: range, layout: _Diagonals, matrix: CSR, x: Array, out: Array, scale: Scale
) -> None:
    """mv, with one multiply-add for each diagonal of a slice."""
    offsets, first_columns, padded = layout
    for piece in slices:
        first_row = piece * SLICE_ROWS
        first, last = offsets[piece], offsets[piece + 1]
        # Two running totals, so that a multiply-add need not wait for the one before.
        even = odd = simd.zeros(x, SLICE_ROWS, 1)
        for diagonal in range(first, last):
            prefetch(padded, (diagonal + _AHEAD) * SLICE_ROWS)
            factors = simd.load(even, padded, diagonal * SLICE_ROWS, SLICE_ROWS)
            window = simd.load(even, x, first_columns[diagonal], SLICE_ROWS)
            even, odd = odd, simd.multiply_add(factors, window, even)
        totals = simd.multiply_add(1, even, odd)
        # Padding can only do harm by meeting NaN or infinity, and then it leaves a NaN.
        if first < last and not simd.has_nan(totals):
            simd.store_scaled(out, first_row, SLICE_ROWS, totals, scale)
            continue
        for row in range(first_row, min(first_row + SLICE_ROWS, len(out))):
            store_row_product(row, matrix, x, out, scale)
