"""cuSPARSE through PyTorch's CSR tensors."""

import cupy
import numpy as np
import scipy.sparse as sp
import torch

from benchmarks.cuda import DEVICE
from benchmarks.libraries import Calls
from benchmarks.libraries import torch as on_cpu


class Adapter(on_cpu.Adapter):
    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        torch.zeros(1, device=DEVICE)  # a build without CUDA fails here, and is skipped

    def sparse(self, matrix: sp.csr_array) -> torch.Tensor:
        arrays = map(self.dense, (matrix.indptr, matrix.indices, matrix.data))
        return torch.sparse_csr_tensor(*arrays, matrix.shape, device=DEVICE, check_invariants=False)

    def dense(self, array: np.ndarray) -> torch.Tensor:
        return super().dense(array).to(DEVICE)

    def export(self, result: torch.Tensor) -> cupy.ndarray | sp.csr_array:
        if result.layout == torch.strided:
            return cupy.from_dlpack(result)
        return super().export(result.cpu())

    def empty_cache(self) -> None:
        torch.cuda.empty_cache()

    def result_of(self, matrix: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        return dense.new_zeros(matrix.shape[0], *dense.shape[1:])

    def mm(self, matrix: torch.Tensor, dense: torch.Tensor) -> Calls:
        def addmm() -> torch.Tensor:  # torch.mm would zero the output first
            out = dense.new_empty(matrix.shape[0], dense.shape[1])
            return torch.addmm(out, matrix, dense, beta=0, out=out)

        return {"addmm": addmm}
