"""A layout for banded matrices and stencils whose values are frozen.

Each slice of eight consecutive rows is stored as its occupied diagonals, padded with zeros. A
diagonal needs one column index instead of eight, and reads the vector with one load.
"""

import functools
from collections.abc import Callable

import numpy as np

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import Structure
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.row_dot import row_dot, store_scaled
from msparse.kernels_cpu.storage import empty

_HEIGHT = 8
_BYTES_PER_ENTRY = 14  # padding may swell a slice to this before plain rows are faster
_COVERAGE = 0.5  # the share of the entries that must lie in such slices
_AHEAD = 64  # diagonals
_EXHAUSTED = np.iinfo(np.int64).max


def mv_by_diagonals(matrix: Structure, values: Array) -> Callable[..., None] | None:
    """`mv` for floats in sorted rows, less its matrix and values. None with too few diagonals.

    Slice `s` owns diagonals `offsets[s]:offsets[s + 1]`; with none, it is read as plain rows.
    """
    entries_before = np.append(matrix.indptr[:-1:_HEIGHT], matrix.nnz)
    slices = len(entries_before) - 1
    entries = np.diff(entries_before)
    threads = worker_count(matrix.nnz)
    cursors = np.empty((threads, 4 * _HEIGHT), np.int64)
    rows = matrix.indptr, matrix.indices, cursors

    counts = entries * _BYTES_PER_ENTRY // (_HEIGHT * values.itemsize)
    _count(slices, entries_before, matrix.nnz, *rows, matrix.columns, counts, threads=threads)
    if entries[counts > 0].sum() <= _COVERAGE * matrix.nnz:
        return None

    offsets = np.append(0, np.cumsum(counts))
    first_columns = np.empty(offsets[-1], matrix.indices.dtype)
    padded = empty((offsets[-1], _HEIGHT), values.dtype)
    layout = offsets, first_columns, padded
    _fill(slices, offsets, matrix.nnz, *rows, values, *layout, threads=threads)
    work_before = np.append(0, np.cumsum(np.where(counts > 0, 2 * counts, entries)))
    plain = matrix.indptr, matrix.indices, values
    return functools.partial(_multiply, slices, work_before, matrix.nnz // 2, *layout, *plain)


@inlined
def _next_diagonal(indptr: Array, indices: Array, first_row: int, cursors: Array) -> int:
    """The column, in the slice's first row, of the leftmost diagonal with unread entries."""
    leftmost = _EXHAUSTED
    for lane in range(_HEIGHT):
        if cursors[lane] < indptr[first_row + lane + 1]:
            leftmost = min(leftmost, indices[cursors[lane]] - lane)
    return leftmost


@inlined
def _is_on_diagonal(indices: Array, cursor: int, row_end: int, column: int) -> bool:
    return cursor < row_end and indices[cursor] == column


@ParallelKernel
def _count(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    scratch: Array,
    columns: int,
    counts: Array,
) -> None:
    """Replace each slice's allowance of diagonals by their number, or by 0 if it is unsuited."""
    cursors = scratch[worker]
    for piece in range(start, stop):
        first_row = piece * _HEIGHT
        allowance, counts[piece] = counts[piece], 0
        if first_row + _HEIGHT >= len(indptr):
            continue
        for lane in range(_HEIGHT):
            cursors[lane] = indptr[first_row + lane]
        for count in range(allowance + 1):
            column = _next_diagonal(indptr, indices, first_row, cursors)
            if column == _EXHAUSTED:
                counts[piece] = count
            if not 0 <= column <= columns - _HEIGHT:
                break
            for lane in range(_HEIGHT):
                row_end = indptr[first_row + lane + 1]
                cursors[lane] += _is_on_diagonal(indices, cursors[lane], row_end, column + lane)


@ParallelKernel
def _fill(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    scratch: Array,
    values: Array,
    offsets: Array,
    first_columns: Array,
    padded: Array,
) -> None:
    cursors = scratch[worker]
    for piece in range(start, stop):
        if offsets[piece] == offsets[piece + 1]:
            continue
        first_row = piece * _HEIGHT
        for lane in range(_HEIGHT):
            cursors[lane] = indptr[first_row + lane]
        for diagonal in range(offsets[piece], offsets[piece + 1]):
            column = _next_diagonal(indptr, indices, first_row, cursors)
            first_columns[diagonal] = column
            for lane in range(_HEIGHT):
                padded[diagonal, lane] = 0
                row_end = indptr[first_row + lane + 1]
                if _is_on_diagonal(indices, cursors[lane], row_end, column + lane):
                    padded[diagonal, lane] = values[cursors[lane]]
                    cursors[lane] += 1


@ParallelKernel
def _multiply(
    worker: int,
    start: int,
    stop: int,
    offsets: Array,
    first_columns: Array,
    padded: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    x: Array,
    out: Array,
    scale: Scale,
) -> None:
    for piece in range(start, stop):
        first_row = piece * _HEIGHT
        first, last = offsets[piece], offsets[piece + 1]
        # Two running totals, so that a multiply-add need not wait for the one before.
        even = odd = simd.zeros(x, _HEIGHT, 1)
        for diagonal in range(first, last):
            prefetch(padded, (diagonal + _AHEAD) * _HEIGHT)
            factors = simd.load(even, padded, diagonal * _HEIGHT, _HEIGHT)
            window = simd.load(even, x, first_columns[diagonal], _HEIGHT)
            even, odd = odd, simd.multiply_add(factors, window, even)
        totals = simd.multiply_add(1, even, odd)
        # Padding can only do harm by meeting NaN or infinity, and then it leaves a NaN.
        if first < last and not simd.has_nan(totals):
            simd.store_scaled(out, first_row, _HEIGHT, totals, scale)
            continue
        for row in range(first_row, min(first_row + _HEIGHT, len(out))):
            span = indptr[row], indptr[row], indptr[row + 1] - indptr[row]
            store_scaled(out, row, row_dot(values, None, x, indices, span, None), scale)
