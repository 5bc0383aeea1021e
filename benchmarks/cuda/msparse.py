"""msparse on the GPU. The timed calls are those of the CPU."""

import cupy
import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks.cuda import DEVICE
from benchmarks.libraries import msparse as on_cpu


class Adapter(on_cpu.Adapter):
    def sparse(self, matrix: sp.csr_array) -> ms.CSRTensor:
        return super().sparse(matrix).to(DEVICE)

    def dense(self, array: np.ndarray) -> ms.Tensor:
        return super().dense(array).to(DEVICE)

    def stack(self, array: np.ndarray) -> ms.Tensor:
        return self.dense(array)

    def export(self, result: ms.Tensor | ms.CSRTensor) -> cupy.ndarray | sp.csr_array:
        # No public call gives a tensor's CuPy array.
        return result._array if isinstance(result, ms.Tensor) else result.to_scipy()
