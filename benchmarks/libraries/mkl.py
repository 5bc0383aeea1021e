"""Intel MKL, both through sparse_dot_mkl and directly, with handles built outside the timing."""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_int
from functools import partial
from importlib import import_module, metadata

import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import Calls
from benchmarks.libraries.handles import (
    EXPECTED_CALLS,
    Handle,
    HandleLibrary,
    Routine,
    address,
    succeed,
)
from benchmarks.matrices import aligned_empty
from benchmarks.suite.gemm_problems import Problem, Stacks

RUNTIME = next(str(file.locate()) for file in metadata.files("mkl") if "mkl_rt" in file.name)
os.environ["MKL_RT"] = RUNTIME  # sparse_dot_mkl does not look inside the environment
dot_product_mkl = import_module("sparse_dot_mkl").dot_product_mkl
mkl = ctypes.CDLL(RUNTIME)

# From mkl_spblas.h.
ZERO_BASED, PLAIN, TRANSPOSED, GENERAL, ROW_MAJOR = 0, 10, 11, 20, 101
TRIANGULAR, LOWER, NOT_UNIT = 23, 40, 50
COUNT_ENTRIES, FILL_VALUES, FILL_COLUMNS = 91, 92, 94

# From mkl_cblas.h.
COLUMN_MAJOR, TRANSPOSE_CODES = 102, {"N": 111, "T": 112}


class Description(ctypes.Structure):
    _fields_ = (("type", c_int), ("mode", c_int), ("diag", c_int))


GENERAL_MATRIX = Description(GENERAL, 0, 0)
LOWER_TRIANGLE = Description(TRIANGULAR, LOWER, NOT_UNIT)


class Matrix(Handle):
    def __del__(self) -> None:
        mkl.mkl_sparse_destroy(self.pointer)

    def create(self, source: sp.csr_array) -> int:
        arrays = map(address, (source.indptr, source.indptr[1:], source.indices, source.data))
        return self.routine("create_csr")(byref(self.pointer), ZERO_BASED, *source.shape, *arrays)

    def routine(self, name: str) -> Routine:
        return getattr(mkl, f"mkl_sparse_{self.letter}_{name}")

    def to_scipy(self) -> sp.csr_array:
        base, rows, columns = c_int(), c_int(), c_int()
        starts, ends, indices = (ctypes.POINTER(c_int)() for _ in range(3))
        values = ctypes.POINTER(self.scalar)()
        outputs = map(byref, (base, rows, columns, starts, ends, indices, values))
        succeed(self.routine("export_csr")(self.pointer, *outputs))
        view = np.ctypeslib.as_array
        indptr = np.insert(view(ends, (rows.value,)), 0, 0)
        arrays = view(values, (indptr[-1],)), view(indices, (indptr[-1],)), indptr
        return sp.csr_array(arrays, shape=(rows.value, columns.value))

    def bind_trsv(self, vector: np.ndarray) -> Callable[[], np.ndarray]:
        """Solves with the lower triangle, for which it first optimises the handle."""
        succeed(mkl.mkl_sparse_set_sv_hint(self.pointer, PLAIN, LOWER_TRIANGLE, EXPECTED_CALLS))
        succeed(mkl.mkl_sparse_optimize(self.pointer))
        out = aligned_empty(vector.shape, self.dtype)
        inputs = (PLAIN, self.one, self.pointer, LOWER_TRIANGLE, address(vector))
        return self.bind("trsv", out, *inputs, address(out))


class Adapter(HandleLibrary):
    """sparse_dot_mkl is not timed in sparse @ sparse, where it calls `spmm` and then copies."""

    handle, plain, general = Matrix, PLAIN, GENERAL_MATRIX
    spmm, sp2m = mkl.mkl_sparse_spmm, mkl.mkl_sparse_sp2m
    stages = COUNT_ENTRIES, FILL_COLUMNS, FILL_VALUES

    def __init__(self, threads: int) -> None:
        mkl.MKL_Set_Num_Threads(threads)

    def bind_mv(self, matrix: Matrix, mode: int, vector: np.ndarray) -> Callable[[], np.ndarray]:
        out = self.result_of(matrix, mode, vector)
        inputs = (mode, matrix.one, matrix.pointer, GENERAL_MATRIX, address(vector))
        return matrix.bind("mv", out, *inputs, matrix.zero, address(out))

    def bind_mm(self, matrix: Matrix, mode: int, dense: np.ndarray) -> Callable[[], np.ndarray]:
        out, width = self.result_of(matrix, mode, dense), dense.shape[1]
        inputs = (mode, matrix.one, matrix.pointer, GENERAL_MATRIX, ROW_MAJOR, address(dense))
        return matrix.bind("mm", out, *inputs, width, width, matrix.zero, address(out), width)

    def mv(self, matrix: Matrix, vector: np.ndarray) -> Calls:
        return {
            "handle": self.bind_mv(matrix, PLAIN, vector),
            "sparse_dot_mkl": lambda: dot_product_mkl(matrix.source, vector),
        }

    def mv_optimized(self, matrix: Matrix, vector: np.ndarray) -> Calls:
        tuned = Matrix.of(matrix.source.copy())
        succeed(mkl.mkl_sparse_set_mv_hint(tuned.pointer, PLAIN, GENERAL_MATRIX, EXPECTED_CALLS))
        succeed(mkl.mkl_sparse_optimize(tuned.pointer))
        return {"optimised handle": self.bind_mv(tuned, PLAIN, vector)}

    def mv_transposed(self, matrix: Matrix, vector: np.ndarray) -> Calls:
        return {
            "handle": self.bind_mv(matrix, TRANSPOSED, vector),
            "sparse_dot_mkl": lambda: dot_product_mkl(vector, matrix.source),
        }

    def mm(self, matrix: Matrix, dense: np.ndarray) -> Calls:
        return {
            "handle": self.bind_mm(matrix, PLAIN, dense),
            "sparse_dot_mkl": lambda: dot_product_mkl(matrix.source, dense),
        }

    def mm_optimized(self, matrix: Matrix, dense: np.ndarray) -> Calls:
        tuned = Matrix.of(matrix.source.copy())
        hint = (PLAIN, GENERAL_MATRIX, ROW_MAJOR, dense.shape[1], EXPECTED_CALLS)
        succeed(mkl.mkl_sparse_set_mm_hint(tuned.pointer, *hint))
        succeed(mkl.mkl_sparse_optimize(tuned.pointer))
        return {"optimised handle": self.bind_mm(tuned, PLAIN, dense)}

    def mm_transposed(self, matrix: Matrix, dense: np.ndarray) -> Calls:
        transposed_view = matrix.source.T
        return {
            "handle": self.bind_mm(matrix, TRANSPOSED, dense),
            "sparse_dot_mkl": lambda: dot_product_mkl(transposed_view, dense),
        }

    def gemm(self, problem: Problem, operands: list[Stacks]) -> Calls:
        def as_array(name: str, items: list) -> np.ndarray:
            if name in ("a", "b", "c"):
                return np.array([buffer.ctypes.data for buffer in items], np.uintp)
            if name in ("transa", "transb"):
                items = [TRANSPOSE_CODES[letter] for letter in items]
            return np.array(items, problem.dtype if name in ("alpha", "beta") else np.intc)

        arguments = problem.blas_arguments(operands)
        *arrays, group_size = (address(as_array(*argument)) for argument in arguments.items())
        routine = mkl.cblas_sgemm_batch if problem.dtype == "float32" else mkl.cblas_dgemm_batch
        return {"gemm_batch": partial(routine, COLUMN_MAJOR, *arrays, len(operands), group_size)}
