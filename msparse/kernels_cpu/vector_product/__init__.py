"""Sparse matrix times dense vector (SpMV), and the choice among its kernels.

| Kernel       | Chosen for                                                           |
|--------------|----------------------------------------------------------------------|
| plain CSR    | Small matrices, a pattern's first two products, and whatever is left |
| `equal_rows` | Finite elements, whose rows come in groups with one pattern          |
| `stencil`    | Rows that repeat the one before, a column further on                 |
| `by_length`  | Many short rows of uneven length, as in graphs                       |
| `dia`        | After `optimize()`: banded matrices                                  |
| `windows`    | After `optimize()`: pruned layers in float32, with AVX-512           |
| `sell`       | After `optimize()`: other short rows                                 |

Each `bind_` function returns `multiply(operands)` for one matrix. The last three have the values
built in, and return `multiply(x, out, scale)`.

However `x` is gathered, an entry takes most of a cycle. So only a pattern that lets rows share
their loads is much faster. Blocking or reordering the columns does not pay on Zen 3 or Zen 5.
"""

import functools
from collections.abc import Callable

from numba import intp

from msparse._base.arrays import Array, Scale
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.jit import PARALLEL_WORK, ParallelKernel
from msparse.kernels_cpu.row_dot import Row, row_dot, store_scaled
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous
from msparse.kernels_cpu.vector_product.by_length import bind_by_length
from msparse.kernels_cpu.vector_product.dia import bind_dia
from msparse.kernels_cpu.vector_product.equal_rows import bind_equal_rows
from msparse.kernels_cpu.vector_product.row_order import (
    Operands,
    has_short_rows,
    has_short_uneven_rows,
    narrow_columns,
)
from msparse.kernels_cpu.vector_product.sell import bind_sell
from msparse.kernels_cpu.vector_product.stencil import bind_stencil
from msparse.kernels_cpu.vector_product.windows import bind_windows

_STREAMED_ENTRIES = 1 << 21  # more than this come from main memory
_STREAM_AHEAD = 512
_LEAST_ENTRIES = 1000  # a smaller product takes less time than calling it does


def mv(
    matrix: CSRIndex, values: Array, order: Array | None, x: Array, out: Array, scale: Scale
) -> None:
    """`out = alpha * matrix @ x + beta * out`, where the matrix holds `values[order]`."""
    if not (values.flags.carray and x.flags.carray):
        values, x = contiguous(values), contiguous(x)
    operands = values, order, x, out, scale
    if matrix.nnz + matrix.rows < PARALLEL_WORK:
        launch = _mv_csr.compiled
        if not launch.overloads:
            _first_mv(matrix, *operands)
            return
        # This skips `ParallelKernel.__call__`, which would add a tenth to the time. It passes no
        # driver, a team of one and no work, and then the usual arguments.
        indptr = matrix.indptr
        launch(0, 1, 1, 0, matrix.rows, indptr, indptr, matrix.indices, None, operands)
        return
    # Every strategy gives the same bits, so the switch to a tuned one is invisible.
    is_plain_float = order is None and x.dtype.kind == "f"
    multiply = matrix.kept(_tune, is_plain_float) or matrix.plan_once_reused(_tune, is_plain_float)
    (multiply or _bind_csr(matrix, matrix.indices))(operands)


@deferring(arithmetic.mv)
def _first_mv(matrix: CSRIndex, *operands: object) -> None:
    _bind_csr(matrix, matrix.indices)(operands)


def _tune(matrix: CSRIndex, is_plain_float: bool) -> Callable[..., None]:
    """Rows share their loads only if the values are floats, and lie in the matrix's order."""
    if is_plain_float and (multiply := bind_equal_rows(matrix) or bind_stencil(matrix)):
        return multiply
    if has_short_uneven_rows(matrix):
        return bind_by_length(matrix)
    return _bind_csr(matrix, narrow_columns(matrix))


def _bind_csr(matrix: CSRIndex, columns: Array) -> Callable[..., None]:
    ahead = _STREAM_AHEAD if matrix.nnz > _STREAMED_ENTRIES else None
    launch = matrix.rows, matrix.indptr, matrix.nnz + matrix.rows
    return functools.partial(_mv_csr, *launch, matrix.indptr, columns, ahead)


@ParallelKernel
def _mv_csr(
    rows: range, indptr: Array, columns: Array, ahead: int | None, operands: Operands
) -> None:
    """mv, one row after another."""
    values, order, x, out, scale = operands
    for row in rows:
        first = intp(indptr[row])
        entries = Row(values, first, columns, first, indptr[row + 1] - first)
        store_scaled(out, row, row_dot(entries, order, x, ahead), scale)


def optimized_mv(matrix: CSRIndex, values: Array) -> BoundMV:
    """`mv` bound to a matrix with sorted rows and contiguous values that nobody will write to."""
    multiply = None
    if values.dtype.kind == "f" and matrix.nnz >= _LEAST_ENTRIES:
        multiply = bind_dia(matrix, values) or bind_windows(matrix, values)
        if multiply is None and has_short_rows(matrix):
            multiply = bind_sell(matrix, values)
    if multiply is None:
        return functools.partial(mv, matrix, values, None)
    return lambda x, out, scale: multiply(contiguous(x), out, scale)
