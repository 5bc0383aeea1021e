"""Forward and backward substitution.

One thread sweeps each right-hand side, since few levels have the work to repay a launch. It goes by
levels all the same: the processor overlaps rows that do not wait for each other.
"""

import functools
from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse._base.triangle import Triangle
from msparse.kernels_cpu.compiler.intrinsics import as_element, multiply_add, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.storage import contiguous, empty

_AHEAD = 48  # rows. The processor cannot foresee the order of levels by itself


def substitute(triangle: Triangle, values: Array, is_unit: bool, b: Array) -> tuple[Array, Array]:
    """The solution for each row of the 2-D `b`, and a flag for whether any pivot was 0."""
    x, is_singular = empty(b.shape, b.dtype), np.zeros(1, bool)
    matrix = triangle.rows, triangle.starts, triangle.ends, triangle.indices, contiguous(values)
    sweep = _sweep_kernel(triangle.is_lower)
    sweep(len(b), None, len(b) * len(values), matrix, is_unit, contiguous(b), x, is_singular)
    return x, is_singular


class _Schedule(NamedTuple):
    """Fields of a `Triangle`, and its values."""

    rows: Array
    starts: Array
    ends: Array
    indices: Array
    values: Array


@functools.cache
def _sweep_kernel(is_lower: bool) -> ParallelKernel:
    def sweep(
        systems: range, matrix: _Schedule, is_unit: bool, sources: Array, out: Array, flag: Array
    ) -> None:
        """Solve for each row of `sources`. A pivot of 0 sets the `flag`."""
        rows, starts, ends, indices, values = matrix
        for system in systems:
            b, x = sources[system], out[system]
            for slot, row in enumerate(rows):
                later = min(slot + _AHEAD, len(rows) - 1)
                prefetch(b, rows[later])
                prefetch(x, rows[later])
                prefetch(values, starts[later])
                prefetch(indices, starts[later])
                # Towards the diagonal, so that the newest results are needed last.
                entry = intp(starts[slot] if is_lower else ends[slot] - 1)
                diagonal, total = ends[slot] if is_lower else starts[slot] - 1, b[row]
                while entry != diagonal:
                    total = multiply_add(-values[entry], x[indices[entry]], total)
                    entry += 1 if is_lower else -1
                if not is_unit:
                    pivot = values[diagonal]
                    if pivot == 0:
                        flag[0] = True
                    else:
                        total = as_element(x, total / pivot)
                x[row] = total

    return ParallelKernel(sweep, (int(is_lower),))
