"""AMD's AOCL-Sparse, from the shared library that `--aocl` names. It must have 32-bit indices."""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p
from functools import partial

import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import AOCL_VARIABLE, EXPECTED_CALLS, Calls, Library, address

aocl = ctypes.CDLL(os.environ[AOCL_VARIABLE])

# From aoclsparse_types.h.
ZERO_BASED, ROW_MAJOR, PLAIN, TRANSPOSED = 0, 0, 111, 112
COUNT_ENTRIES, FILL_ENTRIES = 0, 1

# The library picks its widest kernel, which is not always its fastest. These are the kernels' ids.
AUTOMATIC = -1
KERNELS = {"automatic": AUTOMATIC, "reference": 0, "AVX2": 1}


def succeed(status: int) -> None:
    if status:
        raise RuntimeError(f"AOCL-Sparse returned status {status}")


GENERAL_MATRIX = c_void_p()
succeed(aocl.aoclsparse_create_mat_descr(byref(GENERAL_MATRIX)))


class Handle:
    """Owns one AOCL-Sparse matrix."""

    def __init__(self, dtype: np.dtype) -> None:
        self.pointer = c_void_p()
        self.dtype = dtype

    def __del__(self) -> None:
        aocl.aoclsparse_destroy(byref(self.pointer))

    def routine(self, name: str) -> Callable[..., int]:
        """The name has `{}` in place of the dtype's letter."""
        return getattr(aocl, "aoclsparse_" + name.format("s" if self.dtype == np.float32 else "d"))

    def to_scipy(self) -> sp.csr_array:
        base, rows, columns, entries = (c_int() for _ in range(4))
        indptr, indices = (ctypes.POINTER(c_int)() for _ in range(2))
        values = ctypes.POINTER(np.ctypeslib.as_ctypes_type(self.dtype))()
        outputs = map(byref, (base, rows, columns, entries, indptr, indices, values))
        succeed(self.routine("export_{}csr")(self.pointer, *outputs))
        view, size = np.ctypeslib.as_array, (entries.value,)
        arrays = view(values, size), view(indices, size), view(indptr, (rows.value + 1,))
        return sp.csr_array(arrays, shape=(rows.value, columns.value))


class Matrix(Handle):
    """A handle on a SciPy matrix's arrays."""

    def __init__(self, source: sp.csr_array) -> None:
        super().__init__(source.dtype)
        self.source = source
        scalar = np.ctypeslib.as_ctypes_type(self.dtype)
        self.one, self.zero = scalar(1), scalar(0)
        arrays = map(address, (source.indptr, source.indices, source.data))
        create = self.routine("create_{}csr")
        succeed(create(byref(self.pointer), ZERO_BASED, *source.shape, source.nnz, *arrays))

    def optimized(self, set_hint: Callable[..., int]) -> "Matrix":
        tuned = Matrix(self.source.copy())
        succeed(set_hint(tuned.pointer, PLAIN, GENERAL_MATRIX, EXPECTED_CALLS))
        succeed(aocl.aoclsparse_optimize(tuned.pointer))
        return tuned

    def bind(self, name: str, out: np.ndarray, *arguments: object) -> Callable[[], np.ndarray]:
        routine = self.routine(name)

        def call(owner: Matrix = self) -> np.ndarray:  # the default keeps the handle alive
            succeed(routine(*arguments))
            return out

        return call


class Adapter(Library):
    """The library takes its number of threads from the worker's environment."""

    def sparse(self, matrix: sp.csr_array) -> Matrix:
        return Matrix(matrix)

    def export(self, result: np.ndarray | Handle) -> np.ndarray | sp.csr_array:
        return result.to_scipy() if isinstance(result, Handle) else result

    def bind_mv(self, matrix: Matrix, mode: int, vector: np.ndarray) -> Callable[[], np.ndarray]:
        out = self.kept_result((matrix.source.shape[mode == TRANSPOSED],), matrix.dtype)
        inputs = (mode, byref(matrix.one), matrix.pointer, GENERAL_MATRIX, address(vector))
        return matrix.bind("{}mv", out, *inputs, byref(matrix.zero), address(out))

    def bind_mm(
        self, matrix: Matrix, mode: int, dense: np.ndarray, kernel: int = AUTOMATIC
    ) -> Callable[[], np.ndarray]:
        width = dense.shape[1]
        out = self.kept_result((matrix.source.shape[mode == TRANSPOSED], width), matrix.dtype)
        inputs = (mode, matrix.one, matrix.pointer, GENERAL_MATRIX, ROW_MAJOR, address(dense))
        outputs = (matrix.zero, address(out), width)
        return matrix.bind("{}csrmm_kid", out, *inputs, width, width, *outputs, kernel)

    def mv(self, matrix: Matrix, vector: np.ndarray) -> Calls:
        calls = {"automatic kernel": self.bind_mv(matrix, PLAIN, vector)}
        if matrix.dtype == np.float64:  # float32 has one kernel
            for name in ("reference", "AVX2"):
                hinted = Matrix(matrix.source)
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

    def spgemm(self, left: Matrix, right: Matrix) -> Calls:
        def multiply() -> Handle:
            product = Handle(left.dtype)
            operands = (PLAIN, left.pointer, right.pointer)
            succeed(aocl.aoclsparse_spmm(*operands, byref(product.pointer)))
            return product

        return {"handle": multiply}

    def spgemm_again(self, left: Matrix, right: Matrix) -> Calls:
        """Fills a product that is already counted and allocated. No stage writes values alone."""
        changing, product = Matrix(2 * left.source), Handle(left.dtype)

        def run(stage: int) -> Handle:
            operands = (PLAIN, GENERAL_MATRIX, changing.pointer)
            operands += (PLAIN, GENERAL_MATRIX, right.pointer)
            succeed(aocl.aoclsparse_sp2m(*operands, stage, byref(product.pointer)))
            return product

        for stage in (COUNT_ENTRIES, FILL_ENTRIES):
            run(stage)
        changing.source.data[:] = left.source.data  # the check passes only if values are redone
        return {"sp2m, second stage": partial(run, FILL_ENTRIES)}
