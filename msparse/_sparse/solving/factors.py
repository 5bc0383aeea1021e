"""Preconditioners as products of triangular factors: a diagonal, IC(0) and ILU(0)."""

import math
from collections.abc import Callable
from operator import eq, ge, lt

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, first_true
from msparse._base.csr_index import CSRIndex
from msparse._base.plans import planned
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import CSRTensor, wrap, wrap_matrix
from msparse._core.patterns.rearrange import Part, part_of
from msparse._sparse.solving import systems
from msparse._sparse.solving.operators import Substitution
from msparse._sparse.solving.triangular import Sweep, analysis, missing_pivot

_LEAST_SHIFT = 0.001  # the first fraction by which `ic0` enlarges the diagonal


class Factors:
    """An upper triangle, and perhaps a lower one without its diagonal of ones."""

    def __init__(self, triangles: tuple[CSRTensor, ...], shift: float = 0.0) -> None:
        self.triangles, self.shift, self.space = triangles, shift, systems.space_of(triangles[0])

    def operator(self, dtype: DType) -> Substitution:
        upper, *lower = (
            (it._pattern.csr, in_dtype(it._values._array, dtype)) for it in self.triangles
        )
        sweeps = [Sweep(*it, is_lower=True, is_unit=True) for it in lower]
        return Substitution([*sweeps, Sweep(*upper, is_lower=False, is_unit=False)])

    def details(self) -> str:
        return f", shift={self.shift:g}" if self.shift else ""


def diagonal_factor(matrix: CSRTensor) -> Factors:
    diagonal, values = _whole_diagonal(matrix._pattern.csr), _values(matrix)
    pivots = kernels_of(values).gather(values, diagonal.entries)
    _require_pivots(pivots)
    return Factors((_as_tensor(diagonal, pivots, matrix),))


def incomplete_lu(matrix: CSRTensor) -> Factors:
    csr, values = matrix._pattern.csr, _values(matrix)
    kernels = kernels_of(values)
    if _part(csr, eq).csr.nnz < csr.rows:
        csr, places = _with_whole_diagonal(csr)
        values = kernels.scatter(values, places, csr.nnz)
    lower, upper = _part(csr, lt), _part(csr, ge)
    left, right = (kernels.gather(values, part.entries) for part in (lower, upper))
    kernels.factorize(analysis(lower.csr, True).triangle, left, upper.csr, right, False)
    _require_pivots(
        kernels.gather(right, upper.csr.indptr[:-1]),
        ", and ilu0 exchanges no rows. Put rows with 0 on the diagonal last, or use lu or solve",
    )
    return Factors((_as_tensor(upper, right, matrix), _as_tensor(lower, left, matrix)))


def incomplete_cholesky(matrix: CSRTensor) -> Factors:
    """`D @ L.H` and `L`, for a diagonal that is enlarged until every pivot is positive.

    The first shift that works may be close to a breakdown, where the factors are poor. So it takes
    the second in a row.
    """
    csr, values = matrix._pattern.csr, _values(matrix)
    kernels, diagonal = kernels_of(values), _whole_diagonal(csr)
    lower, upper, shift = _part(csr, lt), _mirrored_lower(csr), 0.0
    has_just_failed = False
    # A definite matrix becomes diagonally dominant, and so safe, at a shift below its size.
    while shift < 8 * (csr.rows + 1):
        left, right = (kernels.gather(values, part.entries) for part in (lower, upper))
        right = right.conj() if values.dtype.kind == "c" else right
        if shift:
            right[upper.csr.indptr[:-1]] *= 1 + shift
        kernels.factorize(analysis(lower.csr, True).triangle, left, upper.csr, right, True)
        pivots = kernels.gather(right, upper.csr.indptr[:-1])
        has_failed = not ((pivots.real > 0) & kernels.xp.isfinite(pivots)).all()
        if not (has_failed or has_just_failed):
            triangles = _as_tensor(upper, right, matrix), _as_tensor(lower, left, matrix)
            return Factors(triangles, shift)
        if not shift:
            _require_definite_minors(values, diagonal, lower)
        shift, has_just_failed = 2 * shift or _LEAST_SHIFT, has_failed
    raise ValueError(f"the pivots of ic0 are out of the range of {values.dtype}: scale A")


def _values(matrix: CSRTensor) -> Array:
    return in_dtype(matrix._values._array, systems.solution_dtype(matrix.dtype))


def _as_tensor(part: Part, values: Array, like: CSRTensor) -> CSRTensor:
    return wrap_matrix(part.csr, wrap(values), like._pattern.index_dtype)


def _require_pivots(pivots: Array, advice_for_zero: str = "") -> None:
    kernels = kernels_of(pivots)
    if (row := first_true(~(kernels.is_nonzero(pivots) & kernels.xp.isfinite(pivots)))) is not None:
        pivot = pivots[row].item()
        raise ValueError(f"the pivot of row {row} is {pivot:g}{'' if pivot else advice_for_zero}")


def _require_definite_minors(values: Array, diagonal: Part, lower: Part) -> None:
    """Refuse a matrix that one element, or one and its two pivots, shows not to be definite."""
    kernels = kernels_of(values)
    pivots = kernels.gather(values, diagonal.entries).real
    if (row := first_true(~((pivots > 0) & (pivots < math.inf)))) is not None:
        raise ValueError(
            f"the pivot of row {row} is {pivots[row].item():g} on A's own diagonal, "
            "so A is not positive definite, as ic0 needs"
        )
    roots, rows, columns = kernels.xp.sqrt(pivots), _rows(lower.csr), lower.csr.indices
    elements, bounds = kernels.gather(values, lower.entries), roots[rows] * roots[columns]
    if (at := first_true(~(abs(elements) / (1 + _LEAST_SHIFT) <= bounds))) is not None:
        row, column = rows[at].item(), columns[at].item()
        raise ValueError(
            f"A[{row}, {column}] is {elements[at].item():g}, but in a positive definite matrix, "
            f"as ic0 needs, its square is less than A[{row}, {row}] * A[{column}, {column}]"
        )


def _rows(matrix: CSRIndex) -> Array:
    return kernels_of(matrix.indices).expand_rows(matrix)


@planned
def _part(matrix: CSRIndex, compare: Callable[[Array, Array], Array]) -> Part:
    """The entries for which `compare(column, row)` holds."""
    return part_of(matrix, compare(matrix.indices, _rows(matrix)))


def _whole_diagonal(matrix: CSRIndex) -> Part:
    part = _part(matrix, eq)
    if part.csr.nnz < matrix.rows:
        raise missing_pivot(int((part.csr.indptr[1:] == part.csr.indptr[:-1]).argmax()))
    return part


@planned
def _with_whole_diagonal(matrix: CSRIndex) -> Part:
    """The union with the diagonal, and where it holds the entries of `matrix`."""
    kernels, size = kernels_of(matrix.indices), matrix.rows
    diagonal = CSRIndex(kernels.xp.arange(size + 1), kernels.xp.arange(size), size)
    own, added = kernels.xp.ones(matrix.nnz, dtypes.uint8), kernels.zeros((size,), dtypes.uint8)
    union, marks = kernels.merge(matrix, own, diagonal, added)
    return Part(union, kernels.true_positions(marks != 0))


@planned
def _mirrored_lower(matrix: CSRIndex) -> Part:
    csr, entries = part_of(matrix, matrix.indices <= _rows(matrix))
    return Part(*kernels_of(entries).transpose(csr, entries))
