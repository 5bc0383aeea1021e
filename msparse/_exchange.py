"""Tensors from other libraries' objects."""

import itertools
import sys
from typing import Any

import numpy as np

from msparse._core.coordinates import is_increasing
from msparse._core.handles import wrap, wrap_sparse
from msparse._extras import scipy
from msparse._primitives import foreign_arrays, torch_tensors
from msparse._tensors.coo import COOTensor
from msparse._tensors.csr import CSRTensor
from msparse._tensors.dense import Tensor


def from_scipy(matrix: Any, copy: bool | None = None) -> Any:
    """A COOTensor from SciPy's COO or 1-D arrays, and a CSRTensor from any other format.

    CSR and COO keep their order. They share their values with the result, unless SciPy may sort
    those in place while it only reads them, as it does with unsorted or repeated CSR columns.
    `copy=True` always copies, and `copy=False` raises ValueError where it cannot share.

    SciPy's `eliminate_zeros()` moves values in place, so it is a write to those that are shared.
    """
    if not scipy.sparse.issparse(matrix):
        raise TypeError(f"from_scipy takes a SciPy sparse array, not {type(matrix).__name__}")
    if not isinstance(copy, bool | np.bool_ | None):
        raise TypeError(f"copy must be True, False or None, not {copy!r}")
    tensor = _converted(matrix)
    if matrix.format not in ("csr", "coo") or not matrix.dtype.isnative:
        obstacle = "only CSR and COO in this machine's byte order have values to share"
    elif copy or _may_be_reordered(matrix, tensor):
        obstacle = "SciPy may sort its values in place: call its sum_duplicates() first"
        tensor = tensor.with_values(tensor.values.clone())
    else:
        return tensor
    if not (copy or copy is None):
        raise ValueError(f"copy=False cannot work for this {type(matrix).__name__}, as {obstacle}")
    return tensor


def _may_be_reordered(matrix: Any, tensor: Any) -> bool:
    """Reading sorts CSR, CSC and vectors in place, and a COO from `tocoo()` has their values."""
    if matrix.format == "csr" or matrix.ndim == 1:
        return not tensor.is_coalesced()
    for lines, positions in itertools.permutations(matrix.coords[-2:]):
        # `tocoo()` makes sorted lines of its own, and borrows the positions.
        if _holders(positions) > _holders(lines) and (lines[1:] >= lines[:-1]).all():
            return not is_increasing([lines, positions])
    return False


def _holders(array: Any) -> int:
    """A count that grows with the objects that can reach this memory."""
    return sys.getrefcount(array) + (0 if array.base is None else sys.getrefcount(array.base))


def _converted(matrix: Any) -> Any:
    if matrix.format == "csr" and matrix.ndim == 1:
        row = _from_compressed(matrix, (1, *matrix.shape))
        return COOTensor(row.indices.asnumpy()[:, None], row.values, matrix.shape)
    if matrix.format == "coo" or matrix.ndim == 1:
        listed = matrix.tocoo(copy=False)
        return COOTensor(np.stack(listed.coords).T, listed.data, listed.shape)
    # SciPy's conversions trust their input, so compressed formats are checked before any.
    if matrix.format == "csc":
        return _from_compressed(matrix, matrix.shape[::-1]).T
    if matrix.format == "bsr":
        block_rows, block_columns = matrix.blocksize
        blocks = matrix.shape[0] // block_rows, matrix.shape[1] // block_columns
        _from_compressed(matrix, (*blocks, block_rows, block_columns))
    return _from_compressed(matrix.tocsr(), matrix.shape)


def _from_compressed(matrix: Any, shape: tuple[int, ...]) -> CSRTensor:
    used = slice(max(matrix.indptr[-1], 0))  # SciPy allows spare room after the last row
    return CSRTensor(matrix.indptr, matrix.indices[used], matrix.data[used], shape)


def from_torch(tensor: Any) -> Any:
    """A Tensor, CSRTensor or COOTensor that shares the values of a torch tensor, on its device.

    Indices are checked and copied. Gradients do not cross, so a tensor that requires grad must be
    detached first: `msparse.interop.torch` has the products that work inside PyTorch's autograd.
    """
    torch = torch_tensors.load_torch()
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"from_torch takes a torch.Tensor, not {type(tensor).__name__}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(
            "the tensor requires grad, and msparse's gradients would not reach it: "
            "pass tensor.detach(), or use msparse.interop.torch"
        )
    if torch_tensors.is_dense(tensor):
        return wrap(torch_tensors.array_of(tensor, "the tensor", is_kept=True))
    pattern = torch_tensors.pattern_of(tensor, "the tensor")
    values = torch_tensors.stored_values(tensor).reshape(pattern.nnz, *pattern.dense_shape)
    return wrap_sparse(pattern, wrap(torch_tensors.array_of(values, "the tensor", is_kept=True)))


def from_dlpack(data: Any) -> Tensor:
    """A tensor in the memory of any array that supports DLPack, on the device where that lies."""
    return wrap(foreign_arrays.from_dlpack(data))
