"""PyTorch's CSR tensors."""

import os
import warnings

import numpy as np
import scipy.sparse as sp

# Large outputs get huge pages, as NumPy's do. PyTorch reads this once.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"

import torch

from benchmarks.libraries import Calls, Library
from benchmarks.matrices import aligned_empty


class Adapter(Library):
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")

    def sparse(self, matrix: sp.csr_array) -> torch.Tensor:
        arrays = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
        return torch.sparse_csr_tensor(*arrays, matrix.shape, check_invariants=False)

    def dense(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array)

    def export(self, result: torch.Tensor) -> np.ndarray | sp.csr_array:
        if result.layout == torch.strided:
            return result.numpy()
        arrays = result.values(), result.col_indices(), result.crow_indices()
        return sp.csr_array(tuple(array.numpy() for array in arrays), shape=tuple(result.shape))

    def mv(self, matrix: torch.Tensor, vector: torch.Tensor) -> Calls:
        length = matrix.shape[0]

        def addmv() -> torch.Tensor:
            out = vector.new_empty(length)
            return torch.addmv(out, matrix, vector, beta=0, out=out)

        return {"mv": lambda: torch.mv(matrix, vector), "addmv": addmv}

    def mv_transposed(self, matrix: torch.Tensor, vector: torch.Tensor) -> Calls:
        transposed_view = matrix.t()
        return {"mv": lambda: torch.mv(transposed_view, vector)}

    def mm(self, matrix: torch.Tensor, dense: torch.Tensor) -> Calls:
        shape, dtype = (matrix.shape[0], dense.shape[1]), dense.numpy().dtype

        def addmm() -> torch.Tensor:  # torch.mm would zero the output first
            out = torch.from_numpy(aligned_empty(shape, dtype))
            return torch.addmm(out, matrix, dense, beta=0, out=out)

        # With a reduction named, PyTorch runs a kernel of its own in place of MKL's.
        return {"addmm": addmm, "sparse.mm sum": lambda: torch.sparse.mm(matrix, dense, "sum")}

    def spgemm(self, left: torch.Tensor, right: torch.Tensor) -> Calls:
        def sorted_product() -> torch.Tensor:
            # The columns come unsorted and PyTorch cannot sort CSR, so SciPy does, in place.
            product = left @ right
            self.export(product).sort_indices()
            return product

        return {"@": sorted_product}
