"""The extremes of each row's stored values, and the softmax that rests on its maximum.

Values have one row for each entry, and as many columns as an entry holds numbers.
"""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import Number, as_element
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.storage import contiguous, empty


def row_extremes(matrix: CSRIndex, values: Array, is_max: bool) -> Array:
    """Each row's largest or smallest real value, or NaN if it has one. An empty row gives 0."""
    out = empty((matrix.rows, values.shape[1]), values.dtype)
    subtracts = False
    _over_rows(_find_extremes, matrix, out, [values], (is_max, subtracts))
    return out


def row_softmax(matrix: CSRIndex, values: Array) -> Array:
    """`exp(values)`, scaled to add up to 1 in each row."""
    out = empty(values.shape, values.dtype)
    is_max = subtracts = True
    _over_rows(_find_extremes, matrix, out, [values], (is_max, subtracts))
    np.exp(out, out=out)  # NumPy's is vectorised, and Numba's is not
    _over_rows(_divide_by_sums, matrix, out, [])
    return out


def row_softmax_gradient(matrix: CSRIndex, result: Array, gradient: Array) -> Array:
    """The gradient of the values that `row_softmax` turned into `result`."""
    out = empty(result.shape, result.dtype)
    _over_rows(_project_gradient, matrix, out, [result, gradient])
    return out


def _over_rows(
    kernel: ParallelKernel, matrix: CSRIndex, out: Array, inputs: list[Array], *options: object
) -> None:
    width = None if out.shape[1] == 1 else out.shape[1]  # None compiles without the column loop
    flat = [contiguous(array).reshape(-1) for array in (*inputs, out)]
    work = 2 * (matrix.nnz + matrix.rows) * out.shape[1]
    kernel(matrix.rows, matrix.indptr, work, matrix.indptr, width, *flat, *options)


@inlined
def _extreme(
    values: Array, first: int, last: int, stride: int, column: int, is_max: bool
) -> Number:
    best = values[first * stride + column] if first < last else as_element(values, 0)
    for entry in range(first, last):
        value = values[entry * stride + column]
        if value != value:
            return value
        best = value if (value > best if is_max else value < best) else best
    return best


class _Search(NamedTuple):
    is_max: bool
    subtracts: bool


@ParallelKernel
def _find_extremes(
    rows: range, indptr: Array, width: int | None, values: Array, out: Array, search: _Search
) -> None:
    """Write each row's extreme or, if it `subtracts`, each value less that extreme."""
    is_max, subtracts = search
    stride = 1 if width is None else width
    for row in rows:
        first, last = indptr[row], indptr[row + 1]
        for column in range(stride):
            best = _extreme(values, first, last, stride, column, is_max)
            if subtracts:
                for entry in range(first, last):
                    out[entry * stride + column] = values[entry * stride + column] - best
            else:
                out[row * stride + column] = best


@ParallelKernel
def _divide_by_sums(rows: range, indptr: Array, width: int | None, powers: Array) -> None:
    """Scale each row, in place, to add up to 1."""
    stride = 1 if width is None else width
    for row in rows:
        first, last = indptr[row], indptr[row + 1]
        for column in range(stride):
            total = 0.0
            for entry in range(first, last):
                total += powers[entry * stride + column]
            reciprocal = 1 / total
            for entry in range(first, last):
                powers[entry * stride + column] *= reciprocal


@ParallelKernel
def _project_gradient(
    rows: range, indptr: Array, width: int | None, result: Array, gradient: Array, out: Array
) -> None:
    """`out = result * (gradient - sum(result * gradient))`, with a sum for each row."""
    stride = 1 if width is None else width
    for row in rows:
        first, last = indptr[row], indptr[row + 1]
        for column in range(stride):
            mean = 0.0
            for entry in range(first, last):
                mean += result[entry * stride + column] * gradient[entry * stride + column]
            for entry in range(first, last):
                slot = entry * stride + column
                out[slot] = result[slot] * (gradient[slot] - mean)
