"""Copying chosen rows of a compressed matrix."""

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse.kernels_cuda.convert import segment_of_each
from msparse.kernels_cuda.runtime import cupy
from msparse.kernels_cuda.sorting import gather
from msparse.kernels_cuda.storage import require_room, zeros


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
