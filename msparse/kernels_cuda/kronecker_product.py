"""The Kronecker product of two CSR matrices."""

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse.kernels_cuda.convert import row_lengths, running_total, segment_of_each
from msparse.kernels_cuda.runtime import cupy


def kronecker(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """Each entry of the result is traced back to an entry of `left` and one of `right`."""
    nnz, columns = left.nnz * right.nnz, left.columns * right.columns
    blocks, lengths = (row_lengths(it.indptr).astype(int64) for it in (left, right))
    indptr = running_total((blocks[:, None] * lengths).reshape(-1))
    rows = segment_of_each(indptr, nnz)
    places, block_rows = cupy.arange(nnz) - indptr[rows], rows // right.rows
    rows %= right.rows
    outer = left.indptr[block_rows] + places // lengths[rows]
    inner = right.indptr[rows] + places % lengths[rows]
    corners = left.indices[outer].astype(position_dtype(columns)) * right.columns
    matrix = CSRIndex(indptr, corners + right.indices[inner], columns)
    return matrix, left_values[outer] * right_values[inner]
