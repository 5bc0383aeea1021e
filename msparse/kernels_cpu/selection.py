"""Copying chosen rows or elements of a compressed matrix."""

import numpy as np
from numba import intp

from msparse._base.arrays import Array, Shape
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import as_element, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import CSR, CSRArrays, Entries, csr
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
    flat = contiguous(values).reshape(-1)
    copy_rows(starts, matrix.indices, flat, width, (indptr, indices, taken))
    return CSRIndex(indptr, indices, matrix.columns), taken.reshape(nnz, width)


def measure_rows(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """Where each of `rows` starts, and their row pointers once they are taken."""
    count = len(rows)
    starts, pointers = np.empty(count, np.int64), np.empty(count + 1, np.int64)
    pointers[0] = 0
    _measure_rows(count, None, _ROW_WORK * count, indptr, rows, starts, pointers)
    return starts, pointers.cumsum(out=pointers)


def copy_rows(starts: Array, indices: Array, values: Array, width: int, out: CSRArrays) -> None:
    """Fill the rows of `out` from these `starts`. The values are flat, `width` for each entry."""
    indptr, out_indices, out_values = out
    work = _ROW_WORK * len(starts) + len(out_indices) + len(out_values)
    source, target = (indices, as_bits(values)), (indptr, out_indices, as_bits(out_values))
    _copy_rows(len(starts), indptr, work, starts, source, None if width == 1 else width, target)


@deferring(structure.look_up)
def look_up(matrix: CSRIndex, values: Array, rows: Array | range, columns: Array | range) -> Array:
    """The elements of a matrix with sorted rows and 1-D values. Ranges come in pairs, of step 1."""
    out = empty((len(rows),), values.dtype)
    stored, work = csr(matrix, as_bits(contiguous(values))), _ROW_WORK * len(out)
    if isinstance(rows, range):
        _search_rows(len(out), None, work, stored, None, (rows.start, columns.start), as_bits(out))
    else:
        cells = contiguous(rows), contiguous(columns)
        _search_rows(len(out), None, work, stored, cells, (0, 0), as_bits(out))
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
    items: range, matrix: CSR, cells: tuple[Array, Array] | None, corner: Shape, out: Array
) -> None:
    """The elements at these rows and columns, or without any, on the diagonal from `corner`."""
    indptr, indices, values = matrix
    zero = as_element(out, 0)
    for item in items:
        row = corner[0] + item if cells is None else cells[0][item]
        column = corner[1] + item if cells is None else cells[1][item]
        length = intp(indptr[row + 1] - indptr[row])
        entry = search_row(indices, intp(indptr[row]), length, column)
        out[item] = values[entry] if length and indices[entry] == column else zero


@ParallelKernel
def _measure_rows(items: range, indptr: Array, rows: Array, starts: Array, lengths: Array) -> None:
    """Write the start of each chosen row, and one place later, its length."""
    for item in items:
        row = rows[item]
        starts[item] = indptr[row]
        lengths[item + 1] = indptr[row + 1] - indptr[row]


@ParallelKernel
def _copy_rows(rows: range, starts: Array, entries: Entries, width: int | None, out: CSR) -> None:
    """Fill each row of `out` with the entries from its start on."""
    (indices, values), (indptr, out_indices, out_values) = entries, out
    stride = 1 if width is None else width  # None compiles the common case as a constant
    for row in rows:
        upcoming = starts[min(row + _ROWS_AHEAD, rows.stop - 1)]
        prefetch(indices, upcoming)
        prefetch(values, upcoming * stride)
        source, target, length = starts[row], indptr[row], indptr[row + 1] - indptr[row]
        for k in range(length):
            out_indices[target + k] = indices[source + k]
        for k in range(length * stride):
            out_values[target * stride + k] = values[source * stride + k]
