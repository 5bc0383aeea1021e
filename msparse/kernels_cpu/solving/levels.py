"""Ordering the rows of a triangle by what they depend on. It serves both devices."""

import numpy as np

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.sorting import sort_by_key
from msparse.kernels_cpu.storage import contiguous


def find_levels(
    indptr: Array, indices: Array, is_lower: bool, window: int
) -> tuple[Array, Array, Array, Array]:
    """The edges, rows and bounds of a `Triangle`, and whether each row stores its diagonal.

    Each `window` of neighbouring rows has levels of its own.
    """
    size = len(indptr) - 1
    edges, levels = np.empty(size, indptr.dtype), np.empty(size, indices.dtype)
    has_diagonal = np.empty(size, bool)
    matrix = contiguous(indptr), contiguous(indices)
    _assign_levels(1, None, 0, *matrix, is_lower, window, edges, levels, has_diagonal)
    bounds, rows = sort_by_key(levels, int(levels.max(initial=0)) + 1)
    return edges, rows, bounds, has_diagonal


@ParallelKernel
def _assign_levels(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    is_lower: bool,
    window: int,
    edges: Array,
    levels: Array,
    has_diagonal: Array,
) -> None:
    size, step, count = len(edges), 1 if is_lower else -1, 0
    for first_turn in range(0, size, window):
        floor = count
        for turn in range(first_turn, min(first_turn + window, size)):
            row, level = turn if is_lower else size - 1 - turn, floor
            entry = np.intp(indptr[row]) if is_lower else indptr[row + 1] - 1
            end = np.intp(indptr[row + 1]) if is_lower else indptr[row] - 1
            while entry != end and step * (row - indices[entry]) > 0:
                level = max(level, levels[indices[entry]] + 1)
                entry += step
            has_diagonal[row] = entry != end and indices[entry] == row
            edges[row], levels[row] = entry if is_lower else entry + 1, level
            count = max(count, level + 1)
