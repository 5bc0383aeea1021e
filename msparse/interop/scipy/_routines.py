"""The routines and methods of SciPy that have twins, and which calls are worth taking."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from msparse.interop.scipy import _methods
from msparse.interop.scipy._arguments import preparing
from msparse.kernels_cpu.scipy_routines import (
    compacting,
    conversions,
    dense_products,
    elementwise,
    row_sorting,
    selecting,
    sparse_product,
    unit_blocks,
)

Arguments = tuple[Any, ...]
Estimate = Callable[[Arguments, dict[str, Any]], float]  # unpacking would slow every call


class Routine(NamedTuple):
    twin: Callable[..., Any]
    nanoseconds: Estimate  # the part of SciPy's time that the twin can save at best
    fingerprint: int  # of the releases that are tested


# These are no faster than SciPy's on one thread.
NEED_THREADS = {"bsr_matvec", "csr_matvec", "csr_row_index", "csr_todense"}


def _per_element(position: int, nanoseconds: float) -> Estimate:
    """For a routine whose time follows the length of one argument."""
    return lambda given, _: len(given[position]) * nanoseconds


def _beyond_columns(entries: int, columns: int, nanoseconds: float) -> float:
    """For a twin that needs more arrays as long as a row than SciPy does."""
    return max(entries - 2 * columns, 1) * nanoseconds


def _per_term(columns: int, left: int, right: int) -> Estimate:
    """For sparse @ sparse, from the positions of the result's width and of the factors' indices.

    It assumes rows of the mean length. Clearing our dense rows takes longer than SciPy's.
    """
    return lambda given, _: (
        max(len(given[left]) * len(given[right]) / len(given[right - 1]) - given[columns], 1) / 5
    )


def _dense_product(arguments: Arguments, _: Any) -> float:
    width, indices = arguments[2], arguments[4]
    return len(indices) * (width / 10 if width <= 1 else 1 + width / 8)


def _transposed_dense_product(arguments: Arguments, _: Any) -> float:
    """To keep the order of addition, each thread reads all the indices."""
    return len(arguments[4]) * arguments[2] / 32


def _densifying(arguments: Arguments, _: Any) -> float:
    """Most of it goes to clearing the pages that the entries fall on."""
    indices, out = arguments[3], arguments[5]
    return len(indices) / 10 + min(20 * len(indices), out.nbytes / 2000)


def _submatrix(arguments: Arguments, keywords: Any) -> float:
    _, width, indptr, _, _, top, bottom, left, right = arguments
    return (indptr.item(bottom) - indptr.item(top)) * (3 if right - left == width else 0.3)


def _row_sums(matrix: Any, ufunc: Any, *others: Any, **named: Any) -> float:
    is_sum = ufunc is np.add and not (others or named) and matrix.dtype.kind == "f"
    return is_sum and matrix.nnz == len(matrix.data) and matrix.nnz / 8 + 4 * len(matrix.indptr)


def _stored_counts(matrix: Any, axis: Any = None) -> float:
    is_across = type(axis) is int and _methods.is_across(matrix, axis)
    return is_across and _nonzero_counts(matrix, axis)


def _nonzero_counts(matrix: Any, axis: Any = None) -> float:
    is_compressed = matrix.format in ("csr", "csc") and matrix.ndim == 2
    is_axis = is_compressed and type(axis) is int and -2 <= axis < 2
    return is_axis and _beyond_columns(len(matrix.data), matrix.shape[1 - axis % 2], 1)


def _compiled(twin: Callable[..., Any], nanoseconds: Estimate, fingerprint: int) -> Routine:
    return Routine(preparing(twin), nanoseconds, fingerprint)


def _method(twin: Callable[..., Any], estimate: Callable[..., float], fingerprint: int) -> Routine:
    return Routine(twin, lambda given, named: estimate(*given, **named), fingerprint)


ROUTINES = {
    "csr_matvec": _compiled(dense_products.csr_matvec, _per_element(3, 0.5), 0x3C4E350E),
    "csc_matvec": _compiled(dense_products.csc_matvec, _per_element(3, 0.2), 0x441A0DAB),
    "csr_matvecs": _compiled(dense_products.csr_matvecs, _dense_product, 0x69A59887),
    "csc_matvecs": _compiled(dense_products.csc_matvecs, _transposed_dense_product, 0xDCB7E26D),
    "csr_matmat_maxnnz": _compiled(
        sparse_product.csr_matmat_maxnnz, _per_term(1, 3, 5), 0x5421EBC2
    ),
    "csr_matmat": _compiled(sparse_product.csr_matmat, _per_term(1, 3, 6), 0x7AD83083),
    "csr_plus_csr": _compiled(elementwise.csr_plus_csr, _per_element(9, 0.12), 0x07E5A84C),
    "csr_minus_csr": _compiled(elementwise.csr_minus_csr, _per_element(9, 0.12), 0xC1C26C7B),
    "csr_elmul_csr": _compiled(elementwise.csr_elmul_csr, _per_element(9, 0.12), 0x6EE6B761),
    "coo_tocsr": _compiled(conversions.coo_tocsr, _per_element(3, 0.5), 0x137FAAB1),
    "csr_tocsc": _compiled(conversions.csr_tocsc, _per_element(3, 0.25), 0xF4B101C7),
    "csr_todense": _compiled(conversions.csr_todense, _densifying, 0x15279F75),
    "csr_sort_indices": _compiled(row_sorting.csr_sort_indices, _per_element(2, 0.5), 0x5BBB92E4),
    "csr_sum_duplicates": _compiled(
        compacting.csr_sum_duplicates, _per_element(3, 0.5), 0x68E3020E
    ),
    "csr_eliminate_zeros": _compiled(
        compacting.csr_eliminate_zeros, _per_element(3, 1), 0x5322BA0E
    ),
    "csr_row_index": _compiled(selecting.csr_row_index, _per_element(5, 0.25), 0x4C2282BE),
    "csr_column_index1": _compiled(
        selecting.csr_column_index1,
        lambda given, _: _beyond_columns(len(given[5]), given[3], 0.4),
        0xFFCCA789,
    ),
    "csr_column_index2": _compiled(
        selecting.csr_column_index2,
        lambda given, _: _beyond_columns(len(given[3]), len(given[1]), 0.7),
        0x0CC09A1C,
    ),
    "get_csr_submatrix": _compiled(selecting.get_csr_submatrix, _submatrix, 0x4BFB0A27),
    "bsr_matvec": _compiled(unit_blocks.bsr_matvec, _per_element(5, 0.5), 0x3AFC40EB),
    "bsr_transpose": _compiled(unit_blocks.bsr_transpose, _per_element(5, 0.5), 0x806B4DD8),
    "bsr_matmat": _compiled(unit_blocks.bsr_matmat, _per_term(2, 7, 10), 0x98D1DBA0),
}
# By their paths within scipy.sparse.
METHODS = {
    "_compressed._cs_matrix._minor_reduce": _method(_methods.minor_reduce, _row_sums, 0xEA21A85D),
    "_compressed._cs_matrix.count_nonzero": _method(
        _methods.count_nonzero, _nonzero_counts, 0xD9DBCCCC
    ),
    "_matrix.spmatrix.getnnz": _method(_methods.getnnz, _stored_counts, 0x0E9E50F3),
    "_coo._coo_base._sum_duplicates": _method(
        _methods.sum_duplicates, lambda coo, coords, data: 10 * len(data), 0xED75102C
    ),
}
