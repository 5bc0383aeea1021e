"""Copying chosen rows or elements of a compressed matrix, and reading masks."""

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import bool_, int64
from msparse.kernels_cuda.compiler.launching import Kernel
from msparse.kernels_cuda.convert import running_total, segment_of_each
from msparse.kernels_cuda.matrices import Cells, Matrix, matrix_of
from msparse.kernels_cuda.runtime import cuda, cupy
from msparse.kernels_cuda.sorting import gather
from msparse.kernels_cuda.storage import contiguous, empty, require_room, zeros
from msparse.kernels_cuda.warp import lower_bound


def take_rows(matrix: CSRIndex, values: Array, rows: Array) -> tuple[CSRIndex, Array]:
    """The matrix of `rows`, which may repeat, and its part of the 2-D `values`."""
    starts = gather(matrix.indptr, rows)
    indptr = running_total(gather(matrix.indptr[1:], rows) - starts)
    nnz = int(indptr[-1])
    require_room((nnz,), int64)
    entries = gather(starts - indptr[:-1], segment_of_each(indptr, nnz)) + cupy.arange(nnz)
    taken = CSRIndex(indptr, gather(matrix.indices, entries), matrix.columns)
    return taken, gather(values, entries)


def look_up(matrix: CSRIndex, values: Array, rows: Array | range, columns: Array | range) -> Array:
    """The elements of a matrix with sorted rows and 1-D values. Ranges come in pairs, of step 1."""
    out = zeros((len(rows),), values.dtype)
    if not matrix.nnz:
        return out
    axes = [
        cupy.arange(it.start, it.stop) if isinstance(it, range) else contiguous(it)
        for it in (rows, columns)
    ]
    entries, is_stored = locate(matrix, Cells(axes[0], axes[1], len(rows)))
    return cupy.where(is_stored, gather(values, cupy.minimum(entries, matrix.nnz - 1)), out)


def locate(matrix: CSRIndex, cells: Cells) -> tuple[Array, Array]:
    """For each cell, the entry that it has or would have in sorted rows, and if it is stored."""
    entries, is_stored = empty((cells.size,), int64), empty((cells.size,), bool_)
    _locate.launch(cells.size, matrix_of(matrix), cells, entries, is_stored)
    return entries, is_stored


@Kernel
def _locate(matrix: Matrix, cells: Cells, entries: Array, is_stored: Array) -> None:
    """Fill the results of `locate`. Each thread searches the row of one cell."""
    cell = cuda.grid(1)
    if cell < cells.size:
        row, column = cells.rows[cell], cells.columns[cell]
        last = matrix.indptr[row + 1]
        entry = lower_bound(matrix.indices, matrix.indptr[row], last, column)
        entries[cell] = entry
        is_stored[cell] = entry < last and matrix.indices[entry] == column


def true_positions(mask: Array) -> Array:
    return cupy.flatnonzero(mask).astype(position_dtype(len(mask)), copy=False)


def trues_before(mask: Array, positions: Array) -> Array:
    return gather(running_total(mask), positions).astype(position_dtype(len(mask)), copy=False)
