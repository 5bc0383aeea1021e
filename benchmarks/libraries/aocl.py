"""AMD's AOCL-Sparse, from the shared library that `--aocl` names. It must have 32-bit indices."""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p

import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import AOCL_VARIABLE, Calls
from benchmarks.libraries.handles import (
    EXPECTED_CALLS,
    Handle,
    HandleLibrary,
    Routine,
    address,
    succeed,
)

aocl = ctypes.CDLL(os.environ[AOCL_VARIABLE])

# From aoclsparse_types.h.
ZERO_BASED, ROW_MAJOR, PLAIN, TRANSPOSED = 0, 0, 111, 112
COUNT_ENTRIES, FILL_ENTRIES = 0, 1

# The library picks its widest kernel, which is not always its fastest. These are the kernels' ids.
AUTOMATIC = -1
KERNELS = {"automatic": AUTOMATIC, "reference": 0, "AVX2": 1}

GENERAL_MATRIX = c_void_p()
succeed(aocl.aoclsparse_create_mat_descr(byref(GENERAL_MATRIX)))


class Matrix(Handle):
    def __del__(self) -> None:
        aocl.aoclsparse_destroy(byref(self.pointer))

    def create(self, source: sp.csr_array) -> int:
        arrays = map(address, (source.indptr, source.indices, source.data))
        create = self.routine("create_{}csr")
        return create(byref(self.pointer), ZERO_BASED, *source.shape, source.nnz, *arrays)

    def routine(self, name: str) -> Routine:
        """The name has `{}` in place of the dtype's letter."""
        return getattr(aocl, "aoclsparse_" + name.format(self.letter))

    def to_scipy(self) -> sp.csr_array:
        base, rows, columns, entries = (c_int() for _ in range(4))
        indptr, indices = (ctypes.POINTER(c_int)() for _ in range(2))
        values = ctypes.POINTER(self.scalar)()
        outputs = map(byref, (base, rows, columns, entries, indptr, indices, values))
        succeed(self.routine("export_{}csr")(self.pointer, *outputs))
        view, size = np.ctypeslib.as_array, (entries.value,)
        arrays = view(values, size), view(indices, size), view(indptr, (rows.value + 1,))
        return sp.csr_array(arrays, shape=(rows.value, columns.value))

    def optimized(self, set_hint: Routine) -> "Matrix":
        tuned = Matrix.of(self.source.copy())
        succeed(set_hint(tuned.pointer, PLAIN, GENERAL_MATRIX, EXPECTED_CALLS))
        succeed(aocl.aoclsparse_optimize(tuned.pointer))
        return tuned


class Adapter(HandleLibrary):
    """The library takes its number of threads from the worker's environment."""

    handle, plain, general = Matrix, PLAIN, GENERAL_MATRIX
    spmm, sp2m = aocl.aoclsparse_spmm, aocl.aoclsparse_sp2m
    stages = COUNT_ENTRIES, FILL_ENTRIES  # no stage writes the values alone

    def bind_mv(self, matrix: Matrix, mode: int, vector: np.ndarray) -> Callable[[], np.ndarray]:
        out = self.result_of(matrix, mode, vector)
        inputs = (mode, byref(matrix.one), matrix.pointer, GENERAL_MATRIX, address(vector))
        return matrix.bind("{}mv", out, *inputs, byref(matrix.zero), address(out))

    def bind_mm(
        self, matrix: Matrix, mode: int, dense: np.ndarray, kernel: int = AUTOMATIC
    ) -> Callable[[], np.ndarray]:
        out, width = self.result_of(matrix, mode, dense), dense.shape[1]
        inputs = (mode, matrix.one, matrix.pointer, GENERAL_MATRIX, ROW_MAJOR, address(dense))
        outputs = (matrix.zero, address(out), width)
        return matrix.bind("{}csrmm_kid", out, *inputs, width, width, *outputs, kernel)

    def mv(self, matrix: Matrix, vector: np.ndarray) -> Calls:
        calls = {"automatic kernel": self.bind_mv(matrix, PLAIN, vector)}
        if matrix.dtype == np.float64:  # float32 has one kernel
            for name in ("reference", "AVX2"):
                hinted = Matrix.of(matrix.source)
                hint = (PLAIN, GENERAL_MATRIX, EXPECTED_CALLS, KERNELS[name])
                succeed(aocl.aoclsparse_set_mv_hint_kid(hinted.pointer, *hint))
                calls[f"{name} kernel"] = self.bind_mv(hinted, PLAIN, vector)
        return calls

    def mv_optimized(self, matrix: Matrix, vector: np.ndarray) -> Calls:
        tuned = matrix.optimized(aocl.aoclsparse_set_mv_hint)
        return {"optimised handle": self.bind_mv(tuned, PLAIN, vector)}

    def mv_transposed(self, matrix: Matrix, vector: np.ndarray) -> Calls:
        return {"handle": self.bind_mv(matrix, TRANSPOSED, vector)}

    def mm(self, matrix: Matrix, dense: np.ndarray) -> Calls:
        return {
            f"{name} kernel": self.bind_mm(matrix, PLAIN, dense, kernel)
            for name, kernel in KERNELS.items()
        }

    def mm_optimized(self, matrix: Matrix, dense: np.ndarray) -> Calls:
        tuned = matrix.optimized(aocl.aoclsparse_set_mm_hint)
        return {"optimised handle": self.bind_mm(tuned, PLAIN, dense)}

    def mm_transposed(self, matrix: Matrix, dense: np.ndarray) -> Calls:
        return {"handle": self.bind_mm(matrix, TRANSPOSED, dense)}
