"""Forward and backward substitution.

One thread sweeps each right-hand side, since few levels have the work to repay a launch. It goes by
levels all the same: the processor overlaps rows that do not wait for each other.
"""

import functools

import numpy as np

from msparse._base.arrays import Array
from msparse._base.triangle import Triangle
from msparse.kernels_cpu.compiler.intrinsics import as_element, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.row_dot import row_dot
from msparse.kernels_cpu.storage import contiguous, empty

_NEAR = 2  # the entries beside the diagonal meet the newest results, so they come last


def substitute(triangle: Triangle, values: Array, is_unit: bool, b: Array) -> tuple[Array, Array]:
    """The solution for each row of the 2-D `b`, and a flag for whether any pivot was 0."""
    x, is_singular = empty(b.shape, b.dtype), np.zeros(1, bool)
    matrix = triangle.rows, triangle.indptr, triangle.edges, triangle.indices, contiguous(values)
    work = len(b) * len(values) if len(b) > 1 else 0
    sweep = _sweep_kernel(triangle.is_lower)
    sweep(len(b), None, work, *matrix, is_unit, contiguous(b), x, is_singular)
    return x, is_singular


@functools.cache
def _sweep_kernel(is_lower: bool) -> ParallelKernel:
    def sweep(
        worker: int,
        start: int,
        stop: int,
        rows: Array,
        indptr: Array,
        edges: Array,
        indices: Array,
        values: Array,
        is_unit: bool,
        sources: Array,
        solutions: Array,
        is_singular: Array,
    ) -> None:
        for system in range(start, stop):
            b, x = sources[system], solutions[system]
            for row in rows:
                edge = np.intp(edges[row])
                length = edge - indptr[row] if is_lower else indptr[row + 1] - edge
                total = b[row]
                if length >= 8 + _NEAR:
                    far = (length - _NEAR) & -8
                    first = edge - length if is_lower else edge + length - far
                    total -= row_dot(values, None, x, indices, (first, first, far), None)
                    length -= far
                while length:
                    entry = edge - length if is_lower else edge + length - 1
                    total = multiply_add(-values[entry], x[indices[entry]], total)
                    length -= 1
                if not is_unit:
                    pivot = values[edge if is_lower else edge - 1]
                    if pivot == 0:
                        is_singular[0] = True
                    else:
                        total = as_element(x, total / pivot)
                x[row] = total

    return ParallelKernel(sweep, (int(is_lower),))
