"""Twins of the methods in which SciPy leaves heavy work to NumPy."""

from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.imports import scipy
from msparse._core.patterns.coordinates import group
from msparse.interop.scipy._arguments import preparing
from msparse.kernels_cpu.scipy_routines import totals
from msparse.kernels_cpu.scipy_routines.arguments import UnsuitableError

_row_sums, _column_counts = preparing(totals.row_sums), preparing(totals.column_counts)
_nonzeros_in_rows = preparing(totals.nonzeros_in_rows)


def minor_reduce(matrix: Any, ufunc: Any) -> tuple[Array, Array]:
    """The rows of CSR or columns of CSC that have entries, and their sums."""
    sums = _row_sums(_addressable(matrix.indptr), matrix.data)
    occupied = np.flatnonzero(np.diff(matrix.indptr))
    sums = sums if len(occupied) == len(sums) else sums[occupied]
    if not np.isfinite(sums).all():  # NumPy may have to warn or raise
        raise UnsuitableError("sums that are not finite")
    return occupied, sums


def getnnz(matrix: Any, axis: int) -> Array:
    return _counts_across(matrix, axis, counts_zeros=True)


def count_nonzero(matrix: Any, axis: int) -> Array:
    matrix.sum_duplicates()
    if is_across(matrix, axis):
        return _counts_across(matrix, axis, counts_zeros=False)
    counts = _nonzeros_in_rows(matrix.indptr, matrix.data)
    has_zeros = counts.sum() < len(matrix.data)
    return counts if has_zeros else counts.astype(matrix.indptr.dtype)  # as SciPy's dtypes differ


def _counts_across(matrix: Any, axis: int, counts_zeros: bool) -> Array:
    extent = matrix.shape[1 - axis % 2]
    return _column_counts(_addressable(matrix.indices), matrix.data, extent, counts_zeros)


def _addressable(indices: Array) -> Array:
    """SciPy's own check that they fit the machine's pointers, which its tests expect here."""
    return getattr(scipy.sparse._compressed, "downcast_intp_index", np.asarray)(indices)


def is_across(matrix: Any, axis: Any) -> bool:
    """Whether `axis` runs across the rows of CSR, or across the columns of CSC."""
    return axis in {"csr": (0, -2), "csc": (1, -1)}.get(matrix.format, ())


def sum_duplicates(coo: Any, coords: Any, data: Array) -> tuple[tuple[Array, ...], Array]:
    if any(positions.min(initial=0) < 0 for positions in coords):
        raise UnsuitableError("indices out of bounds")
    extents = tuple(int(positions.max(initial=0)) + 1 for positions in coords)
    distinct, order, offsets = group([np.ascontiguousarray(it) for it in coords], extents)
    sums = np.add.reduceat(data.take(order), _addressable(offsets[:-1]), dtype=coo.dtype)
    return tuple(np.require(positions, requirements="O") for positions in distinct), sums
