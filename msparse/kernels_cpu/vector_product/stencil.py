"""mv for stencils and bands, where each row has the columns of the row before, plus one.

Eight such rows take a lane each. Their values are transposed in registers, and then each column
of the first row gives eight neighbouring factors in one load of `x`.
"""

import functools
from collections.abc import Callable

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.compiler.simd import Vector
from msparse.kernels_cpu.matrices import CSR, Sparsity, sparsity
from msparse.kernels_cpu.row_dot import store_row_product
from msparse.kernels_cpu.row_groups import (
    RowGroups,
    grouped,
    prefetch_values,
    repeating_rows,
    total_in,
)
from msparse.kernels_cpu.vector_product.row_order import SLICE_ROWS, Operands

_COVERAGE = 0.5  # the share of the entries that must lie in whole slices


def bind_stencil(matrix: CSRIndex) -> Callable[..., None] | None:
    """Keep the columns of each slice's first row, or return None if there are too few slices."""
    repeats = repeating_rows(matrix, 1)
    # A slice reads its values eight at a time, which would pass the end of the last rows.
    repeats[matrix.indptr[1:].searchsorted(matrix.nnz - SLICE_ROWS, "right") :] = False
    if total_in(repeats, matrix.indptr) <= _COVERAGE * matrix.nnz:
        return None
    groups = grouped(matrix, repeats, SLICE_ROWS)
    lengths = np.diff(groups.firsts) // SLICE_ROWS * (np.diff(groups.bounds) == SLICE_ROWS)
    offsets = np.cumulative_sum(lengths, dtype=lengths.dtype, include_initial=True)
    if SLICE_ROWS * int(offsets[-1]) <= _COVERAGE * matrix.nnz:
        return None
    entries = np.arange(offsets[-1]) + (groups.firsts - offsets)[:-1].repeat(lengths)
    launch = len(lengths), groups.firsts, matrix.nnz // 2 + matrix.rows
    leading = offsets, matrix.indices[entries]
    return functools.partial(_mv_stencil, *launch, tuple(groups), leading, sparsity(matrix))


@ParallelKernel
def _mv_stencil(
    numbers: range, groups: RowGroups, leading: Sparsity, matrix: Sparsity, operands: Operands
) -> None:
    """mv of floats. A group that has no `leading` columns is multiplied row by row."""
    (offsets, columns), (values, _, x, out, scale) = leading, operands
    for group in numbers:
        prefetch_values(values, groups, group)
        own = columns[offsets[group] : offsets[group + 1]]
        if len(own):
            totals = _slice_product(values, intp(groups.firsts[group]), own, x)
            simd.store_scaled(out, groups.bounds[group], SLICE_ROWS, totals, scale)
            continue
        for row in range(groups.bounds[group], groups.bounds[group + 1]):
            store_row_product(row, CSR(matrix.indptr, matrix.indices, values), x, out, scale)


@inlined
def _slice_product(values: Array, first: int, columns: Array, x: Array) -> Vector:
    """The products of eight rows, which may read up to seven values past the last.

    Each adds its terms in the order of `row_dot`: in eight chains, and then the rest one by one.
    """
    length, whole = len(columns), len(columns) & -8
    totals, square = simd.zeros(x, SLICE_ROWS, 1), simd.zeros(x, SLICE_ROWS, 8)
    if whole:
        chains = square
        for k in range(0, whole, 8):
            weights = simd.load_transposed(square, values, first + k, length)
            chains = simd.multiply_add(weights, simd.load_each(square, x, columns, k), chains)
        totals = simd.add_registers(chains)
    if whole < length:
        rest = simd.split(simd.load_transposed(square, values, first + whole, length))
        for k in range(7):
            if whole + k < length:
                factors = simd.load(totals, x, columns[whole + k], SLICE_ROWS)
                totals = simd.multiply_add(rest[k], factors, totals)
    return totals
