"""What the kernels of mv share: operands, slices of rows, and an order of rows by length."""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, Scale, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.sorting import sort_by_key

SLICE_ROWS = 8  # that DIA and SELL multiply at once, one in each lane
_SHORT_MEAN = 32  # with longer rows than this, a misprediction in each costs little
_LEARNED_ROWS = 12_000  # a branch predictor memorises the lengths of about this many
_UNEVENNESS = 0.15  # the change in length from row to row, over the mean length


class Operands(NamedTuple):
    """`out = alpha * matrix @ x + beta * out`, where the matrix holds `values[order]`."""

    values: Array
    order: Array | None
    x: Array
    out: Array
    scale: Scale


def has_short_rows(matrix: CSRIndex) -> bool:
    return matrix.nnz < _SHORT_MEAN * matrix.rows


def has_short_uneven_rows(matrix: CSRIndex) -> bool:
    if matrix.rows < _LEARNED_ROWS or not has_short_rows(matrix):
        return False
    lengths = np.diff(matrix.indptr)
    return bool(np.abs(np.diff(lengths)).sum() > _UNEVENNESS * matrix.nnz)


def rows_by_class(matrix: CSRIndex, classes: Array, window_work: int) -> tuple[Array, Array]:
    """The bounds of each run of one class, and the rows in that order.

    A row moves only within its window of about `window_work` entries and rows, which stays cached.
    """
    class_count = int(classes.max()) + 1
    key_count = ((matrix.nnz + matrix.rows) // window_work + 1) * class_count
    keys = np.arange(matrix.rows, dtype=position_dtype(max(key_count, matrix.nnz + matrix.rows)))
    keys += matrix.indptr[:-1]
    keys //= window_work
    keys *= class_count
    keys += classes
    bounds, rows = sort_by_key(keys, key_count)
    return np.append(bounds[:-1][bounds[:-1] < bounds[1:]], bounds[-1]), rows


def narrow_columns(matrix: CSRIndex) -> Array:
    """The column indices, in 16 bits if they fit."""
    return matrix.indices.astype(np.uint16) if matrix.columns <= 1 << 16 else matrix.indices
