"""SciPy, whose sparse products use one thread."""

import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import Calls, Library


class Adapter(Library):
    def mv(self, matrix: sp.csr_array, dense: np.ndarray) -> Calls:
        return {"@": lambda: matrix @ dense}

    mm = mv

    def mv_transposed(self, matrix: sp.csr_array, vector: np.ndarray) -> Calls:
        transposed_view = matrix.T
        return {"@": lambda: transposed_view @ vector}

    def spgemm(self, left: sp.csr_array, right: sp.csr_array) -> Calls:
        def sorted_product() -> sp.csr_array:
            product = left @ right
            product.sort_indices()
            return product

        return {"@": sorted_product}
