"""Algebraic multigrid by smoothed aggregation: the hierarchy of levels, and its V-cycle.

The matrix is scaled to a unit diagonal, and each level's unknowns are nearly orthonormal in the one
above. So any level's diagonal gives the energy of a smooth vector, which tells what is singular and
how much precision the cycle needs.
"""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType, first_true
from msparse._base.dtypes import complex64, float32, widest_dtype
from msparse._base.plans import PlanCache
from msparse._core.backends import contiguous_in, kernels_of, to_host
from msparse._core.handles import CSRTensor
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving import systems
from msparse._sparse.solving.multigrid.algebra import reciprocals, scaled_matrix, times_vector
from msparse._sparse.solving.multigrid.coarsening import coarsened
from msparse._sparse.solving.multigrid.cycle import Cycle, Stage, Stages
from msparse._sparse.solving.multigrid.smoothing import Smoothable, spectral_radius
from msparse.kernels_cpu.sharing import by_rows

_COARSEST_ROWS = 32  # with more, LAPACK would wake threads that then spin beside the solve
_MOST_LEVELS = 25
_LEAST_NOISE = 1e-13  # an energy that the rounding of the set-up could have given a null vector
# In single precision a cycle errs by 1e-7 over the root of the least energy, and has less range.
_LEAST_ROUGH_ENERGY, _WIDEST_ROUGH_SCALES = 1e-9, 1e8


class _Level(NamedTuple):
    smoothable: Smoothable
    prolongation: Factor
    restriction: Factor


class Hierarchy(PlanCache):
    """The levels of a matrix, in double precision. The stages of its cycles are its plans."""

    def __init__(self, matrix: CSRTensor, near_null: Array | None = None, block: int = 1) -> None:
        super().__init__(matrix._pattern.csr.indices)
        self.space = systems.space_of(matrix)._replace(dtype=systems.solution_dtype(matrix.dtype))
        self._wide = wide = widest_dtype(self.space.dtype)
        A = Factor(matrix._pattern.csr, contiguous_in(matrix._values._array, wide))
        self._left, self._right = _scales(A)
        A = scaled_matrix(self._left, A, self._right, self._left * 0, wide)
        is_guess = near_null is None and block == 1
        near_null = _scaled_near_null(near_null, block, self._right, wide)
        noise = max(2 * float(np.finfo(self.space.dtype).eps), _LEAST_NOISE)

        self._levels: list[_Level] = []
        self._sizes, entries, energies = [A.csr.rows], [A.csr.nnz], []
        while A.csr.rows > _COARSEST_ROWS and len(self._levels) < _MOST_LEVELS:
            diagonal = A.diagonal().real
            inverse = reciprocals(diagonal, diagonal > noise)
            smoothable = Smoothable(A, inverse, spectral_radius(A, inverse))
            if is_guess and not self._levels:
                near_null = smoothable.relaxed(near_null[:, 0])[:, None]
            P, R, A, near_null = coarsened(smoothable, near_null, block)
            block = near_null.shape[1]
            self._levels.append(_Level(smoothable, P, R))
            self._sizes += [A.csr.rows] if A.csr.rows else []
            entries.append(A.csr.nnz)
            energies.append(1 / max(inverse.max().item(), 1.0))
        self._coarsest, least = _pseudoinverse(A, noise)
        self._complexity = sum(entries) / entries[0] if entries[0] else 1.0
        self._may_be_rough = (
            bool(energies)
            and min(*energies, least) > _LEAST_ROUGH_ENERGY
            and _is_narrow(self._right)
        )

    def operator(self, dtype: DType) -> Cycle:
        return Cycle(self._stages_for)

    def details(self) -> str:
        return f", levels={self._sizes}, complexity={self._complexity:.2f}"

    def _stages_for(self, is_rough: bool, is_transposed: bool) -> Stages:
        return self.plan(Hierarchy._stages, is_rough and self._may_be_rough, is_transposed)

    def _stages(self, is_rough: bool, is_transposed: bool) -> Stages:
        if is_transposed:
            return self._stages_for(is_rough, False).transposed()
        dtype, unit = self._wide, 1.0
        if is_rough:
            dtype, unit = complex64 if dtype.kind == "c" else float32, self._right.max().item()
        levels = [
            Stage(it.matrix.to(dtype), it.smoother(dtype), P.to(dtype), R.to(dtype))
            for it, P, R in self._levels
        ]
        return Stages(dtype, self._left / unit, levels, self._coarsest, self._right * unit)


def _scales(A: Factor) -> tuple[Array, Array]:
    """The factors of the rows and of the columns that make the diagonal 1, or 0 in an empty row."""
    kernels, diagonal = kernels_of(A.values), A.diagonal()
    if (entry := first_true(by_rows(lambda it: ~kernels.xp.isfinite(it), A.values))) is not None:
        row = kernels.expand_rows(A.csr)[entry].item()
        raise ValueError(f"row {row} of A holds {A.values[entry].item():g}")
    has_diagonal = diagonal != 0
    if not has_diagonal.all():
        sizes = times_vector(Factor(A.csr, abs(A.values)), kernels.xp.ones(A.csr.rows))
        if (row := first_true(~has_diagonal & (sizes != 0))) is not None:
            raise ValueError(
                f"row {row} of A has entries, but 0 on the diagonal, by which multigrid divides. "
                "For such a matrix, use linalg.solve"
            )
    right = reciprocals(by_rows(lambda it: abs(it) ** 0.5, diagonal), has_diagonal)
    return by_rows(lambda it, scale: it.conj() * scale * scale * scale, diagonal, right), right


def _scaled_near_null(given: Array | None, block: int, scales: Array, dtype: DType) -> Array:
    """The vectors for the scaled matrix. By default, a constant for each row of a block."""
    xp = kernels_of(scales).xp
    vectors = xp.tile(xp.eye(block), (len(scales) // block, 1)) if given is None else given
    vectors = vectors * reciprocals(scales, scales != 0)[:, None]
    largest = abs(vectors).max(axis=0) if len(scales) else xp.ones(vectors.shape[1])
    return contiguous_in(vectors * reciprocals(largest, largest != 0), dtype)


def _pseudoinverse(A: Factor, noise: float) -> tuple[Factor | None, float]:
    """That of a small matrix, and the least energy that it inverts. The host computes it."""
    if not 0 < A.csr.rows <= _COARSEST_ROWS:
        return None, 1.0
    kernels = kernels_of(A.values)
    matrix = to_host(kernels.to_dense(A.csr, A.values[:, None]))[..., 0]
    left, energies, right = np.linalg.svd(matrix)
    inverses = reciprocals(energies, energies > noise)
    dense = kernels.from_host((left * inverses @ right).conj().T)
    return Factor(*kernels.from_dense(dense)), 1 / max(inverses.max(), 1.0)


def _is_narrow(scales: Array) -> bool:
    least = scales.max() / _WIDEST_ROUGH_SCALES
    return not ((scales != 0) & (scales < least)).any()
