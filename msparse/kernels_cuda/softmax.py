"""The extremes of each row's stored values, and the softmax that rests on its maximum.

Values have one row for each entry, and as many columns as an entry holds numbers.
"""

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.convert import expand_rows
from msparse.kernels_cuda.reduced_product import find_extremes
from msparse.kernels_cuda.row_splitting import Terms
from msparse.kernels_cuda.runtime import cupy
from msparse.kernels_cuda.storage import contiguous, empty
from msparse.kernels_cuda.sums import row_sums


def row_extremes(matrix: CSRIndex, values: Array, is_max: bool) -> Array:
    """Each row's largest or smallest real value, or NaN if it has one. An empty row gives 0."""
    out = empty((matrix.rows, values.shape[1]), values.dtype)
    find_extremes(matrix, Terms(contiguous(values)), is_max, out, None)
    return out


def row_softmax(matrix: CSRIndex, values: Array) -> Array:
    """`exp(values)`, scaled to add up to 1 in each row."""
    rows = matrix.plan(expand_rows)
    powers = cupy.exp(values - row_extremes(matrix, values, True)[rows])
    powers /= row_sums(matrix, powers, None, powers.dtype)[rows]
    return powers


def row_softmax_gradient(matrix: CSRIndex, result: Array, gradient: Array) -> Array:
    """The gradient of the values that `row_softmax` turned into `result`."""
    means = row_sums(matrix, result * gradient, None, result.dtype)
    return result * (gradient - means[matrix.plan(expand_rows)])
