"""The Kronecker product of two CSR matrices."""

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.storage import empty


def kronecker(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """The product is sorted if both factors are. The values are 1-D and have one dtype."""
    rows, columns, nnz = left.rows * right.rows, left.columns * right.columns, left.nnz * right.nnz
    indptr = empty((rows + 1,), position_dtype(nnz))
    indices, values = empty((nnz,), position_dtype(columns)), empty((nnz,), left_values.dtype)
    indptr[0] = 0
    factors = csr(left, left_values), csr(right, right_values), right.columns
    _kronecker_rows(left.rows, left.indptr, nnz + rows, *factors, (indptr, indices, values))
    return CSRIndex(indptr, indices, columns), values


@ParallelKernel
def _kronecker_rows(block_rows: range, left: CSR, right: CSR, width: int, out: CSR) -> None:
    """Write the rows of the product that each row of `left` gives. `right` has `width` columns."""
    height = len(right.indptr) - 1
    entry = np.int64(left.indptr[block_rows.start]) * len(right.indices)
    for block_row in block_rows:
        first, last = left.indptr[block_row], left.indptr[block_row + 1]
        for row in range(height):
            for block in range(first, last):
                corner, factor = left.indices[block] * width, left.values[block]
                for inner in range(right.indptr[row], right.indptr[row + 1]):
                    out.indices[entry] = corner + right.indices[inner]
                    out.values[entry] = factor * right.values[inner]
                    entry += 1
            out.indptr[block_row * height + row + 1] = entry
