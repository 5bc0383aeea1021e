"""mv for finite elements: rows with the same columns gather their factors from `x` only once."""

import functools
from collections.abc import Callable

import numpy as np
from numba import intp

from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import multiply_add, successor
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrices import Sparsity
from msparse.kernels_cpu.row_dot import Row, row_dot, store_scaled
from msparse.kernels_cpu.row_groups import RowGroups, equal_rows, prefetch_values, three_rows
from msparse.kernels_cpu.vector_product.row_order import Operands, narrow_columns

_LEAST_REUSE = 1.9  # so that pairs of rows count


def bind_equal_rows(matrix: CSRIndex) -> Callable[..., None] | None:
    """Keep the columns of each group once, or return None if too few rows are equal."""
    groups = equal_rows(matrix, _LEAST_REUSE)
    if groups is None:
        return None
    lengths, is_leading = np.diff(matrix.indptr), np.zeros(matrix.rows, bool)
    is_leading[groups.bounds[:-1]] = True
    offsets = np.cumulative_sum(lengths[is_leading], dtype=lengths.dtype, include_initial=True)
    shared = offsets, narrow_columns(matrix)[is_leading.repeat(lengths)]
    launch = len(offsets) - 1, offsets, matrix.nnz // 2 + matrix.rows
    return functools.partial(_mv_equal_rows, *launch, tuple(groups), shared)


@ParallelKernel
def _mv_equal_rows(numbers: range, groups: RowGroups, shared: Sparsity, operands: Operands) -> None:
    """mv of floats, three rows at a time. Each adds its terms in the order of `row_dot`."""
    (offsets, columns), (values, _, x, out, scale) = shared, operands
    for group in numbers:
        prefetch_values(values, groups, group)
        first, second, third, length = three_rows(groups, group)
        row, count = groups.bounds[group], groups.bounds[group + 1] - groups.bounds[group]
        position = intp(offsets[group])
        if count == 1:
            total = row_dot(Row(values, first, columns, position, length), None, x, None)
            store_scaled(out, row, total, scale)
            continue
        k, a = 0, simd.zeros(x, 4, 2)
        b = c = a
        while k + 8 <= length:
            factors = simd.gather(a, x, columns, position + k)
            a = simd.multiply_add(simd.load(a, values, first + k, 8), factors, a)
            b = simd.multiply_add(simd.load(b, values, second + k, 8), factors, b)
            c = simd.multiply_add(simd.load(c, values, third + k, 8), factors, c)
            k = successor(k + 7)  # k + 8, without unrolling
        top, middle, bottom = simd.add_lanes(a), simd.add_lanes(b), simd.add_lanes(c)
        while k < length:
            factor = x[columns[position + k]]
            top = multiply_add(values[first + k], factor, top)
            middle = multiply_add(values[second + k], factor, middle)
            bottom = multiply_add(values[third + k], factor, bottom)
            k = successor(k)
        store_scaled(out, row, top, scale)
        store_scaled(out, row + 1, middle, scale)
        if count == 3:
            store_scaled(out, row + 2, bottom, scale)
