"""mv for short rows: runs of rows of one length, each served by a loop unrolled for it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.row_dot import prefetch_value, row_dot, store_scaled
from msparse.kernels_cpu.vector_product.row_order import narrow_columns, rows_by_class

_WINDOW_WORK = 4096  # a window's values fit the first-level cache
_LONG_ROW = 32  # rows at least this long are not told apart by length
_UNROLLED = 8  # rows shorter than this
_CACHED_ENTRIES = 1 << 17
_ENTRIES_IN_A_LINE = 8  # of float64
_AHEAD = _WINDOW_WORK + 512  # the hardware cannot follow the jumps within a window


def bind_by_length(matrix: CSRIndex) -> Callable[..., None]:
    """Sort the rows by length. Run `r` visits `rows[bounds[r]:bounds[r + 1]]`."""
    lengths = np.diff(matrix.indptr)
    bounds, rows = rows_by_class(matrix, np.minimum(lengths, _LONG_ROW), _WINDOW_WORK)
    offsets = np.zeros_like(matrix.indptr)
    np.cumsum(lengths[rows], out=offsets[1:])
    stored = narrow_columns(matrix)
    columns, work = np.empty_like(stored), matrix.nnz + matrix.rows
    _reorder_columns(matrix.rows, offsets, work, offsets, matrix.indptr, rows, stored, columns)
    starts = offsets[bounds]
    layout = bounds, starts, rows, matrix.indptr, columns
    ahead = _AHEAD if matrix.nnz > _CACHED_ENTRIES else None
    work_before = np.add(starts, bounds, dtype=np.int64)
    return functools.partial(_mv_by_length, len(bounds) - 1, work_before, work, *layout, ahead)


@ParallelKernel
def _reorder_columns(
    worker: int,
    start: int,
    stop: int,
    offsets: Array,
    indptr: Array,
    rows: Array,
    columns: Array,
    out: Array,
) -> None:
    for visit in range(start, stop):
        source, target = indptr[rows[visit]], offsets[visit]
        for k in range(offsets[visit + 1] - target):
            out[target + k] = columns[source + k]


@inlined
def _multiply_run(run: Any, length: int, order: Array | None, operands: Any, scale: Scale) -> None:
    first_visit, last_visit, position = run
    rows, indptr, columns, values, x, out = operands
    for visit in range(first_visit, last_visit):
        row = rows[visit]
        total = row_dot(values, order, x, columns, (np.intp(indptr[row]), position, length), None)
        store_scaled(out, row, total, scale)
        position += length


@ParallelKernel
def _mv_by_length(
    worker: int,
    start: int,
    stop: int,
    bounds: Array,
    starts: Array,
    rows: Array,
    indptr: Array,
    columns: Array,
    ahead: int | None,
    values: Array,
    order: Array | None,
    x: Array,
    out: Array,
    scale: Scale,
) -> None:
    operands = rows, indptr, columns, values, x, out
    for number in range(start, stop):
        position, row = np.intp(starts[number]), rows[bounds[number]]
        run, length = (bounds[number], bounds[number + 1], position), indptr[row + 1] - indptr[row]
        if length >= _UNROLLED:
            for visit in range(bounds[number], bounds[number + 1]):
                row = rows[visit]
                span = np.intp(indptr[row]), position, indptr[row + 1] - indptr[row]
                store_scaled(out, row, row_dot(values, order, x, columns, span, ahead), scale)
                position += span[2]
            continue
        if ahead is not None:
            for entry in range(position + ahead, starts[number + 1] + ahead, _ENTRIES_IN_A_LINE):
                prefetch_value(values, order, entry)
                prefetch(columns, entry)
        # Each constant gives a loop of its own, with no branch in it.
        if length == 0:
            _multiply_run(run, 0, order, operands, scale)
        elif length == 1:
            _multiply_run(run, 1, order, operands, scale)
        elif length == 2:
            _multiply_run(run, 2, order, operands, scale)
        elif length == 3:
            _multiply_run(run, 3, order, operands, scale)
        elif length == 4:
            _multiply_run(run, 4, order, operands, scale)
        elif length == 5:
            _multiply_run(run, 5, order, operands, scale)
        elif length == 6:
            _multiply_run(run, 6, order, operands, scale)
        else:
            _multiply_run(run, 7, order, operands, scale)
