"""Copying chosen rows or elements of a compressed matrix."""

from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import as_element, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.stand_ins import structure
from msparse.kernels_cpu.storage import as_bits, contiguous, empty

_ROW_WORK = 8  # finding a row, in multiply-adds
_ROWS_AHEAD = 8


@deferring(structure.take_rows)
def take_rows(matrix: CSRIndex, values: Array, rows: Array) -> tuple[CSRIndex, Array]:
    """The matrix of `rows`, which may repeat, and its part of the 2-D `values`."""
    starts, indptr = measure_rows(matrix.indptr, contiguous(rows))
    nnz, width = int(indptr[-1]), values.shape[1]
    indices, taken = empty((nnz,), matrix.indices.dtype), empty((nnz * width,), values.dtype)
    copy_rows(starts, indptr, matrix.indices, contiguous(values).reshape(-1), width, indices, taken)
    return CSRIndex(indptr, indices, matrix.columns), taken.reshape(nnz, width)


def measure_rows(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """Where each of `rows` starts, and their row pointers once they are taken."""
    count = len(rows)
    starts, pointers = np.empty(count, np.int64), np.empty(count + 1, np.int64)
    pointers[0] = 0
    _measure_rows(count, None, _ROW_WORK * count, indptr, rows, starts, pointers)
    return starts, pointers.cumsum(out=pointers)


def copy_rows(
    starts: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    width: int,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Copy the rows that `measure_rows` found. The values are flat, `width` for each entry."""
    work = _ROW_WORK * len(starts) + len(out_indices) + len(out_values)
    sources = indices, as_bits(values), None if width == 1 else width
    _copy_rows(
        len(starts), indptr, work, starts, indptr, *sources, out_indices, as_bits(out_values)
    )


@deferring(structure.look_up)
def look_up(matrix: CSRIndex, values: Array, rows: Array | range, columns: Array | range) -> Array:
    """The elements of a matrix with sorted rows and 1-D values. Ranges come in pairs, of step 1."""
    out = empty((len(rows),), values.dtype)
    cells: tuple[Any, ...]
    if isinstance(rows, range):
        cells = None, None, rows.start, columns.start
    else:
        cells = contiguous(rows), contiguous(columns), 0, 0
    stored = matrix.indptr, matrix.indices, as_bits(contiguous(values))
    _search_rows(len(out), None, _ROW_WORK * len(out), *stored, *cells, as_bits(out))
    return out


@inlined
def search_row(indices: Array, entry: int, length: int, column: int) -> int:
    """The one entry of a sorted row that can hold `column`. The bisection has no branch to miss."""
    while length > 1:
        half = length >> 1
        entry += half * (indices[entry + half] <= column)
        length -= half
    return entry


@ParallelKernel
def _search_rows(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    rows: Array | None,
    columns: Any,
    first_row: int,
    first_column: int,
    out: Array,
) -> None:
    zero = as_element(out, 0)
    for item in range(start, stop):
        row = first_row + item if rows is None else rows[item]
        column = first_column + item if rows is None else columns[item]
        length = np.intp(indptr[row + 1] - indptr[row])
        entry = search_row(indices, np.intp(indptr[row]), length, column)
        out[item] = values[entry] if length and indices[entry] == column else zero


@ParallelKernel
def _measure_rows(
    worker: int, start: int, stop: int, indptr: Array, rows: Array, starts: Array, lengths: Array
) -> None:
    for item in range(start, stop):
        row = rows[item]
        starts[item] = indptr[row]
        lengths[item + 1] = indptr[row + 1] - indptr[row]


@ParallelKernel
def _copy_rows(
    worker: int,
    start: int,
    stop: int,
    starts: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    width: int | None,
    out_indices: Array,
    out_values: Array,
) -> None:
    stride = 1 if width is None else width  # None compiles the common case as a constant
    for row in range(start, stop):
        upcoming = starts[min(row + _ROWS_AHEAD, stop - 1)]
        prefetch(indices, upcoming)
        prefetch(values, upcoming * stride)
        source, target, length = starts[row], indptr[row], indptr[row + 1] - indptr[row]
        for k in range(length):
            out_indices[target + k] = indices[source + k]
        for k in range(length * stride):
            out_values[target * stride + k] = values[source * stride + k]
