"""mv for supernodes: neighbouring rows with the same columns, as in finite elements.

A supernode reads its indices and the vector once.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from msparse._base.arrays import Array, Scale, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.row_dot import row_dot, store_scaled
from msparse.kernels_cpu.vector_product.row_order import narrow_columns

GROUP_ROWS = 3
_LEAST_LENGTH = 8
_LEAST_SHARING = 0.4  # of the entries, those that repeat the row above


def find_supernodes(matrix: CSRIndex) -> Array | None:
    """The bounds of supernodes of up to three rows, or None if there are too few to gain by."""
    lengths = np.diff(matrix.indptr)
    repeats = np.append(False, lengths[1:] == lengths[:-1]) & (lengths >= _LEAST_LENGTH)
    if lengths[repeats].sum() <= _LEAST_SHARING * matrix.nnz:
        return None
    _confirm_supernodes(
        matrix.rows, matrix.indptr, matrix.nnz, matrix.indptr, matrix.indices, repeats
    )
    if lengths[repeats].sum() <= _LEAST_SHARING * matrix.nnz:
        return None
    rows = np.arange(matrix.rows, dtype=position_dtype(matrix.rows))
    eldest = np.maximum.accumulate(np.where(repeats, 0, rows))
    return np.append(rows[(rows - eldest) % GROUP_ROWS == 0], rows[-1] + 1)


@ParallelKernel
def _confirm_supernodes(
    worker: int, start: int, stop: int, indptr: Array, indices: Array, repeats: Array
) -> None:
    for row in range(start, stop):
        entry, length = indptr[row], indptr[row + 1] - indptr[row]
        while repeats[row] and entry < indptr[row + 1]:
            repeats[row] = indices[entry] == indices[entry - length]
            entry += 1


def bind_supernodes(matrix: CSRIndex, groups: Array) -> Callable[..., None]:
    """It serves only floats in their stored order."""
    layout = groups, matrix.indptr, narrow_columns(matrix)
    return functools.partial(
        _mv_supernodes, len(groups) - 1, matrix.indptr[groups], matrix.nnz, *layout
    )


@inlined
def _three_dots(values: Array, x: Array, columns: Array, firsts: Any, length: int) -> Any:
    """`row_dot` for three rows with the columns of the first, and with the same bits."""
    upper = middle = lower = simd.zeros(x, 4, 2)
    tail = length & -8
    for k in range(0, tail, 8):
        shared = simd.gather(upper, x, columns, firsts[0] + k)
        upper = simd.multiply_add(simd.load(shared, values, firsts[0] + k, 8), shared, upper)
        middle = simd.multiply_add(simd.load(shared, values, firsts[1] + k, 8), shared, middle)
        lower = simd.multiply_add(simd.load(shared, values, firsts[2] + k, 8), shared, lower)
    totals = simd.add_lanes(upper), simd.add_lanes(middle), simd.add_lanes(lower)
    for k in range(tail, length):
        factor = x[columns[firsts[0] + k]]
        totals = (
            multiply_add(values[firsts[0] + k], factor, totals[0]),
            multiply_add(values[firsts[1] + k], factor, totals[1]),
            multiply_add(values[firsts[2] + k], factor, totals[2]),
        )
    return totals


@ParallelKernel
def _mv_supernodes(
    worker: int,
    start: int,
    stop: int,
    groups: Array,
    indptr: Array,
    columns: Array,
    values: Array,
    order: None,
    x: Array,
    out: Array,
    scale: Scale,
) -> None:
    for group in range(start, stop):
        top, bottom = groups[group], groups[group + 1] - 1
        first, length = np.intp(indptr[top]), indptr[top + 1] - indptr[top]
        if top == bottom:
            total = row_dot(values, None, x, columns, (first, first, length), None)
            store_scaled(out, top, total, scale)
            continue
        firsts = first, first + length, np.intp(indptr[bottom])  # a pair reads its second row twice
        totals = _three_dots(values, x, columns, firsts, length)
        store_scaled(out, top, totals[0], scale)
        store_scaled(out, bottom, totals[2], scale)
        if top + 1 < bottom:
            store_scaled(out, top + 1, totals[1], scale)
