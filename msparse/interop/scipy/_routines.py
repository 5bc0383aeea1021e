"""The routines and methods of SciPy that have twins, and which calls are worth taking."""

from collections.abc import Callable
from types import ModuleType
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

_COMPRESSED = "csr", "csc"

Arguments = tuple[Any, ...]
Measure = Callable[[Arguments, dict[str, Any]], float]  # unpacking would slow every call


class Routine(NamedTuple):
    """A call is taken if its size is above the least, at which the twin begins to win."""

    twin: Callable[..., Any]
    size: Measure  # 0 for a call that the twin cannot take
    least_size: int
    fingerprint: int  # of the releases that are tested


# These are no faster than SciPy's on one thread.
NEED_THREADS = {"bsr_matvec", "csr_matvec", "csr_row_index", "csr_todense"}


def _length(position: int) -> Measure:
    """For a routine whose time follows the length of one argument."""
    return lambda given, _: len(given[position])


def _beyond_columns(entries: int, columns: int) -> int:
    """For a twin that needs more arrays as long as a row than SciPy does."""
    return max(entries - 2 * columns, 1)


def _terms(columns: int, left: int, right: int) -> Measure:
    """For sparse @ sparse, from the positions of the result's width and of the factors' indices.

    It assumes rows of the mean length. Clearing our dense rows takes longer than SciPy's.
    """
    return lambda given, _: max(
        len(given[left]) * len(given[right]) / len(given[right - 1]) - given[columns], 1
    )


def _dense_product(arguments: Arguments, _: object) -> int:
    """The terms. SciPy spends the time of eight more on finding each dense row."""
    width, indices = arguments[2], arguments[4]
    return len(indices) * (width + 8 if width > 1 else width)


def _transposed_dense_product(arguments: Arguments, _: object) -> int:
    width, indices = arguments[2], arguments[4]
    return len(indices) * width


def _densifying(arguments: Arguments, _: object) -> int:
    """The entries, and more for clearing the pages that they fall on."""
    indices, out = arguments[3], arguments[5]
    return len(indices) + min(200 * len(indices), out.nbytes // 200)


def _counting_columns(arguments: Arguments, _: object) -> int:
    columns, indices = arguments[3], arguments[5]
    return _beyond_columns(len(indices), columns)


def _copying_columns(arguments: Arguments, _: object) -> int:
    picks, indices = arguments[1], arguments[3]
    return _beyond_columns(len(indices), len(picks))


def _submatrix(arguments: Arguments, _: object) -> int:
    """The entries in its rows. Whole rows are simply copied, which gains ten times as much."""
    _, width, indptr, _, _, top, bottom, left, right = arguments
    return (indptr.item(bottom) - indptr.item(top)) * (10 if right - left == width else 1)


def _row_sums(matrix: Any, ufunc: np.ufunc, *others: object, **named: object) -> int:
    is_sum = ufunc is np.add and not (others or named) and matrix.dtype.kind == "f"
    return matrix.nnz + 32 * len(matrix.indptr) if is_sum and matrix.nnz == len(matrix.data) else 0


def _stored_counts(matrix: Any, axis: object = None) -> int:
    """Along the other axis, SciPy only subtracts row pointers."""
    size = _nonzero_counts(matrix, axis)
    return size if size and _methods.is_across(matrix, axis) else 0


def _nonzero_counts(matrix: Any, axis: object = None) -> int:
    if type(axis) is int and -2 <= axis < 2 and matrix.ndim == 2 and matrix.format in _COMPRESSED:
        return _beyond_columns(len(matrix.data), matrix.shape[1 - axis % 2])
    return 0


def _method(
    twin: Callable[..., Any], size: Callable[..., int], least: int, checksum: int
) -> Routine:
    return Routine(twin, lambda given, named: size(*given, **named), least, checksum)


# At its least size a call could save about a quarter of a millisecond. A smaller saving is lost in
# launching a kernel and moving its data to another core.
_COMPILED: list[tuple[ModuleType, str, Measure, int, int]] = [
    (dense_products, "csr_matvec", _length(3), 500_000, 0x3C4E350E),
    (dense_products, "csc_matvec", _length(3), 1_250_000, 0x441A0DAB),
    (dense_products, "csr_matvecs", _dense_product, 2_000_000, 0x69A59887),
    (dense_products, "csc_matvecs", _transposed_dense_product, 8_000_000, 0xDCB7E26D),
    (sparse_product, "csr_matmat_maxnnz", _terms(1, 3, 5), 1_250_000, 0x5421EBC2),
    (sparse_product, "csr_matmat", _terms(1, 3, 6), 1_250_000, 0x7AD83083),
    (elementwise, "csr_plus_csr", _length(9), 2_100_000, 0x07E5A84C),
    (elementwise, "csr_minus_csr", _length(9), 2_100_000, 0xC1C26C7B),
    (elementwise, "csr_elmul_csr", _length(9), 2_100_000, 0x6EE6B761),
    (conversions, "coo_tocsr", _length(3), 500_000, 0x137FAAB1),
    (conversions, "csr_tocsc", _length(3), 1_000_000, 0xF4B101C7),
    (conversions, "csr_todense", _densifying, 2_500_000, 0x15279F75),
    (row_sorting, "csr_sort_indices", _length(2), 500_000, 0x5BBB92E4),
    (compacting, "csr_sum_duplicates", _length(3), 500_000, 0x68E3020E),
    (compacting, "csr_eliminate_zeros", _length(3), 250_000, 0x5322BA0E),
    (selecting, "csr_row_index", _length(5), 1_000_000, 0x4C2282BE),
    (selecting, "csr_column_index1", _counting_columns, 625_000, 0xFFCCA789),
    (selecting, "csr_column_index2", _copying_columns, 350_000, 0x0CC09A1C),
    (selecting, "get_csr_submatrix", _submatrix, 850_000, 0x4BFB0A27),
    (unit_blocks, "bsr_matvec", _length(5), 500_000, 0x3AFC40EB),
    (unit_blocks, "bsr_transpose", _length(5), 500_000, 0x806B4DD8),
    (unit_blocks, "bsr_matmat", _terms(2, 7, 10), 1_250_000, 0x98D1DBA0),
]
ROUTINES = {
    name: Routine(preparing(getattr(module, name)), size, least, checksum)
    for module, name, size, least, checksum in _COMPILED
}
# By their paths within scipy.sparse.
METHODS = {
    "_compressed._cs_matrix._minor_reduce": _method(
        _methods.minor_reduce, _row_sums, 2_000_000, 0xEA21A85D
    ),
    "_compressed._cs_matrix.count_nonzero": _method(
        _methods.count_nonzero, _nonzero_counts, 250_000, 0xD9DBCCCC
    ),
    "_matrix.spmatrix.getnnz": _method(_methods.getnnz, _stored_counts, 250_000, 0x0E9E50F3),
    "_coo._coo_base._sum_duplicates": _method(
        _methods.sum_duplicates, lambda coo, coords, data: len(data), 25_000, 0xED75102C
    ),
}
