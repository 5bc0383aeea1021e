"""Matrix-vector products for values that will never change, and so can be laid out afresh."""

import functools
from collections.abc import Callable

from msparse._arrays import Array, Scale, Structure
from msparse.kernels_cpu.diagonals import lay_out_diagonals
from msparse.kernels_cpu.vector_product import multiply_along
from msparse.kernels_cpu.walk import in_visiting_order, tuned_walk


def frozen_mv(matrix: Structure, values: Array) -> Callable[[Array, Array, Scale], None]:
    """`mv` bound to a matrix with sorted rows and contiguous values that nobody will write to."""
    if values.dtype.kind == "f" and (diagonals := lay_out_diagonals(matrix, values)):
        return diagonals.multiply
    walk = matrix.plan(tuned_walk)
    if walk.firsts is not None:
        values = in_visiting_order(walk, values)
        walk = walk._replace(firsts=None)
    return functools.partial(multiply_along, walk, values)
