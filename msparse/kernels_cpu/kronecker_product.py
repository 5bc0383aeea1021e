"""The Kronecker product of two CSR matrices."""

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.storage import contiguous, empty


def kronecker(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """Sorted if both factors are. The values are 1-D and have one dtype."""
    rows, columns, nnz = left.rows * right.rows, left.columns * right.columns, left.nnz * right.nnz
    indptr, indices = (
        empty((rows + 1,), position_dtype(nnz)),
        empty((nnz,), position_dtype(columns)),
    )
    indptr[0], values = 0, empty((nnz,), left_values.dtype)
    _kronecker_rows(
        *(left.rows, left.indptr, nnz + rows),
        *(left.indptr, left.indices, contiguous(left_values)),
        *(right.indptr, right.indices, contiguous(right_values), right.columns),
        *(indptr, indices, values),
    )
    return CSRIndex(indptr, indices, columns), values


@ParallelKernel
def _kronecker_rows(
    worker: int,
    start: int,
    stop: int,
    left_indptr: Array,
    left_indices: Array,
    left_values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    width: int,
    indptr: Array,
    indices: Array,
    values: Array,
) -> None:
    height = len(right_indptr) - 1
    entry = np.int64(left_indptr[start]) * len(right_indices)
    for block_row in range(start, stop):
        first, last = left_indptr[block_row], left_indptr[block_row + 1]
        for row in range(height):
            for block in range(first, last):
                corner, factor = left_indices[block] * width, left_values[block]
                for inner in range(right_indptr[row], right_indptr[row + 1]):
                    indices[entry] = corner + right_indices[inner]
                    values[entry] = factor * right_values[inner]
                    entry += 1
            indptr[block_row * height + row + 1] = entry
