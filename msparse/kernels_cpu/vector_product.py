"""Sparse matrix times dense vector."""

from msparse._arrays import Array, Scale, Structure
from msparse.kernels_cpu.jit import PARALLEL_WORK, ParallelKernel
from msparse.kernels_cpu.row_dot import row_dot, store_scaled
from msparse.kernels_cpu.storage import contiguous
from msparse.kernels_cpu.walk import Walk, tuned_walk

_PRODUCTS_BEFORE_TUNING = 2  # tuning costs several products, so a pattern must show it is reused


def mv(
    matrix: Structure, values: Array, order: Array | None, x: Array, out: Array, scale: Scale
) -> None:
    """`out = alpha * matrix @ x + beta * out`, where the matrix holds `values[order]`."""
    if not (values.flags.carray and x.flags.carray):
        values, x = contiguous(values), contiguous(x)
    rows, work = matrix.rows, matrix.nnz + matrix.rows
    if work < PARALLEL_WORK:
        # Straight to the machine code: at this size, each Python call is a tenth of the time.
        indptr, indices = matrix.indptr, matrix.indices
        _multiply.compiled(
            0, 1, 0, rows, indptr, indptr, indices, None, None, None, values, order, x, out, scale
        )
    else:
        walk = matrix.plans.get(tuned_walk) or _early_walk(matrix)
        _multiply(rows, walk.offsets, work, *walk, values, order, x, out, scale)


def multiply_along(walk: Walk, values: Array, x: Array, out: Array, scale: Scale) -> None:
    work = len(values) + len(out)
    _multiply(len(out), walk.offsets, work, *walk, values, None, contiguous(x), out, scale)


def _early_walk(matrix: Structure) -> Walk:
    """Every walk gives the same bits, so the switch to the tuned one is invisible."""
    products = matrix.plans.get(_early_walk, 0)
    if products >= _PRODUCTS_BEFORE_TUNING:
        return matrix.plan(tuned_walk)
    matrix.plans[_early_walk] = products + 1
    return Walk(matrix.indptr, matrix.indices)


@ParallelKernel
def _multiply(
    worker: int,
    start: int,
    stop: int,
    offsets: Array,
    columns: Array,
    rows: Array | None,
    firsts: Array | None,
    ahead: int | None,
    values: Array,
    order: Array | None,
    x: Array,
    out: Array,
    scale: Scale,
) -> None:
    for visit in range(start, stop):
        position = offsets[visit]
        first = position if firsts is None else firsts[visit]
        row = first, position, offsets[visit + 1] - position
        total = row_dot(values, order, x, columns, row, ahead)
        store_scaled(out, visit if rows is None else rows[visit], total, scale)
