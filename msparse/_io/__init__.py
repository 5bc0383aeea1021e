"""Tensors to and from files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from msparse._base.imports import import_whole, scipy
from msparse._base.memory import require_memory
from msparse._core.construction import as_input
from msparse._core.handles import DenseLike
from msparse._core.scoping import scoped
from msparse._exchange.scipy_arrays import from_scipy
from msparse._io.atomic import replacing
from msparse._io.matrix_market.writer import COMPRESSORS, write_matrix_market
from msparse._io.messages import shows_bytes
from msparse._io.npz import AnyTensor, read_npz, write_tensor
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.classes import CSRTensor

if TYPE_CHECKING:
    from scipy.sparse import sparray


@scoped
def save(path: str | os.PathLike[str], tensor: SparseTensor | DenseLike) -> None:
    """Write a tensor to a .npz file, or a matrix to .mtx, .mtx.gz or .mtx.bz2.

    `load` gives back a .npz file's tensor exactly, and `scipy.sparse.load_npz` opens that of a
    2-D CSRTensor or COOTensor. Matrix Market keeps the numbers, but not the class or the dtype.
    If the save fails, a file that was at `path` stays as it was.

    Args:
        path: The file, whose suffix chooses the format.
        tensor: A sparse or dense tensor, an array or nested lists.

    Examples:
        >>> import msparse as ms
        >>> import tempfile
        >>> A = ms.COOTensor([[0, 1]], [2.0], (2, 2))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ms.save(f"{folder}/A.npz", A)
        ...     ms.load(f"{folder}/A.npz")
        COOTensor(shape=(2, 2), dtype=float32,
                  indices=[[0, 1]],
                  values=[2.])
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if scipy.sparse.issparse(tensor):
        raise TypeError("save takes a tensor: convert a SciPy matrix with from_scipy")
    saved = tensor if isinstance(tensor, SparseTensor) else as_input(tensor, "tensor")
    if suffix == ".npz":
        with replacing(path) as file:
            write_tensor(file, cast(AnyTensor, saved))
        return

    text_name = Path(path.stem) if suffix in COMPRESSORS else path
    if text_name.suffix.lower() != ".mtx":
        raise ValueError(f"cannot save {path}: end the name in .npz, .mtx, .mtx.gz or .mtx.bz2")
    if saved.ndim != 2:
        raise ValueError(
            f"cannot save {path}: Matrix Market holds one matrix, not shape {saved.shape}; use .npz"
        )
    with replacing(path) as file:
        write_matrix_market(file, suffix, saved)


def load(path: str | os.PathLike[str]) -> AnyTensor:
    """Read a .npz file from `save` or SciPy, or a matrix in another common format.

    Args:
        path: A .npz file, or under any other name a Matrix Market, Harwell-Boeing,
            Rutherford-Boeing or MATLAB file or a tar archive of one, plain or in gzip or bzip2.

    Returns:
        From a .npz file of `save`, the tensor as it was saved, on the CPU. From any other sparse
        file, a CSRTensor with sorted columns, duplicates added and stored zeros kept. From a Matrix
        Market array file, a Tensor.

    Raises:
        ValueError: The file is invalid.

    Examples:
        >>> import msparse as ms
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ms.save(f"{folder}/A.mtx", ms.COOTensor([[0, 1]], [2.0], (2, 2)))
        ...     ms.load(f"{folder}/A.mtx")
        CSRTensor(shape=(2, 2), dtype=float64,
                  indptr=[0, 1, 1],
                  indices=[1],
                  values=[2.])
    """
    path = Path(path)
    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".npz":
                found = read_npz(file)
            else:  # these readers import SciPy, which would slow `import msparse`
                found = import_whole("msparse._io.formats").read_matrix(file, path)
        except MemoryError:
            raise
        except Exception as error:  # damaged archives fail with a dozen unrelated types
            if not str(error) or shows_bytes(str(error)):
                raise ValueError(f"cannot load {path}: the file is truncated or damaged") from None
            raise ValueError(f"cannot load {path}: {error}") from error
    if isinstance(found, AnyTensor):
        return found
    return Tensor.from_numpy(found) if isinstance(found, np.ndarray) else _as_csr(found, path)


def _as_csr(matrix: sparray, path: Path) -> CSRTensor:
    rows = matrix.shape[0]
    require_memory(8 * (rows + 1), f"the row pointer for the {rows} rows of {path}")
    # SciPy stores float16 and byte-swapped values, but cannot convert or add them.
    dtype = matrix.dtype.newbyteorder("=")
    matrix.data = matrix.data.astype(np.float32 if dtype == np.float16 else dtype, copy=False)
    matrix = matrix.tocsr()
    matrix.sum_duplicates()
    matrix.data = matrix.data.astype(dtype, copy=False)
    return from_scipy(matrix, copy=False)
