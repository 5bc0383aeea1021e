"""Reading tensors from files."""

import os
from pathlib import Path

import numpy as np

from msparse._exchange import from_scipy
from msparse._io.matrix_market import read_matrix_market
from msparse._io.npz import read_npz
from msparse._memory import require_memory
from msparse._tensors.csr import CSRTensor
from msparse._tensors.dense import Tensor

__all__ = ["load"]


def load(path: str | os.PathLike[str]) -> CSRTensor | Tensor:
    """Read a Matrix Market file (.mtx, .mtx.gz, .mtx.bz2) or a SciPy sparse .npz file.

    A sparse file gives a CSRTensor with sorted columns, duplicates added and stored zeros kept.
    A Matrix Market array file gives a Tensor. An invalid file raises ValueError.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        try:
            matrix = read_npz(file) if suffix == ".npz" else read_matrix_market(file, suffix)
        except MemoryError:
            raise
        except Exception as error:  # damaged archives fail with a dozen unrelated types
            raise ValueError(f"cannot load {path}: {error}") from error
    if isinstance(matrix, np.ndarray):
        return Tensor.from_numpy(matrix)

    rows = matrix.shape[0]
    require_memory(8 * (rows + 1), f"the row pointer for the {rows} rows of {path}")
    # SciPy stores float16 and byte-swapped values, but cannot convert or add them.
    dtype = matrix.dtype.newbyteorder("=")
    matrix.data = matrix.data.astype(np.float32 if dtype == np.float16 else dtype, copy=False)
    matrix = matrix.tocsr()
    matrix.sum_duplicates()
    matrix.data = matrix.data.astype(dtype, copy=False)
    tensor = from_scipy(matrix)
    assert isinstance(tensor, CSRTensor)
    return tensor
