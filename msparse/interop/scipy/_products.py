"""Products on the arrays of a SciPy matrix. Each returns None for a call that SciPy should take.

Those arrays can change at any time, so nothing is kept from one call to the next. CSC is read as
the CSR of its transpose.
"""

from typing import Any

import numpy as np

from msparse import kernels_cpu as kernels
from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._core.backends import in_dtype
from msparse._sparse.products.launching import times_columns
from msparse.kernels_cpu.compiler.threads import pool
from msparse.kernels_cpu.transposed_product import transposed_mm

LEAST_WORK = 50_000  # entries times columns; SciPy is as quick with less
_DTYPES = dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128, dtypes.int64


def times_dense(matrix: Any, dense: Array) -> Array | None:
    """`matrix @ dense`, for a vector or a matrix whose shape SciPy has checked."""
    width = dense.shape[1] if dense.ndim == 2 else 1
    if len(matrix.data) * width < LEAST_WORK or type(dense) is not np.ndarray or not dense.size:
        return None
    dtype, lines = _result_dtype(matrix, dense), _lines(matrix, narrows=False)
    if dtype is None or lines is None:
        return None
    pool.expect_crowding()
    values, dense = in_dtype(matrix.data[: lines.nnz], dtype), in_dtype(dense, dtype)
    if matrix.format == "csr":
        product = times_columns(lines, values, dense.reshape(len(dense), width))
    elif width == 1:
        product = kernels.transposed_mv(lines, values, dense.reshape(-1))
    else:
        product = transposed_mm(lines, values, dense)
    return product.reshape(matrix.shape[0], *dense.shape[1:])


def times_sparse(left: Any, right: Any) -> Any:
    """`left @ right`, in the class of `left`. Like SciPy's, it stores no zeros."""
    if left.nnz + right.nnz < LEAST_WORK or right.ndim != 2:
        return None
    if (dtype := _result_dtype(left, right)) is None:
        return None
    right = right if right.format in ("csr", "csc") else right.asformat(left.format)
    factors = [_in_format(each, left.format, dtype) for each in (left, right)]
    first, second = factors if left.format == "csr" else factors[::-1]
    if not (first and second) or second[0].columns > 4 * (left.nnz + right.nnz):
        return None  # each thread would need a dense row
    pool.expect_crowding()
    product, values = kernels.spgemm(*first, *second, dtype.itemsize + second[0].indices.itemsize)
    index_dtype = np.result_type(left.indices, right.indices, product.indptr, product.indices)
    pattern = (each.astype(index_dtype, copy=False) for each in (product.indices, product.indptr))
    result = type(left)((values, *pattern), shape=(left.shape[0], right.shape[1]))
    if not values.all():
        result.eliminate_zeros()
    return result


def _in_format(matrix: Any, format: str, dtype: DType) -> tuple[CSRIndex, Array] | None:
    if not (lines := _lines(matrix, narrows=True)):
        return None
    values = in_dtype(matrix.data[: lines.nnz], dtype)
    return (lines, values) if matrix.format == format else kernels.transpose(lines, values)


def _result_dtype(left: Any, right: Any) -> DType | None:
    if not (left.dtype in dtypes.VALUE_DTYPES and right.dtype in dtypes.VALUE_DTYPES):
        return None
    dtype = np.promote_types(left.dtype, right.dtype)
    return dtype if dtype in _DTYPES else None


def _lines(matrix: Any, narrows: bool) -> CSRIndex | None:
    """The rows of CSR or the columns of CSC, if there are entries and the arrays fit the shape.

    As in SciPy's own products, the indices themselves are trusted.
    """
    if matrix.ndim != 2:
        return None
    indptr, indices, data = matrix.indptr, matrix.indices, matrix.data
    count, length = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    if not (indptr.shape == (count + 1,) and indices.ndim == data.ndim == 1):
        return None
    if not (indptr.dtype == indices.dtype and indices.dtype in (dtypes.int32, dtypes.int64)):
        return None
    if not indptr[0] == 0 < indptr[-1] <= min(len(indices), len(data)):
        return None
    indptr, indices = kernels.contiguous(indptr), kernels.contiguous(indices[: indptr[-1]])
    return CSRIndex(indptr, indices, length, narrows)
