"""Sparse tensors to and from SciPy's sparse arrays."""

import itertools
import sys
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape
from msparse._base.devices import CPU
from msparse._base.imports import scipy
from msparse._base.shapes import as_shape
from msparse._core.backends import to_host
from msparse._core.handles import COOTensor, CSRTensor, Sparse, SparseTensor, wrap_sparse
from msparse._core.operands import as_dense, from_array
from msparse._core.patterns.coordinates import is_increasing
from msparse._core.patterns.pattern import CSRPattern
from msparse._core.patterns.validation import checked_coo, checked_csr
from msparse._sparse import formats


def to_scipy(sparse: Sparse) -> Any:
    """Everything is copied, since SciPy sorts its arrays in place. It has no float16."""
    sparse = formats.without_dense_axes(sparse)
    pattern, values = sparse._pattern, to_host(sparse._values._array)
    data = values.astype(dtypes.arithmetic_dtype(values.dtype))
    if isinstance(pattern, CSRPattern) and len(pattern.shape) == 2:
        indices, indptr = _copy(pattern.csr.indices), _copy(pattern.csr.indptr)
        return scipy.sparse.csr_array((data, indices, indptr), shape=pattern.shape)
    coordinates = tuple(map(_copy, pattern.coordinates()))
    return scipy.sparse.coo_array((data, coordinates), shape=pattern.shape)


def _copy(array: Array) -> Array:
    return to_host(array).copy()


def from_scipy(matrix: Any, copy: bool | None = None) -> Any:
    """A COOTensor from SciPy's COO or 1-D arrays, and a CSRTensor from any other format.

    CSR and COO keep their order. They share their values with the result, unless SciPy may sort
    those in place while it only reads them, as it does with unsorted or repeated CSR columns.
    SciPy's `eliminate_zeros()` moves values in place, so it is a write to those that are shared.

    Args:
        matrix: A SciPy sparse array or matrix.
        copy: True always copies, and False raises ValueError where it cannot share.

    Examples:
        >>> import msparse as ms
        >>> import scipy.sparse
        >>> S = scipy.sparse.csr_array([[1, 0], [2, 3]], dtype="float32")
        >>> A = ms.from_scipy(S)
        >>> S.data[0] = 5
        >>> A.to_dense().tolist()
        [[5.0, 0.0], [2.0, 3.0]]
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


def _converted(matrix: Any) -> SparseTensor:
    if matrix.format == "csr" and matrix.ndim == 1:
        row = _from_compressed(matrix, (1, *matrix.shape))
        return _from_coordinates(row._pattern.public_indices[None], row._values, matrix.shape)
    if matrix.format == "coo" or matrix.ndim == 1:
        listed = matrix.tocoo(copy=False)
        return _from_coordinates(np.stack(listed.coords), listed.data, listed.shape)
    # SciPy's conversions trust their input, so compressed formats are checked before any.
    if matrix.format == "csc":
        return _from_compressed(matrix, matrix.shape[::-1]).T
    if matrix.format == "bsr":
        block_rows, block_columns = matrix.blocksize
        blocks = matrix.shape[0] // block_rows, matrix.shape[1] // block_columns
        _from_compressed(matrix, (*blocks, block_rows, block_columns))
    return _from_compressed(matrix.tocsr(), matrix.shape)


def _from_coordinates(axes: Array, data: Any, shape: Shape) -> COOTensor:
    values = as_dense(data, "values", CPU)
    return wrap_sparse(checked_coo(axes, as_shape(shape), values.shape, by_axis=True), values)


def _from_compressed(matrix: Any, shape: Shape) -> CSRTensor:
    used = slice(max(matrix.indptr[-1], 0))  # SciPy allows spare room after the last row
    values = as_dense(matrix.data[used], "values", CPU)
    indices = from_array(matrix.indptr, "indptr"), from_array(matrix.indices[used], "indices")
    return wrap_sparse(checked_csr(*indices, as_shape(shape), values.shape), values)
