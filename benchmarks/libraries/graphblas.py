"""SuiteSparse:GraphBLAS, for vector and sparse products. Version 9 has 64-bit indices only."""

from collections.abc import Callable

import graphblas as gb
import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import Calls, Library


def finished(expression: Callable[[], object]) -> gb.Matrix | gb.Vector:
    """GraphBLAS may put off work, sorting included, until it is told to wait."""
    result = expression().new()
    result.wait()
    return result


def vector_calls(expression: Callable[[], object], length: int, dtype: object) -> Calls:
    def accumulate() -> gb.Vector:  # adding into a full vector has kernels of its own
        result = gb.Vector.from_scalar(0, length, dtype)
        result(gb.binary.plus) << expression()
        result.wait()
        return result

    return {"new": lambda: finished(expression), "accumulate": accumulate}


class Adapter(Library):
    def __init__(self, threads: int) -> None:
        gb.ss.config["nthreads"] = threads

    def sparse(self, matrix: sp.csr_array) -> gb.Matrix:
        native = gb.io.from_scipy_sparse(matrix)
        native.wait()
        return native

    def dense(self, array: np.ndarray) -> gb.Vector:
        return gb.Vector.from_dense(array)

    def export(self, result: gb.Matrix | gb.Vector) -> np.ndarray | sp.csr_array:
        if isinstance(result, gb.Vector):
            return result.to_dense(fill_value=0, dtype=result.dtype)
        parts = result.ss.unpack("csr", sort=False)
        indices, indptr = parts["col_indices"].view(np.int64), parts["indptr"].view(np.int64)
        return sp.csr_array((parts["values"], indices, indptr), shape=result.shape)

    def mv(self, matrix: gb.Matrix, vector: gb.Vector) -> Calls:
        return vector_calls(lambda: matrix.mxv(vector), matrix.nrows, matrix.dtype)

    def mv_transposed(self, matrix: gb.Matrix, vector: gb.Vector) -> Calls:
        return vector_calls(lambda: vector.vxm(matrix), matrix.ncols, matrix.dtype)

    def spgemm(self, left: gb.Matrix, right: gb.Matrix) -> Calls:
        return {"mxm": lambda: finished(lambda: left.mxm(right))}
