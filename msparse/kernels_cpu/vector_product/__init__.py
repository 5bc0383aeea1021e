"""Sparse matrix times dense vector."""

import functools
from collections.abc import Callable

import numpy as np

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import Structure
from msparse.kernels_cpu.compiler.jit import PARALLEL_WORK, ParallelKernel
from msparse.kernels_cpu.row_dot import row_dot, store_scaled
from msparse.kernels_cpu.storage import contiguous
from msparse.kernels_cpu.vector_product.by_length import mv_by_runs
from msparse.kernels_cpu.vector_product.dia import mv_by_diagonals
from msparse.kernels_cpu.vector_product.row_order import (
    has_short_rows,
    has_short_uneven_rows,
    narrow_columns,
)
from msparse.kernels_cpu.vector_product.sell import mv_by_slices
from msparse.kernels_cpu.vector_product.stencils import mv_by_stencil
from msparse.kernels_cpu.vector_product.supernodes import mv_by_twins, twin_groups

_STREAMED_ENTRIES = 1 << 21  # more than this come from main memory
_STREAM_AHEAD = 512
_LEAST_ENTRIES = 1000  # a smaller product takes less time than calling it does


def mv(
    matrix: Structure, values: Array, order: Array | None, x: Array, out: Array, scale: Scale
) -> None:
    """`out = alpha * matrix @ x + beta * out`, where the matrix holds `values[order]`."""
    if not (values.flags.carray and x.flags.carray):
        values, x = contiguous(values), contiguous(x)
    rows, work = matrix.rows, matrix.nnz + matrix.rows
    if work < PARALLEL_WORK:
        # Straight to the machine code: at this size, each Python call is a tenth of the time.
        indptr, columns, driver, workers, ahead = matrix.indptr, matrix.indices, 0, 1, None
        _multiply.compiled(
            driver, workers, 0, rows, indptr, indptr, columns, ahead, values, order, x, out, scale
        )
        return
    tune = tuned_float_mv if order is None and x.dtype.kind == "f" else tuned_mv
    # Every strategy gives the same bits, so the switch to a tuned one is invisible.
    multiply = matrix.kept(tune) or matrix.plan_once_reused(tune)
    (multiply or _mv_in_order(matrix, matrix.indices, None))(values, order, x, out, scale)


def tuned_float_mv(matrix: Structure) -> Callable[..., None]:
    """`mv` for floats in their stored order, less its matrix."""
    groups = matrix.plan(twin_groups)
    if groups is not None:
        return mv_by_twins(matrix, groups)
    return mv_by_stencil(matrix) or matrix.plan(tuned_mv)


def tuned_mv(matrix: Structure) -> Callable[..., None]:
    """`mv`, less its matrix."""
    if has_short_uneven_rows(matrix):
        return mv_by_runs(matrix)
    ahead = _STREAM_AHEAD if matrix.nnz > _STREAMED_ENTRIES else None
    return _mv_in_order(matrix, narrow_columns(matrix), ahead)


def _mv_in_order(matrix: Structure, columns: Array, ahead: int | None) -> Callable[..., None]:
    launch = matrix.rows, matrix.indptr, matrix.nnz + matrix.rows
    return functools.partial(_multiply, *launch, matrix.indptr, columns, ahead)


@ParallelKernel
def _multiply(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    columns: Array,
    ahead: int | None,
    values: Array,
    order: Array | None,
    x: Array,
    out: Array,
    scale: Scale,
) -> None:
    for row in range(start, stop):
        first = np.intp(indptr[row])
        total = row_dot(values, order, x, columns, (first, first, indptr[row + 1] - first), ahead)
        store_scaled(out, row, total, scale)


def optimized_mv(matrix: Structure, values: Array) -> Callable[[Array, Array, Scale], None]:
    """`mv` bound to a matrix with sorted rows and contiguous values that nobody will write to."""
    multiply = None
    if values.dtype.kind == "f" and matrix.nnz >= _LEAST_ENTRIES:
        multiply = mv_by_diagonals(matrix, values)
        if multiply is None and has_short_rows(matrix):
            multiply = mv_by_slices(matrix, values)
    if multiply is None:
        return functools.partial(mv, matrix, values, None)
    return lambda x, out, scale: multiply(contiguous(x), out, scale)
