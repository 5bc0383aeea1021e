"""Complete LU factors, from SciPy's SuperLU."""

import dataclasses
from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.devices import CPU
from msparse._base.dtypes import widest_dtype
from msparse._base.imports import scipy
from msparse._core.backends import contiguous_in
from msparse._core.handles import CSRTensor
from msparse._sparse.solving import fill, systems
from msparse._sparse.solving.operators import Product

_LEAST_PIVOT = 1e-3  # the share of its column's largest entry for which the diagonal is preferred
_MOST_WEAK_PIVOTS = 0.01  # the share of the rows that may be expected to fall short of it
_LEAST_ROWS_FOR_TRIAL, _TRIAL_SHARE = 4000, 1 / 20
_MOST_BACKWARD_ERROR = 1e-12
# SuperLU's defaults pad small supernodes with zeros, and take up to twice as long.
_BLOCKING = {"relax": 1, "panel_size": 8}


@dataclasses.dataclass(eq=False)
class LU:
    """The factors of a matrix, in double precision whatever its dtype, and division by them."""

    space: systems.Space
    factors: Any
    scales: Array  # by which the rows were multiplied
    is_transposed: bool = False

    def __call__(self, x: Array) -> Array:
        if x.dtype.kind != self.space.dtype.kind:
            return self(x.real) + 1j * self(x.imag)
        scales = self.scales if x.ndim == 1 else self.scales[:, None]
        if self.is_transposed:
            result = scales * self.factors.solve(x.astype(widest_dtype(x.dtype), copy=False), "T")
        else:
            result = self.factors.solve(scales * x)
        return result.astype(x.dtype, copy=False)

    def transposed(self) -> "LU":
        return dataclasses.replace(self, is_transposed=not self.is_transposed)

    def operator(self, dtype: DType) -> "LU":
        return self

    def details(self) -> str:
        return f", entries={self.factors.nnz}"


def complete_lu(matrix: CSRTensor) -> LU:
    if matrix.device is not CPU:
        raise ValueError(
            f"lu runs only on the CPU, but A is on {matrix.device}: move it with .to('cpu')"
        )
    dtype, csr = systems.solution_dtype(matrix.dtype), matrix._pattern.csr
    values = contiguous_in(matrix._values._array, widest_dtype(dtype))
    systems.require_finite(values, "A")
    # Pivots are chosen by size, so the rows get like sums. That also keeps a dense row, which
    # would fill the others, from being chosen early. Powers of two round nothing.
    sums = Product(csr, abs(values))(np.ones(csr.rows))
    scales = np.ldexp(1.0, -np.frexp(sums)[1].clip(-1000, 1000))
    parts = values * scales.repeat(np.diff(csr.indptr)), csr.indices, csr.indptr
    scaled = scipy.sparse.csr_array(parts, shape=matrix.shape).tocsc()
    factors = _factors(scaled, csr.rows > 0 and fill.has_dense_lines(csr))
    return LU(systems.Space(csr.rows, dtype, CPU), factors, scales)


def _factors(matrix: Any, has_dense_lines: bool) -> Any:
    """Pivots on the diagonal about halve the fill, so they are tried where they look good."""
    diagonal, size = abs(matrix.diagonal()), matrix.shape[0]
    # SuperLU can read out of bounds when a column has no entry left to pivot on.
    if not diagonal.all() and _structural_rank(matrix) < size:
        raise ValueError("the matrix is singular, whatever values its entries have")
    is_weak = diagonal < _LEAST_PIVOT
    ordering = "COLAMD" if has_dense_lines else "MMD_AT_PLUS_A"
    if is_weak.sum() < _MOST_WEAK_PIVOTS * size and not _pivots_cancel(matrix, is_weak, ordering):
        factors = _superlu(matrix, ordering, _LEAST_PIVOT, SymmetricMode=True)
        if _is_stable(matrix, factors):
            return factors
    return _superlu(matrix, "COLAMD", 1.0)


def _pivots_cancel(matrix: Any, is_weak: Array, ordering: str) -> bool:
    """Whether a trial on one neighbourhood often leaves the diagonal, which ruins the ordering.

    That happens all over a uniform grid if it is shifted by an eigenvalue of a small patch.
    """
    if (size := len(is_weak)) < _LEAST_ROWS_FOR_TRIAL:
        return False
    parts = np.empty(matrix.nnz), matrix.indices, matrix.indptr  # the search reads no values
    graph, start = scipy.sparse.csr_array(parts, matrix.shape), np.diff(matrix.indptr).argmax()
    rows = scipy.csgraph.breadth_first_order(graph, start, return_predecessors=False)
    rows = np.sort(rows[~is_weak[rows]][: int(_TRIAL_SHARE * size)])
    try:
        trial = _superlu(matrix[:, rows][rows], ordering, _LEAST_PIVOT, SymmetricMode=True)
    except ValueError:
        return True
    return bool((trial.perm_r != trial.perm_c).sum() > _MOST_WEAK_PIVOTS * len(rows))


def _structural_rank(matrix: Any) -> int:
    """The greatest flow from columns to rows. SciPy's own function can take minutes on a mesh."""
    size, source, sink = matrix.shape[0], 2 * matrix.shape[0], 2 * matrix.shape[0] + 1
    ends = np.concatenate([matrix.indices + size, np.full(size, sink), np.arange(size)])
    starts = np.concatenate([matrix.indptr, matrix.nnz + 1 + np.arange(size), [len(ends)] * 2])
    parts = np.ones(len(ends), "int32"), ends.astype("int32"), starts.astype("int32")
    network = scipy.sparse.csr_array(parts, shape=(sink + 1, sink + 1))
    return scipy.csgraph.maximum_flow(network, source, sink).flow_value


def _superlu(matrix: Any, ordering: str, threshold: float, **options: bool) -> Any:
    try:
        return scipy.sparse_linalg.splu(matrix, ordering, threshold, options=options, **_BLOCKING)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        raise ValueError("the matrix is singular: a pivot is 0") from None


def _is_stable(matrix: Any, factors: Any) -> bool:
    """Whether a trial solution is exact for a nearby matrix. The rows must have sizes near 1."""
    b = np.random.default_rng(0).random(matrix.shape[0])
    x = factors.solve(b.astype(matrix.dtype))
    return bool(abs(b - matrix @ x).max() <= _MOST_BACKWARD_ERROR * (1 + abs(x).max()) < np.inf)
