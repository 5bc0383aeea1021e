"""Triangular systems."""

from typing import NamedTuple

from msparse._base.arrays import Array, first_true
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.plans import planned
from msparse._base.triangle import Triangle
from msparse._core.autograd.graph import gradient_rule, is_recording
from msparse._core.backends import device_of, in_dtype, kernels_of, to_host, transfer
from msparse._core.handles import CSRTensor, DenseLike, Tensor, wrap
from msparse._sparse.diagonals import triangle
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving import systems
from msparse.kernels_cpu.solving.levels import find_levels

_CPU_WINDOW = 1024  # rows are reordered within windows of this many, which fit in the cache


class Analysis(NamedTuple):
    triangle: Triangle
    row_without_diagonal: int | None


@planned
def analysis(matrix: CSRIndex, is_lower: bool) -> Analysis:
    """Sort the rows into levels. That is sequential work, so the host does it for a GPU too."""
    device, arrays = device_of(matrix.indices), (matrix.indptr, matrix.indices)
    window = _CPU_WINDOW if device is CPU else max(matrix.rows, 1)
    indptr, indices = map(to_host, arrays)
    *order, has_diagonal = find_levels(indptr, indices, is_lower, window)
    found = Triangle(*arrays, is_lower, *(transfer(array, device) for array in order))
    return Analysis(found, first_true(~has_diagonal))


def missing_pivot(row: int) -> ValueError:
    return ValueError(f"row {row} has no pivot: it stores nothing on the diagonal")


class Sweep(NamedTuple):
    """The triangle of a matrix on one side of its diagonal, with that diagonal or one of ones."""

    csr: CSRIndex
    values: Array
    is_lower: bool
    is_unit: bool

    def transposed(self) -> "Sweep":
        return Sweep(*Factor(self.csr, self.values).transposed(), not self.is_lower, self.is_unit)

    def run(self, b: Array) -> tuple[Array, Array]:
        """The solution for a vector or a matrix of the values' dtype, and whether a pivot was 0."""
        found, missing = analysis(self.csr, self.is_lower)
        if not (self.is_unit or missing is None):
            raise missing_pivot(missing)
        rows = b[None] if b.ndim == 1 else b.T
        x, is_singular = kernels_of(b).substitute(found, self.values, self.is_unit, rows)
        return x[0] if b.ndim == 1 else kernels_of(b).contiguous(x.T), is_singular

    def solve(self, b: Array) -> Array:
        x, is_singular = self.run(b)
        if is_singular.item():
            pivots = Factor(self.csr, self.values).diagonal()
            row = first_true(~kernels_of(b).is_nonzero(pivots))
            raise ValueError(f"the matrix is singular: the pivot of row {row} is 0")
        return x


def solve_triangular(matrix: CSRTensor, data: DenseLike, is_lower: bool, is_unit: bool) -> Tensor:
    b = systems.right_hand_side(data, "b", systems.space_of(matrix), may_be_matrix=True)
    values = matrix._values
    systems.require_precision(matrix, b, data)
    dtype, form = systems.solution_dtype(values.dtype, b.dtype), (is_lower, is_unit)
    sweep = Sweep(matrix._pattern.csr, in_dtype(values._array, dtype), *form)
    x = sweep.solve(in_dtype(b._array, dtype))
    if not is_recording(values, b):
        return wrap(x)
    used = triangle(matrix, -is_unit if is_lower else int(is_unit), is_lower)
    return systems.recorded_solution(x, used, b, _transposed_solution, sweep.csr, values, *form)


@gradient_rule
def _transposed_solution(
    gradient: Array, csr: CSRIndex, values: Array, is_lower: bool, is_unit: bool
) -> Array:
    sweep = Sweep(csr, in_dtype(values, gradient.dtype), is_lower, is_unit)
    return sweep.transposed().solve(gradient)
