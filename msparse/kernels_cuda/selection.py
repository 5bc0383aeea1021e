"""Copying chosen rows or elements of a compressed matrix, and reading masks."""

from typing import Any

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse.kernels_cuda.compiler.launching import kernel_factory
from msparse.kernels_cuda.convert import segment_of_each
from msparse.kernels_cuda.row_splitting import running_total
from msparse.kernels_cuda.runtime import cuda, cupy, kernel
from msparse.kernels_cuda.sorting import gather
from msparse.kernels_cuda.storage import contiguous, empty, require_room, zeros
from msparse.kernels_cuda.warp import lower_bound


def take_rows(matrix: CSRIndex, values: Array, rows: Array) -> tuple[CSRIndex, Array]:
    """The matrix of `rows`, which may repeat, and its part of the 2-D `values`."""
    starts = gather(matrix.indptr, rows)
    indptr = zeros((len(rows) + 1,), int64)
    indptr[1:] = cupy.cumsum(gather(matrix.indptr[1:], rows) - starts, dtype=int64)
    nnz = int(indptr[-1])
    require_room((nnz,), int64)
    entries = gather(starts - indptr[:-1], segment_of_each(indptr, nnz)) + cupy.arange(nnz)
    taken = CSRIndex(indptr, gather(matrix.indices, entries), matrix.columns)
    return taken, gather(values, entries)


def look_up(matrix: CSRIndex, values: Array, rows: Array | range, columns: Array | range) -> Array:
    """The elements of a matrix with sorted rows and 1-D values. Ranges come in pairs, of step 1."""
    cells = [
        cupy.arange(it.start, it.stop) if isinstance(it, range) else contiguous(it)
        for it in (rows, columns)
    ]
    entries, out = empty((len(rows),), int64), zeros((len(rows),), values.dtype)
    if matrix.nnz:
        _finding_kernel().launch(len(out), len(out), matrix.indptr, matrix.indices, *cells, entries)
        out = cupy.where(entries < 0, out, gather(values, cupy.maximum(entries, 0)))
    return out


def true_positions(mask: Array) -> Array:
    return cupy.flatnonzero(mask).astype(position_dtype(len(mask)), copy=False)


def trues_before(mask: Array, positions: Array) -> Array:
    return gather(running_total(mask), positions).astype(position_dtype(len(mask)), copy=False)


@kernel_factory
def _finding_kernel() -> Any:
    @kernel
    def find_entries(
        count: int, indptr: Array, indices: Array, rows: Array, columns: Array, entries: Array
    ) -> None:
        item = cuda.grid(1)
        if item < count:
            last = indptr[rows[item] + 1]
            entry = lower_bound(indices, indptr[rows[item]], last, columns[item])
            entries[item] = entry if entry < last and indices[entry] == columns[item] else -1

    return find_entries
