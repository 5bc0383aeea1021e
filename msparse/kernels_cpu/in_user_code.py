"""Products that run inside a user's own compiled function, on the thread that calls them."""

import numpy as np
from numba.extending import register_jitable

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.intrinsics import accumulate, multiply_add
from msparse.kernels_cpu.compiler.pipeline import KernelCompiler
from msparse.kernels_cpu.matrices import CSR
from msparse.kernels_cpu.row_dot import store_row_product

_embedded = register_jitable(error_model="numpy", pipeline_class=KernelCompiler)


@_embedded
def merge_duplicates(values: Array, order: Array, offsets: Array) -> Array:
    """The sum of each run `values[order[offsets[k]:offsets[k + 1]]]`."""
    merged = np.empty(len(offsets) - 1, values.dtype)
    for k in range(len(merged)):
        total = values[order[offsets[k]]]
        for position in range(offsets[k] + 1, offsets[k + 1]):
            total = accumulate(total, values[order[position]])
        merged[k] = total
    return merged


@_embedded
def mv(matrix: CSR, x: Array) -> Array:
    """`matrix @ x`, for a vector."""
    out = np.empty(len(matrix.indptr) - 1, x.dtype)
    for row in range(len(out)):
        store_row_product(row, matrix, x, out, None)
    return out


@_embedded
def mm(matrix: CSR, dense: Array) -> Array:
    """`matrix @ dense`."""
    indptr, indices, values = matrix
    out = np.zeros((len(indptr) - 1, dense.shape[1]), dense.dtype)
    for row in range(len(out)):
        for entry in range(indptr[row], indptr[row + 1]):
            value, inner = values[entry], indices[entry]
            for column in range(dense.shape[1]):
                out[row, column] = multiply_add(value, dense[inner, column], out[row, column])
    return out
