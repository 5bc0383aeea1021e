"""mv for short rows: runs of rows of one length, each served by a loop unrolled for it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import Sparsity
from msparse.kernels_cpu.row_dot import Row, prefetch_value, row_dot, store_scaled
from msparse.kernels_cpu.vector_product.row_order import Operands, narrow_columns, rows_by_class

_WINDOW_WORK = 4096  # a window's values fit the first-level cache
_LONG_ROW = 32  # rows at least this long are not told apart by length
_UNROLLED = 8  # rows shorter than this
_CACHED_ENTRIES = 1 << 17
_ENTRIES_IN_A_LINE = 8  # of float64
_AHEAD = _WINDOW_WORK + 512  # the hardware cannot follow the jumps within a window


class _Runs(NamedTuple):
    """Run `r` visits `rows[bounds[r]:bounds[r + 1]]`, whose `columns` lie from `starts[r]` on."""

    bounds: Array
    starts: Array
    rows: Array
    indptr: Array  # of the values, which stay in their order
    columns: Array


def bind_by_length(matrix: CSRIndex) -> Callable[..., None]:
    """Sort the rows by length, and copy their columns in that order."""
    lengths = np.diff(matrix.indptr)
    bounds, rows = rows_by_class(matrix, np.minimum(lengths, _LONG_ROW), _WINDOW_WORK)
    offsets = np.zeros_like(matrix.indptr)
    np.cumsum(lengths[rows], out=offsets[1:])
    stored = narrow_columns(matrix)
    columns, work = np.empty_like(stored), matrix.nnz + matrix.rows
    _reorder_columns(matrix.rows, offsets, work, (matrix.indptr, stored), rows, (offsets, columns))
    starts = offsets[bounds]
    runs = bounds, starts, rows, matrix.indptr, columns
    ahead = _AHEAD if matrix.nnz > _CACHED_ENTRIES else None
    work_before = np.add(starts, bounds, dtype=np.int64)
    return functools.partial(_mv_by_length, len(bounds) - 1, work_before, work, runs, ahead)


@ParallelKernel
def _reorder_columns(visits: range, matrix: Sparsity, rows: Array, reordered: Sparsity) -> None:
    """Fill `reordered`, whose row pointers are known, with the columns of `rows`."""
    (indptr, columns), (offsets, out) = matrix, reordered
    for visit in visits:
        source, target = indptr[rows[visit]], offsets[visit]
        for k in range(offsets[visit + 1] - target):
            out[target + k] = columns[source + k]


@inlined
def _multiply_run(runs: _Runs, number: int, length: int, operands: Operands) -> None:
    """mv for a run whose rows all have this length."""
    values, order, x, out, scale = operands
    position = intp(runs.starts[number])
    for visit in range(runs.bounds[number], runs.bounds[number + 1]):
        row = runs.rows[visit]
        entries = Row(values, intp(runs.indptr[row]), runs.columns, position, length)
        store_scaled(out, row, row_dot(entries, order, x, None), scale)
        position += length


@ParallelKernel
def _mv_by_length(numbers: range, runs: _Runs, ahead: int | None, operands: Operands) -> None:
    """mv, one run after another."""
    (bounds, starts, rows, indptr, columns), (values, order, x, out, scale) = runs, operands
    for number in numbers:
        position, row = intp(starts[number]), rows[bounds[number]]
        length = indptr[row + 1] - indptr[row]
        if length >= _UNROLLED:
            for visit in range(bounds[number], bounds[number + 1]):
                row = rows[visit]
                first = intp(indptr[row])
                entries = Row(values, first, columns, position, indptr[row + 1] - first)
                store_scaled(out, row, row_dot(entries, order, x, ahead), scale)
                position += entries.length
            continue
        if ahead is not None:
            for entry in range(position + ahead, starts[number + 1] + ahead, _ENTRIES_IN_A_LINE):
                prefetch_value(values, order, entry)
                prefetch(columns, entry)
        # Each constant gives a loop of its own, with no branch in it.
        if length == 0:
            _multiply_run(runs, number, 0, operands)
        elif length == 1:
            _multiply_run(runs, number, 1, operands)
        elif length == 2:
            _multiply_run(runs, number, 2, operands)
        elif length == 3:
            _multiply_run(runs, number, 3, operands)
        elif length == 4:
            _multiply_run(runs, number, 4, operands)
        elif length == 5:
            _multiply_run(runs, number, 5, operands)
        elif length == 6:
            _multiply_run(runs, number, 6, operands)
        else:
            _multiply_run(runs, number, 7, operands)
