"""Operands and expected results of the operations on patterns, and of those for graph learning."""

import numpy as np
import scipy.sparse as sp

from benchmarks.checks import Expected, Fingerprint, fingerprint, rounding_tolerance
from benchmarks.matrices import DENSE_PERIOD, dense_period


def shifted(matrix: sp.csr_array, columns: int | None = None) -> sp.csr_array:
    """Every entry moved one column along, so that the two patterns overlap in part."""
    moved = (matrix.indices + 1) % matrix.shape[1]
    partner = sp.csr_array((matrix.data.copy(), moved, matrix.indptr), shape=matrix.shape)
    partner.sort_indices()
    return partner


def shuffled(matrix: sp.csr_array, columns: int | None = None) -> sp.coo_array:
    listed, order = matrix.tocoo(), np.random.default_rng(4).permutation(matrix.nnz)
    return sp.coo_array((listed.data[order], (listed.row[order], listed.col[order])), matrix.shape)


def random_rows(matrix: sp.csr_array, columns: int | None = None) -> np.ndarray:
    """Half as many as there are, in any order and with repeats."""
    return np.random.default_rng(5).integers(matrix.shape[0], size=matrix.shape[0] // 2)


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
