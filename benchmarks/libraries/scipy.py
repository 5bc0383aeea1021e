"""SciPy, whose sparse products use one thread."""

import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import Calls, Library


class Adapter(Library):
    def mv(self, matrix: sp.csr_array, dense: np.ndarray) -> Calls:
        return {"@": lambda: matrix @ dense}

    mm = mv

    def construct_and_mv(self, matrix: sp.csr_array, vector: np.ndarray) -> Calls:
        arrays = matrix.data, matrix.indices, matrix.indptr

        def construct_and_mv() -> np.ndarray:
            constructed = sp.csr_array(arrays, shape=matrix.shape)
            constructed.check_format(full_check=True)
            return constructed @ vector

        return {"csr_array, check_format, @": construct_and_mv}

    def mv_transposed(self, matrix: sp.csr_array, dense: np.ndarray) -> Calls:
        return self.mv(matrix.T, dense)

    mm_transposed = mv_transposed

    def spgemm(self, left: sp.csr_array, right: sp.csr_array) -> Calls:
        return {"@": lambda: left @ right}

    def add(self, left: sp.csr_array, right: sp.csr_array) -> Calls:
        return {"+": lambda: left + right}

    def assemble(self, _: sp.csr_array, entries: sp.coo_array) -> Calls:
        return {"tocsr": entries.tocsr}  # which sorts the rows and adds up duplicates

    def transpose(self, matrix: sp.csr_array, _: sp.csr_array) -> Calls:
        return {"T.tocsr": lambda: matrix.T.tocsr()}

    def gather_rows(self, matrix: sp.csr_array, rows: np.ndarray) -> Calls:
        return {"[]": lambda: matrix[rows]}

    def row_sums(self, matrix: sp.csr_array, _: sp.csr_array) -> Calls:
        return {"sum": lambda: matrix.sum(1)}

    def column_sums(self, matrix: sp.csr_array, _: sp.csr_array) -> Calls:
        return {"sum": lambda: matrix.sum(0)}
