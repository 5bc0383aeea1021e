"""Checks a result of any size through its projection on a random vector.

(A @ B) @ w must equal A @ (B @ w), which SciPy gives cheaply in float64.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from benchmarks.matrices import DENSE_PERIOD, dense_period, in_parallel, random_values

PROJECTION_ERROR = 1e-12  # rounding in the check's own float64 sums
SAMPLING = 37  # one in so many gradients of stored values is checked


class WrongResultError(Exception):
    pass


@dataclass(frozen=True)
class Fingerprint:
    shape: tuple[int, ...]
    dtype: np.dtype
    projection: np.ndarray
    entries: int | None = None
    is_sorted: bool = True


@dataclass(frozen=True)
class Expected:
    fingerprint: Fingerprint
    tolerance: np.ndarray  # relative, for each row

    def check(self, found: Fingerprint, must_sort: bool = True) -> None:
        for field in ("shape", "dtype", "entries", *(["is_sorted"] if must_sort else [])):
            actual, wanted = getattr(found, field), getattr(self.fingerprint, field)
            if actual != wanted:
                raise WrongResultError(f"{field} is {actual}, expected {wanted}")
        wanted = self.fingerprint.projection
        is_close = np.abs(found.projection - wanted) <= self.tolerance * wanted
        if not is_close.all():
            rows = np.flatnonzero(~is_close)
            raise WrongResultError(f"wrong values in {rows.size} rows, first in row {rows[0]}")


def projection_weights(columns: int) -> np.ndarray:
    return random_values(columns, seed=3)


def project(array: np.ndarray | sp.csr_array) -> np.ndarray:
    if array.ndim == 1:
        return array.astype(np.float64)
    weights = projection_weights(array.shape[1])
    if sp.issparse(array):
        return array @ weights
    projection = np.empty(len(array))

    def project_rows(rows: slice) -> None:  # `@` would copy them, and leave BLAS threads spinning
        np.einsum("ij,j->i", array[rows], weights, out=projection[rows])

    in_parallel(project_rows, array)
    return projection


def joined(parts: list[Fingerprint]) -> Fingerprint:
    shape = sum((part.shape for part in parts), ())
    dtype = np.result_type(*(part.dtype for part in parts))
    return Fingerprint(shape, dtype, np.concatenate([part.projection for part in parts]))


def fingerprint(result: np.ndarray | sp.csr_array | list[np.ndarray]) -> Fingerprint:
    if isinstance(result, list):
        product, values, dense = result
        sampled = Fingerprint(values.shape, values.dtype, project(values[::SAMPLING]))
        return joined([fingerprint(product), sampled, fingerprint(dense)])
    if not sp.issparse(result):
        return Fingerprint(result.shape, result.dtype, project(result))
    # A new wrapper looks at the indices instead of trusting a cached flag.
    result = sp.csr_array((result.data, result.indices, result.indptr), shape=result.shape)
    is_sorted = result.has_canonical_format
    return Fingerprint(result.shape, result.dtype, project(result), result.nnz, is_sorted)


def rounding_tolerance(left: sp.csr_array | sp.csc_array) -> np.ndarray:
    is_by_rows = left.format == "csr"
    terms = np.diff(left.indptr) if is_by_rows else np.bincount(left.indices, None, left.shape[0])
    return np.finfo(left.dtype).eps * (16 + np.sqrt(terms)) + PROJECTION_ERROR


def expect_dense_product(left: sp.sparray, right_shape: tuple[int, ...]) -> Expected:
    """What `left @ dense_operand(right_shape)` must give."""
    projected_right = np.resize(project(dense_period(right_shape, left.dtype)), right_shape[0])
    shape = (left.shape[0], *right_shape[1:])
    wanted = Fingerprint(shape, left.dtype, left @ projected_right)
    return Expected(wanted, rounding_tolerance(left))


def expect_transposed_product(left: sp.csr_array, right_shape: tuple[int, ...]) -> Expected:
    return expect_dense_product(left.T, right_shape)


def expect_sparse_product(left: sp.csr_array, right: sp.csr_array) -> Expected:
    entries = (left.astype(bool) @ right.astype(bool)).nnz
    shape = (left.shape[0], right.shape[1])
    wanted = Fingerprint(shape, left.dtype, left @ project(right), entries)
    return Expected(wanted, rounding_tolerance(left))


def expect_product_and_gradients(left: sp.csr_array, right_shape: tuple[int, ...]) -> Expected:
    """The product, then the gradients of the values and of the dense operand.

    The gradient that reaches the product is a `dense_operand` too.
    """
    period = dense_period(right_shape, left.dtype).astype(np.float64)
    rows, columns = (positions[::SAMPLING] % len(period) for positions in left.tocoo().coords)
    sampled = np.einsum("ij,ij->i", period[rows], period[columns])
    tolerance = np.full(len(sampled), 32 * np.finfo(left.dtype).eps)
    parts = [
        expect_dense_product(left, right_shape),
        Expected(Fingerprint((left.nnz,), left.dtype, sampled), tolerance),
        expect_transposed_product(left, (left.shape[0], right_shape[1])),
    ]
    tolerances = np.concatenate([part.tolerance for part in parts])
    return Expected(joined([part.fingerprint for part in parts]), tolerances)


def expect_matrix(result: sp.csr_array) -> Expected:
    return Expected(fingerprint(result), rounding_tolerance(result))


def expect_row_sums(matrix: sp.csr_array) -> Expected:
    sums = matrix @ np.ones(matrix.shape[1])
    return Expected(Fingerprint(sums.shape, matrix.dtype, sums), rounding_tolerance(matrix))


def expect_sampled_product(mask: sp.csr_array, right_shape: tuple[int, ...]) -> Expected:
    """Both factors are a `dense_operand`, so a small table holds every product of two rows."""
    period = dense_period(right_shape, mask.dtype).astype(np.float64)
    products = np.einsum("ik,jk->ij", period, period).astype(mask.dtype)
    rows, columns = (positions % DENSE_PERIOD for positions in mask.tocoo().coords)
    sampled = sp.csr_array((products[rows, columns], mask.indices, mask.indptr), shape=mask.shape)
    return expect_matrix(sampled)


def expect_largest_products(left: sp.csr_array, right_shape: tuple[int, ...]) -> Expected:
    """An empty row gives zeros."""
    is_filled = np.diff(left.indptr) > 0
    starts, places = left.indptr[:-1][is_filled], (left.indices % DENSE_PERIOD).astype(np.intp)
    largest = np.zeros((right_shape[1], left.shape[0]), left.dtype)
    for out, column in zip(largest, dense_period(right_shape, left.dtype).T, strict=True):
        out[is_filled] = np.maximum.reduceat(left.data * column.take(places), starts)
    return Expected(fingerprint(largest.T), rounding_tolerance(left))
