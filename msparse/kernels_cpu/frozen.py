"""Matrix-vector products for values that will never change, and so can be laid out afresh."""

import functools
from collections.abc import Callable

from msparse._arrays import Array, Scale, Structure
from msparse.kernels_cpu.diagonals import mv_by_diagonals
from msparse.kernels_cpu.row_order import has_short_rows
from msparse.kernels_cpu.slices import mv_by_slices
from msparse.kernels_cpu.storage import contiguous
from msparse.kernels_cpu.vector_product import mv

_LEAST_ENTRIES = 1000  # a smaller product takes less time than calling it does


def frozen_mv(matrix: Structure, values: Array) -> Callable[[Array, Array, Scale], None]:
    """`mv` bound to a matrix with sorted rows and contiguous values that nobody will write to."""
    multiply = None
    if values.dtype.kind == "f" and matrix.nnz >= _LEAST_ENTRIES:
        multiply = mv_by_diagonals(matrix, values)
        if multiply is None and has_short_rows(matrix):
            multiply = mv_by_slices(matrix, values)
    if multiply is None:
        return functools.partial(mv, matrix, values, None)
    return lambda x, out, scale: multiply(contiguous(x), out, scale)
