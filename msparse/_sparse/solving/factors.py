"""Preconditioners as products of triangular factors: a diagonal, IC(0) and ILU(0)."""

from msparse._base.arrays import Array, DType, first_true
from msparse._base.csr_index import CSRIndex
from msparse._base.plans import planned
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import CSRTensor, Sparse, wrap, wrap_sparse
from msparse._core.patterns.pattern import CSRPattern
from msparse._core.patterns.rearrange import Part, part_of
from msparse._sparse.solving import systems
from msparse._sparse.solving.operators import Substitution
from msparse._sparse.solving.triangular import Sweep, analysis, missing_pivot


class Factors:
    """An upper triangle, and perhaps a lower one without its diagonal of ones."""

    def __init__(self, triangles: tuple[CSRTensor, ...]) -> None:
        self.triangles, self.space = triangles, systems.space_of(triangles[0])

    def operator(self, dtype: DType) -> Substitution:
        upper, *lower = (
            (it._pattern.csr, in_dtype(it._values._array, dtype)) for it in self.triangles
        )
        return Substitution(
            [*(Sweep(*it, True, True) for it in lower), Sweep(*upper, False, False)]
        )

    def details(self) -> str:
        return ""


def diagonal_factor(sparse: Sparse) -> Factors:
    matrix, values = _operand(sparse)
    diagonal = _diagonal(matrix._pattern.csr)
    pivots = kernels_of(values).gather(values, diagonal.entries)
    _require_pivots(pivots)
    return Factors((_as_tensor(diagonal, pivots, matrix),))


def incomplete_factors(sparse: Sparse, is_hermitian: bool) -> Factors:
    """Those of a Hermitian matrix are `D @ L.H` and `L`, so one elimination serves both kinds."""
    matrix, values = _operand(sparse)
    csr, kernels = matrix._pattern.csr, kernels_of(values)
    lower, upper = _lower(csr), _mirrored_lower(csr) if is_hermitian else _upper(csr)
    left, right = (kernels.gather(values, part.entries) for part in (lower, upper))
    if is_hermitian and values.dtype.kind == "c":
        right = right.conj()
    kernels.factorize(analysis(lower.csr, True).triangle, left, upper.csr, right, is_hermitian)
    pivots = kernels.gather(right, upper.csr.indptr[:-1])
    if is_hermitian:
        _require_positive(pivots)
    _require_pivots(pivots)
    return Factors((_as_tensor(upper, right, matrix), _as_tensor(lower, left, matrix)))


def _operand(sparse: Sparse) -> tuple[CSRTensor, Array]:
    matrix = systems.square_matrix(sparse, "A")
    return matrix, in_dtype(matrix._values._array, systems.solution_dtype(matrix.dtype))


def _as_tensor(part: Part, values: Array, like: CSRTensor) -> CSRTensor:
    pattern = CSRPattern(part.csr, like.shape, 2, like._pattern.index_dtype)
    return wrap_sparse(pattern.known_canonical(), wrap(values))


def _require_pivots(pivots: Array) -> None:
    kernels = kernels_of(pivots)
    if (row := first_true(~(kernels.is_nonzero(pivots) & kernels.xp.isfinite(pivots)))) is not None:
        raise ValueError(f"the pivot of row {row} is {pivots[row].item():g}")


def _require_positive(pivots: Array) -> None:
    if (row := first_true(~(pivots.real > 0))) is not None and pivots[row].real.item() <= 0:
        raise ValueError(
            f"the pivot of row {row} is {pivots[row].real.item():g}, but ic0 needs positive ones. "
            "A may not be positive definite. If it is, raise its diagonal, as in "
            "ic0(A.with_diagonal(1.1 * A.diagonal()))"
        )


def _rows(matrix: CSRIndex) -> Array:
    return kernels_of(matrix.indices).expand_rows(matrix)


@planned
def _diagonal(matrix: CSRIndex) -> Part:
    part = part_of(matrix, matrix.indices == _rows(matrix))
    if (row := first_true(part.csr.indptr[1:] == part.csr.indptr[:-1])) is not None:
        raise missing_pivot(row)
    return part


@planned
def _lower(matrix: CSRIndex) -> Part:
    _diagonal(matrix)  # which raises if a pivot is missing
    return part_of(matrix, matrix.indices < _rows(matrix))


@planned
def _upper(matrix: CSRIndex) -> Part:
    return part_of(matrix, matrix.indices >= _rows(matrix))


@planned
def _mirrored_lower(matrix: CSRIndex) -> Part:
    csr, entries = part_of(matrix, matrix.indices <= _rows(matrix))
    return Part(*kernels_of(entries).transpose(csr, entries))
