"""cuSPARSE through CuPy. For dense operands `@` makes these calls after zeroing the output."""

import cupy
import numpy as np
import scipy.sparse as sp
from cupyx import cusparse
from cupyx.scipy.sparse import csr_matrix

from benchmarks.libraries import Calls, Library


class Adapter(Library):
    def sparse(self, matrix: sp.csr_array) -> csr_matrix:
        native = csr_matrix(matrix)
        native.has_canonical_format = True
        return native

    def dense(self, array: np.ndarray) -> cupy.ndarray:
        return cupy.asarray(array)

    def export(self, result: cupy.ndarray | csr_matrix) -> cupy.ndarray | sp.csr_matrix:
        return result.get() if isinstance(result, csr_matrix) else result

    def mv(self, matrix: csr_matrix, vector: cupy.ndarray) -> Calls:
        length = matrix.shape[0]
        return {"spmv": lambda: cusparse.spmv(matrix, vector, cupy.empty(length, vector.dtype))}

    def mm(self, matrix: csr_matrix, dense: cupy.ndarray) -> Calls:
        shape, column_major = (matrix.shape[0], dense.shape[1]), dense.copy(order="F")

        def spmm(operand: cupy.ndarray, is_transposed: bool) -> cupy.ndarray:
            out = cupy.empty(shape, dense.dtype, order="F")  # CuPy takes no other order
            return cusparse.spmm(matrix, operand, out, transb=is_transposed)

        return {
            "spmm, row-major operand": lambda: spmm(dense.T, is_transposed=True),
            "spmm, column-major operand": lambda: spmm(column_major, is_transposed=False),
        }

    def spgemm(self, left: csr_matrix, right: csr_matrix) -> Calls:
        return {"spgemm": lambda: cusparse.spgemm(left, right)}  # cuSPARSE sorts the columns
