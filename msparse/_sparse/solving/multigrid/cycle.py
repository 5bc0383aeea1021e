"""The V-cycle, which is six products on each level."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from msparse._base.arrays import Array, DType
from msparse._core.backends import in_dtype, kernels_of
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving.multigrid.algebra import scaled_vector, times_vector

# A coarse level finds too little of a smooth error. Any positive factor keeps the cycle definite.
_OVERCORRECTION = 1.15


class Stage(NamedTuple):
    """The matrices of one level."""

    matrix: Factor
    smoother: Factor
    prolongation: Factor
    restriction: Factor


class Stages(NamedTuple):
    """All that a cycle multiplies by."""

    dtype: DType  # of `levels`
    before: Array  # the factors of the vector that enters
    levels: list[Stage]
    coarsest: Factor | None  # an inverse, in double precision always, since its sums cancel
    after: Array

    def transposed(self) -> "Stages":
        levels = [Stage(*(it.transposed() for it in (A, S, R, P))) for A, S, P, R in self.levels]
        coarsest = self.coarsest and self.coarsest.transposed()
        return Stages(self.dtype, self.after, levels, coarsest, self.before)

    def solve(self, b: Array, depth: int = 0) -> Array:
        """An approximate solution on the level at that depth. It overwrites `b`."""
        if depth == len(self.levels):
            if self.coarsest is None:
                return b * 0
            wide = in_dtype(b, self.coarsest.values.dtype)
            return in_dtype(times_vector(self.coarsest, wide), b.dtype)
        A, smoother, prolongation, restriction = self.levels[depth]
        x = times_vector(smoother, b)
        if restriction.csr.rows:
            residual = times_vector(A, x, kernels_of(b).cast(b, b.dtype), alpha=-1)
            correction = self.solve(times_vector(restriction, residual), depth + 1)
            times_vector(prolongation, correction, x, alpha=_OVERCORRECTION)
        return times_vector(smoother, times_vector(A, x, b, alpha=-1), x)


@dataclass(frozen=True)
class Cycle:
    """A V-cycle as an operator."""

    stages_for: Callable[[bool, bool], Stages]  # given the next two fields
    is_rough: bool = False
    is_transposed: bool = False

    def __call__(self, x: Array) -> Array:
        stages, kernels = self.stages_for(self.is_rough, self.is_transposed), kernels_of(x)
        if x.ndim > 1:
            out = kernels.empty(x.shape, x.dtype)
            for column in range(x.shape[1]):
                out[:, column] = self(x[:, column])
            return out
        if x.dtype.kind != stages.dtype.kind:
            return self(x.real) + 1j * self(x.imag)
        solution = stages.solve(scaled_vector(stages.before, x, stages.dtype))
        return scaled_vector(stages.after, solution, x.dtype)

    def transposed(self) -> "Cycle":
        return replace(self, is_transposed=not self.is_transposed)

    def rough(self) -> "Cycle":
        """In single precision where that is enough, for a method that can bear its rounding."""
        return replace(self, is_rough=True)
