"""The residual `b - A @ x`, with more digits where its own rounding could mislead a solver."""

import math
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.dtypes import widest_dtype
from msparse._core.backends import in_dtype, kernels_of
from msparse._sparse.solving.krylov import Operator
from msparse._sparse.solving.magnitudes import norm_of
from msparse._sparse.solving.operators import Product
from msparse.kernels_cpu.sharing import elementwise

_LOW_SHARE = 2.0**-30  # these bits of a float64 are split off, so products of the rest are exact
_PRECISION_GAINED = 2.0**20  # `precise_residual` divides the rounding error by at least this


class Point(NamedTuple):
    x: Array
    residual: Array
    norm: float


def measured(A: Operator, b: Array, x: Array, goal: float, rival: float) -> Point:
    """`x` and its residual, with enough digits to compare its norm with `goal` and `rival`."""
    residual = elementwise(kernels_of(b).xp.subtract, b, A(x))
    rounding = 4 * float(np.finfo(b.dtype).eps)
    norm, x_norm = norm_of(residual), norm_of(x)
    if not math.isfinite(norm + x_norm):  # the residual misses a NaN in x where A's column is empty
        return Point(x, residual, math.nan)
    if not isinstance(A, Product):  # extra digits need the elements
        return Point(x, residual, norm)
    margin = min(abs(norm - goal), abs(norm - rival))
    # The rounding error of A @ x grows with its terms. Try a cheap bound on them, then a close one.
    if rounding * A.norm * x_norm <= margin:
        return Point(x, residual, norm)
    sizes = term_sizes(A, x)
    if (noise := rounding * norm_of(sizes)) <= margin:
        return Point(x, residual, norm)
    residual, noise = precise_residual(A, b, x, sizes), noise / _PRECISION_GAINED
    is_swamped = noise > rounding * norm_of(b)  # x is so large that the extra digits are too few
    return Point(x, residual, norm_of(residual) + (noise if is_swamped else 0))


def term_sizes(A: Product, x: Array) -> Array:
    """`abs(A) @ abs(x)`."""
    csr, kernels, sizes = A.csr, kernels_of(x), abs(x)
    out = kernels.empty(x.shape, sizes.dtype)
    operands = csr.indptr, csr.indices, A.values, sizes, out
    kernels.for_each(_add_sizes, csr.rows, csr.indptr, 2 * csr.nnz, *operands)
    return out


def _add_sizes(
    row: int, indptr: Array, columns: Array, values: Array, x: Array, out: Array
) -> None:
    out[row] = 0
    total = out[row]
    for entry in range(indptr[row], indptr[row + 1]):
        total += abs(values[entry]) * x[columns[entry]]
    out[row] = total


def precise_residual(A: Product, b: Array, x: Array, sizes: Array) -> Array:
    """`b - A @ x` with half as many digits again, or more. `sizes` are the `term_sizes`."""
    csr, kernels, wide = A.csr, kernels_of(b), widest_dtype(b.dtype)
    x, unit = in_dtype(x, wide), wide.type(1 + 1j if wide.kind == "c" else 1)
    shift = abs(x) * unit
    high = ((x * _LOW_SHARE + shift) - shift) / _LOW_SHARE
    out = kernels.cast(b, b.dtype)
    operands = csr.indptr, csr.indices, A.values, high, x - high, sizes, unit, out
    kernels.for_each(_subtract_precisely, csr.rows, csr.indptr, 8 * csr.nnz, *operands)
    return out


def _subtract_precisely(
    row: int,
    indptr: Array,
    columns: Array,
    values: Array,
    x_high: Array,
    x_low: Array,
    sizes: Array,
    unit: complex,
    out: Array,
) -> None:
    """Adding and subtracting a shift rounds a number to the first 23 bits of that shift.

    Products of such parts are exact, and so is a sum of parts that were rounded with one shift.
    """
    exact = rest = 0 * unit
    row_shift = sizes[row] * unit
    for entry in range(indptr[row], indptr[row + 1]):
        value, column, shift = values[entry], columns[entry], abs(values[entry]) * unit
        high = ((value * _LOW_SHARE + shift) - shift) * (1 / _LOW_SHARE)
        term = high * x_high[column]
        top = ((term * _LOW_SHARE + row_shift) - row_shift) * (1 / _LOW_SHARE)
        exact += top
        rest += (term - top) + (value - high) * x_high[column] + value * x_low[column]
    out[row] = (out[row] - exact) - rest
