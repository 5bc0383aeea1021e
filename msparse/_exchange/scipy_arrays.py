"""Sparse tensors to and from SciPy's sparse arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape, first_true
from msparse._base.imports import scipy
from msparse._base.shapes import as_shape
from msparse._core.backends import to_host
from msparse._core.handles import COOTensor, CSRTensor, Sparse, SparseTensor, wrap, wrap_sparse
from msparse._core.operands import from_array, is_copy_wanted
from msparse._core.patterns.pattern import CSRPattern
from msparse._core.patterns.validation import checked_coo, checked_csr
from msparse._sparse import formats

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix


def to_scipy(sparse: Sparse) -> sparray:
    """A copy, since SciPy sorts its arrays in place. SciPy has no float16, so it gets float32."""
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


def from_scipy(matrix: sparray | spmatrix, copy: bool | None = True) -> Any:
    """A COOTensor from SciPy's COO or 1-D arrays, and a CSRTensor from any other format.

    CSR and COO keep their order.

    Args:
        matrix: A SciPy sparse array or matrix.
        copy: With False the result shares the values, or ValueError is raised. Indices are always
            copied, so SciPy must not then move the values, as its `eliminate_zeros()` does.

    Examples:
        >>> import msparse as ms
        >>> import scipy.sparse
        >>> S = scipy.sparse.csr_array([[1, 0], [2, 3]], dtype="float32")
        >>> A, shared = ms.from_scipy(S), ms.from_scipy(S, copy=False)
        >>> S.data[0] = 5
        >>> A.values.tolist(), shared.values.tolist()
        ([1.0, 2.0, 3.0], [5.0, 2.0, 3.0])
    """
    if not scipy.sparse.issparse(matrix):
        raise TypeError(f"from_scipy takes a SciPy sparse array, not {type(matrix).__name__}")
    copy, tensor = is_copy_wanted(copy), converted(matrix)
    can_share = matrix.format in ("csr", "coo") and matrix.dtype.isnative
    if copy:
        return tensor.with_values(tensor.values.clone()) if can_share else tensor
    if not can_share:
        obstacle = "only CSR and COO in this machine's byte order have values to share"
    elif (matrix.format == "csr" or matrix.ndim == 1) and not tensor.is_coalesced():
        obstacle = "SciPy sorts its values in place to read them: call its sum_duplicates() first"
    else:
        return tensor
    raise ValueError(f"copy=False cannot work for this {type(matrix).__name__}, as {obstacle}")


def converted(matrix: sparray | spmatrix) -> SparseTensor:
    """A checked tensor, which may share the values of `matrix`."""
    if matrix.format == "csr" and matrix.ndim == 1:
        row = _from_compressed(matrix, (1, *matrix.shape))
        positions = row._pattern.public_indices[None]
        return _from_coordinates(positions, row._values._array, matrix.shape)
    if matrix.format == "coo" or matrix.ndim == 1:
        listed = matrix.tocoo(copy=False)
        return _from_coordinates(np.stack(listed.coords), listed.data, listed.shape)
    # SciPy's conversions trust their input, so compressed formats are checked before any.
    if matrix.format == "csc":
        return _from_compressed(matrix, matrix.shape[::-1]).T
    if matrix.format == "bsr":
        _from_compressed(matrix, (*_compressed_shape(matrix), *matrix.blocksize))
    return _from_compressed(matrix.tocsr(), matrix.shape)


def _from_coordinates(axes: Array, data: Array, shape: Shape) -> COOTensor:
    values = wrap(from_array(data, "values"))
    return wrap_sparse(checked_coo(axes, as_shape(shape), values.shape, by_axis=True), values)


def _from_compressed(matrix: sparray | spmatrix, shape: Shape) -> CSRTensor:
    used = slice(max(matrix.indptr[-1], 0))  # SciPy allows spare room after the last row
    values = wrap(from_array(matrix.data[used], "values"))
    indices = from_array(matrix.indptr, "indptr"), from_array(matrix.indices[used], "indices")
    return wrap_sparse(checked_csr(*indices, as_shape(shape), values.shape), values)


def check_compressed(matrix: sparray | spmatrix) -> None:
    """Raise ValueError if SciPy would follow a CSR, CSC or BSR matrix's indices out of bounds.

    SciPy's own `check_format` skips these checks when the last pointer is 0.
    """
    indptr, indices = matrix.indptr, matrix.indices
    if (at := first_true(indptr[1:] < indptr[:-1])) is not None:
        raise ValueError(f"indptr[{at + 1}] is {indptr[at + 1]}, less than the one before")
    _, limit = _compressed_shape(matrix)
    if (at := first_true((indices < 0) | (indices >= limit))) is not None:
        raise ValueError(f"indices[{at}] is {indices[at]}, outside [0, {limit})")


def _compressed_shape(matrix: sparray | spmatrix) -> Shape:
    """The extents of the axes that `indptr` and `indices` run along, counted in blocks for BSR."""
    rows, columns = matrix.shape
    if matrix.format != "bsr":
        return (columns, rows) if matrix.format == "csc" else (rows, columns)
    block_rows, block_columns = matrix.blocksize
    if rows % block_rows or columns % block_columns:
        raise ValueError(f"blocks of shape {matrix.blocksize} do not tile shape {matrix.shape}")
    return rows // block_rows, columns // block_columns
