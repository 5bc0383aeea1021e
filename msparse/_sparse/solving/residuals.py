"""The residual `b - A @ x`, with more digits where its own rounding could mislead a solver."""

import math
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import widest_dtype
from msparse._core.backends import in_dtype, kernels_of
from msparse._sparse.solving.krylov import Operator
from msparse._sparse.solving.magnitudes import norm_of
from msparse._sparse.solving.operators import Product

_LOW_BITS = 2.0**30  # what `_split` drops of a float64, so that products of the rest are exact
_PRECISION_GAINED = 2.0**20  # `precise_residual` divides the rounding error by at least this


class Point(NamedTuple):
    x: Array
    residual: Array
    norm: float


def measured(A: Operator, b: Array, x: Array, goal: float, rival: float) -> Point:
    """`x` and its residual, with enough digits to compare its norm with `goal` and `rival`."""
    residual, rounding = b - A(x), 4 * float(np.finfo(b.dtype).eps)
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
    return Product(A.csr, abs(A.values))(abs(x))


def precise_residual(A: Product, b: Array, x: Array, sizes: Array) -> Array:
    """`b - A @ x` with half as many digits again, or more. `sizes` are the `term_sizes`."""
    kernels, wide = kernels_of(b), widest_dtype(b.dtype)
    # A new index has no plans, whose kernels would not be worth compiling for another dtype.
    csr = CSRIndex(A.csr.indptr, A.csr.indices, A.csr.columns)
    if b.dtype != wide:
        return in_dtype(b - Product(csr, in_dtype(A.values, wide))(in_dtype(x, wide)), b.dtype)
    (high, low), (x_high, x_low) = (_split(it, abs(it)) for it in (A.values, x))
    small = Product(csr, high)(x_low) + Product(csr, low)(x)
    # These products are exact, and so is the sum of their high parts, which share a last digit.
    high, low = _split(
        high * kernels.gather(x_high, csr.indices), kernels.gather(sizes, kernels.expand_rows(csr))
    )
    return (b - _row_sums(csr, high)) - (_row_sums(csr, low) + small)


def _split(numbers: Array, sizes: Array) -> tuple[Array, Array]:
    """`numbers` rounded to the first 23 bits of `sizes`, and the remainders."""
    shift = sizes * (1 + 1j) if numbers.dtype.kind == "c" else sizes
    high = ((numbers / _LOW_BITS + shift) - shift) * _LOW_BITS
    return high, numbers - high


def _row_sums(csr: CSRIndex, terms: Array) -> Array:
    return kernels_of(terms).row_sums(csr, terms[:, None], None, terms.dtype)[:, 0]
