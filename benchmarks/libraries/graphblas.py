"""SuiteSparse:GraphBLAS. Version 9 has 64-bit indices only."""

from collections.abc import Callable
from typing import NamedTuple

import graphblas as gb
import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import Calls, Library


class Dense(NamedTuple):
    """A matrix that the other libraries give as a dense one."""

    product: gb.Matrix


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

    kept = gb.Vector(dtype, length)

    def overwrite() -> gb.Vector:
        kept << expression()
        kept.wait()
        return kept

    return {"new": lambda: finished(expression), "accumulate": accumulate, "kept": overwrite}


class Adapter(Library):
    def __init__(self, threads: int) -> None:
        gb.ss.config["nthreads"] = threads

    def sparse(self, matrix: sp.csr_array) -> gb.Matrix:
        native = gb.io.from_scipy_sparse(matrix)
        native.wait()
        return native

    def dense(self, array: np.ndarray) -> gb.Matrix | gb.Vector:
        return (gb.Vector if array.ndim == 1 else gb.Matrix).from_dense(array)

    def export(self, result: gb.Matrix | gb.Vector | Dense) -> np.ndarray | sp.csr_array:
        if isinstance(result, Dense):
            return result.product.to_dense(fill_value=0, dtype=result.product.dtype)
        if isinstance(result, gb.Vector):
            return result.to_dense(fill_value=0, dtype=result.dtype)
        parts = result.ss.unpack("csr", sort=False)
        indices, indptr = parts["col_indices"].view(np.int64), parts["indptr"].view(np.int64)
        return sp.csr_array((parts["values"], indices, indptr), shape=result.shape)

    def transposed(self, matrix: gb.Matrix) -> gb.Matrix:
        return finished(lambda: matrix.T)

    def mv(self, matrix: gb.Matrix, vector: gb.Vector) -> Calls:
        return vector_calls(lambda: matrix.mxv(vector), matrix.nrows, matrix.dtype)

    def mv_transposed(self, matrix: gb.Matrix, vector: gb.Vector) -> Calls:
        transposed_view = matrix.T
        return vector_calls(lambda: transposed_view.mxv(vector), matrix.ncols, matrix.dtype)

    def mm_transposed(self, matrix: gb.Matrix, dense: gb.Matrix) -> Calls:
        transposed_view = matrix.T
        kept = gb.Matrix.from_scalar(0, matrix.ncols, dense.ncols, matrix.dtype)

        def accumulate(result: gb.Matrix) -> Dense:
            result(gb.binary.plus) << transposed_view.mxm(dense)
            result.wait()
            return Dense(result)

        def into_new() -> Dense:
            return accumulate(gb.Matrix.from_scalar(0, *kept.shape, kept.dtype))

        def into_kept() -> Dense:
            kept(gb.binary.times)[:, :] << 0  # assigning zero would free its memory
            return accumulate(kept)

        return {"accumulate": into_new, "kept": into_kept}

    def spgemm(self, left: gb.Matrix, right: gb.Matrix) -> Calls:
        return {"mxm": lambda: left.mxm(right).new()}  # without a wait, only sorting is put off
