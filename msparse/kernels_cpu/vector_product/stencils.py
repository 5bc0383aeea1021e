"""mv for stencils with live values: eight rows at a time, each one column right of the one above.

Such a slice reads the indices of its first row only, and the vector with one load for each.
"""

import functools
from collections.abc import Callable

import numpy as np

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.row_dot import store_row_product
from msparse.kernels_cpu.vector_product.row_order import SLICE_ROWS, slice_bounds

_LONGEST_ROW = 7  # `row_dot` adds longer rows in another order
_LEAST_COVERAGE = 0.5  # of the entries
_INDICES_IN_A_LINE = 16
_SLICES_AHEAD = 10
_AHEAD = 512  # entries


def bind_stencil(matrix: CSRIndex) -> Callable[..., None] | None:
    """It serves only floats in their stored order. None if too few slices qualify."""
    slices, work = -(-matrix.rows // SLICE_ROWS), matrix.nnz + matrix.rows
    bounds = slice_bounds(matrix)
    sizes = np.diff(bounds)
    is_candidate = (sizes % SLICE_ROWS == 0) & (sizes <= SLICE_ROWS * _LONGEST_ROW)
    if sizes[is_candidate].sum() <= _LEAST_COVERAGE * matrix.nnz:
        return None
    # A slice's row length, then the columns of its first row. A length of 0 stands for plain rows.
    stencils = np.zeros((slices, 1 + _LONGEST_ROW), matrix.indices.dtype)
    plain = matrix.indptr, matrix.indices
    _find_stencils(matrix.rows // SLICE_ROWS, None, work, *plain, stencils)
    if SLICE_ROWS * int(stencils[:, 0].sum()) <= _LEAST_COVERAGE * matrix.nnz:
        return None
    return functools.partial(_mv_stencil, slices, bounds, work // 2, bounds, stencils, *plain)


@ParallelKernel
def _find_stencils(
    worker: int, start: int, stop: int, indptr: Array, indices: Array, stencils: Array
) -> None:
    for piece in range(start, stop):
        top = piece * SLICE_ROWS
        first, length = indptr[top], indptr[top + 1] - indptr[top]
        is_stencil = length <= _LONGEST_ROW
        for lane in range(1, SLICE_ROWS):
            is_stencil &= indptr[top + lane + 1] - indptr[top + lane] == length
        if is_stencil:
            for entry in range(first + length, indptr[top + SLICE_ROWS]):
                is_stencil &= indices[entry] == indices[entry - length] + 1
        if is_stencil:
            stencils[piece, 0] = length
            for k in range(length):
                stencils[piece, 1 + k] = indices[first + k]


@ParallelKernel
def _mv_stencil(
    worker: int,
    start: int,
    stop: int,
    bounds: Array,
    stencils: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    order: None,
    x: Array,
    out: Array,
    scale: Scale,
) -> None:
    for piece in range(start, stop):
        top, first, length = piece * SLICE_ROWS, bounds[piece], stencils[piece, 0]
        later = min(piece + _SLICES_AHEAD, stop - 1)
        if stencils[later, 0] == 0:  # the hardware cannot foresee reads this far apart
            prefetch(indptr, later * SLICE_ROWS)
            for offset in range(0, SLICE_ROWS * SLICE_ROWS + 1, _INDICES_IN_A_LINE):
                prefetch(indices, bounds[later] + offset)
        if length == 0:
            for row in range(top, min(top + SLICE_ROWS, len(out))):
                prefetch(values, indptr[row] + _AHEAD)
                store_row_product(row, (indptr, indices, values), x, out, scale)
            continue
        totals = simd.zeros(x, 4, 2)
        for k in range(length):
            prefetch(values, first + _AHEAD + k * SLICE_ROWS)
            factors = simd.load_strided(totals, values, first + k, length)
            window = simd.load(totals, x, stencils[piece, 1 + k], SLICE_ROWS)
            totals = simd.multiply_add(factors, window, totals)
        simd.store_scaled(out, top, SLICE_ROWS, totals, scale)
