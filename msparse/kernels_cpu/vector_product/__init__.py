"""Sparse matrix times dense vector (SpMV), and the choice among its four kernels.

| Kernel      | Chosen for                                                           |
|-------------|----------------------------------------------------------------------|
| plain CSR   | Small matrices, a pattern's first two products, and whatever is left |
| `by_length` | Many short rows of uneven length, as in graphs                       |
| `dia`       | After `optimize()`: banded matrices                                  |
| `sell`      | After `optimize()`: other short rows                                 |

Each `bind_` function returns `multiply(values, order, x, out, scale)` for one matrix. The last two
have the values built in, and return `multiply(x, out, scale)`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from msparse._base.arrays import Array, Scale
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.jit import PARALLEL_WORK, ParallelKernel
from msparse.kernels_cpu.row_dot import row_dot, store_scaled
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous
from msparse.kernels_cpu.vector_product.by_length import bind_by_length
from msparse.kernels_cpu.vector_product.dia import bind_dia
from msparse.kernels_cpu.vector_product.row_order import (
    has_short_rows,
    has_short_uneven_rows,
    narrow_columns,
)
from msparse.kernels_cpu.vector_product.sell import bind_sell

_STREAMED_ENTRIES = 1 << 21  # more than this come from main memory
_STREAM_AHEAD = 512
_LEAST_ENTRIES = 1000  # a smaller product takes less time than calling it does


def mv(
    matrix: CSRIndex, values: Array, order: Array | None, x: Array, out: Array, scale: Scale
) -> None:
    """`out = alpha * matrix @ x + beta * out`, where the matrix holds `values[order]`."""
    if not (values.flags.carray and x.flags.carray):
        values, x = contiguous(values), contiguous(x)
    rows, work = matrix.rows, matrix.nnz + matrix.rows
    if work < PARALLEL_WORK:
        if not _mv_csr.compiled.overloads:
            _first_mv(matrix, values, order, x, out, scale)
            return
        # Straight to the machine code: at this size, each Python call is a tenth of the time.
        indptr, columns, driver, workers, ahead = matrix.indptr, matrix.indices, 0, 1, None
        _mv_csr.compiled(
            driver, workers, 0, rows, indptr, indptr, columns, ahead, values, order, x, out, scale
        )
        return
    # Every strategy gives the same bits, so the switch to a tuned one is invisible.
    multiply = matrix.kept(_tune) or matrix.plan_once_reused(_tune)
    (multiply or _bind_csr(matrix, matrix.indices))(values, order, x, out, scale)


@deferring(arithmetic.mv)
def _first_mv(matrix: CSRIndex, *operands: Any) -> None:
    _bind_csr(matrix, matrix.indices)(*operands)


def _tune(matrix: CSRIndex) -> Callable[..., None]:
    if has_short_uneven_rows(matrix):
        return bind_by_length(matrix)
    return _bind_csr(matrix, narrow_columns(matrix))


def _bind_csr(matrix: CSRIndex, columns: Array) -> Callable[..., None]:
    ahead = _STREAM_AHEAD if matrix.nnz > _STREAMED_ENTRIES else None
    launch = matrix.rows, matrix.indptr, matrix.nnz + matrix.rows
    return functools.partial(_mv_csr, *launch, matrix.indptr, columns, ahead)


@ParallelKernel
def _mv_csr(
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


def optimized_mv(matrix: CSRIndex, values: Array) -> BoundMV:
    """`mv` bound to a matrix with sorted rows and contiguous values that nobody will write to."""
    multiply = None
    if values.dtype.kind == "f" and matrix.nnz >= _LEAST_ENTRIES:
        multiply = bind_dia(matrix, values)
        if multiply is None and has_short_rows(matrix):
            multiply = bind_sell(matrix, values)
    if multiply is None:
        return functools.partial(mv, matrix, values, None)
    return lambda x, out, scale: multiply(contiguous(x), out, scale)
