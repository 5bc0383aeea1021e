"""Sums of stored values, as products with a matrix of ones.

Values have one row for each entry, and as many columns as an entry holds numbers.
"""

import math

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.matrix_product import add_up_wide_rows
from msparse.kernels_cuda.row_splitting import Terms
from msparse.kernels_cuda.sorting import sort_by_key
from msparse.kernels_cuda.storage import contiguous, empty
from msparse.kernels_cuda.vector_product import add_up_rows

_ENOUGH_RESULTS, _SHORT_SUM = 1 << 15, 256


def row_sums(matrix: CSRIndex, values: Array, order: Array | None, dtype: DType) -> Array:
    """Row `i` is the sum of row `i` of a matrix that holds `values[order]`."""
    out = empty((matrix.rows, values.shape[1]), dtype)
    terms = Terms(contiguous(values), indices=order)
    if values.shape[1] == 1:
        add_up_rows(matrix, terms, out, None)
    elif out.size:
        add_up_wide_rows(matrix, terms, out, None)
    return out


def column_sums(matrix: CSRIndex, values: Array, dtype: DType) -> Array:
    """Row `j` is the sum of the values in column `j`."""
    columns = matrix.plan(_entries_by_column)
    return row_sums(columns, values, columns.indices, dtype)


def total(values: Array, axes: tuple[int, ...], dtype: DType) -> Array:
    """CuPy spreads its threads over the results, so a few long sums are cut into short ones."""
    results = math.prod(n for axis, n in enumerate(values.shape) if axis not in axes)
    is_for_cub = len(axes) == values.ndim and values.flags.forc  # CUB cuts up such a sum itself
    if is_for_cub or not 0 < 2 * results <= min(_ENOUGH_RESULTS, values.size // _SHORT_SUM):
        return values.sum(axis=axes, dtype=dtype, keepdims=True)
    axis = max(axes, key=values.shape.__getitem__)
    parts = max(min(_ENOUGH_RESULTS // results, values.shape[axis] // _SHORT_SUM), 1)
    length, before = values.shape[axis] // parts, (slice(None),) * axis
    body, rest = values[*before, : length * parts], values[*before, length * parts :]
    body = body.reshape(*values.shape[:axis], length, parts, *values.shape[axis + 1 :])
    sums = body.sum(axis=axis, dtype=dtype).sum(axis=axes, dtype=dtype, keepdims=True)
    return sums + rest.sum(axis=axes, dtype=dtype, keepdims=True) if rest.size else sums


def _entries_by_column(matrix: CSRIndex) -> CSRIndex:
    return CSRIndex(*sort_by_key(matrix.indices, matrix.columns), matrix.nnz)
