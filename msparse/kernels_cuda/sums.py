"""Sums of stored values, as products with a matrix of ones.

Values have one row for each entry, and as many columns as an entry holds numbers.
"""

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import widest_dtype
from msparse.kernels_cuda.matrix_product import add_up_wide_rows
from msparse.kernels_cuda.row_splitting import Terms
from msparse.kernels_cuda.sorting import sort_by_key
from msparse.kernels_cuda.storage import empty, flat
from msparse.kernels_cuda.vector_product import add_up_rows


def row_sums(matrix: CSRIndex, values: Array, order: Array | None, dtype: DType) -> Array:
    """Row `i` is the sum of row `i` of a matrix that holds `values[order]`."""
    out = empty((matrix.rows, values.shape[1]), dtype)
    terms = Terms(None, None, order, flat(values))
    if values.shape[1] == 1:
        add_up_rows(matrix, terms, out.reshape(-1), None)
    elif out.size:
        add_up_wide_rows(matrix, terms, out, None)
    return out


def column_sums(matrix: CSRIndex, values: Array, dtype: DType) -> Array:
    """Row `j` is the sum of the values in column `j`."""
    columns = matrix.plan(_entries_by_column)
    return row_sums(columns, values, columns.indices, dtype)


def total(values: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    """The sum of a dense array over `axes`, which are kept."""
    sums = values.sum(axis=axes, dtype=widest_dtype(dtype), keepdims=True)
    return sums.astype(dtype, copy=False)


def _entries_by_column(matrix: CSRIndex) -> CSRIndex:
    return CSRIndex(*sort_by_key(matrix.indices, matrix.columns), matrix.nnz)
