"""Ordering the rows of a triangle by what they depend on. It serves both devices."""

from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array, position_dtype
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrices import Sparsity
from msparse.kernels_cpu.sorting import stable_order
from msparse.kernels_cpu.storage import contiguous

_LENGTHS = 16  # short rows go by length in their level, which makes their loops predictable


def find_levels(indptr: Array, indices: Array, is_lower: bool, window: int) -> tuple[Array, ...]:
    """The rows, starts, ends and bounds of a `Triangle`, and whether each row stores its diagonal.

    Each `window` of neighbouring rows has levels of its own.
    """
    size = len(indptr) - 1
    edges, levels = np.empty(size, indptr.dtype), np.empty(size, position_dtype(size * _LENGTHS))
    has_diagonal = np.empty(size, bool)
    matrix = contiguous(indptr), contiguous(indices)
    _assign_levels(1, None, 0, matrix, is_lower, window, (edges, levels, has_diagonal))
    starts, ends = (indptr[:-1], edges) if is_lower else (edges, indptr[1:])
    bounds = np.append(0, np.bincount(levels).cumsum())
    keys = levels * _LENGTHS + np.minimum(ends - starts, _LENGTHS - 1)
    rows = stable_order(keys, len(bounds) * _LENGTHS)
    return rows, starts.take(rows), ends.take(rows), bounds, has_diagonal


class _Rows(NamedTuple):
    edges: Array  # the entry at which a lower row's strict triangle ends, or an upper one's starts
    levels: Array
    has_diagonal: Array


@ParallelKernel
def _assign_levels(_: range, matrix: Sparsity, is_lower: bool, window: int, out: _Rows) -> None:
    """Give each row a level above those of the rows that it depends on, and of earlier windows."""
    (indptr, indices), (edges, levels, has_diagonal) = matrix, out
    size, step, count = len(edges), 1 if is_lower else -1, 0
    for first_turn in range(0, size, window):
        floor = count
        for turn in range(first_turn, min(first_turn + window, size)):
            row, level = turn if is_lower else size - 1 - turn, floor
            entry = intp(indptr[row]) if is_lower else indptr[row + 1] - 1
            end = intp(indptr[row + 1]) if is_lower else indptr[row] - 1
            while entry != end and step * (row - indices[entry]) > 0:
                level = max(level, levels[indices[entry]] + 1)
                entry += step
            has_diagonal[row] = entry != end and indices[entry] == row
            edges[row], levels[row] = entry if is_lower else entry + 1, level
            count = max(count, level + 1)
