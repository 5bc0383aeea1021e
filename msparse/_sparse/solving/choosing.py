"""A solve that always advances the method that looks cheapest to finish, and its gradient."""

import dataclasses
import functools
import math

import numpy as np

from msparse._base.arrays import Array
from msparse._base.devices import CPU
from msparse._core.backends import contiguous_in, in_dtype
from msparse._core.handles import CSRTensor, Tensor
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving import systems
from msparse._sparse.solving.attempts import Attempt, Candidate, Exact, Failure
from msparse._sparse.solving.candidates import exact_candidates, iterative_candidates
from msparse._sparse.solving.differentiable import Adjoint, recorded
from msparse._sparse.solving.foreign import Foreign
from msparse._sparse.solving.magnitudes import norm_of
from msparse._sparse.solving.residuals import measured
from msparse._sparse.solving.systems import Space
from msparse._sparse.solving.traits import MatrixTraits, Traits

_DEFAULT_RTOL = 1e-8
_PATIENCE_IF_SINGULAR = 200


def solve(A: CSRTensor | Foreign, b: Tensor, space: Space, rtol: float | None) -> Tensor:
    """`space` has the dtype of the solution."""
    if isinstance(A, Foreign):
        traits = Traits(A, space)
    else:
        traits = MatrixTraits(A._pattern.csr, A._values._array, space)
        if not math.isfinite(traits.A.norm):
            systems.require_finite(traits.A.values, "A")
    systems.require_finite(b._array, "b")
    default = max(_DEFAULT_RTOL, 8 * float(np.finfo(space.dtype).eps))
    aim = default if rtol is None else rtol / 2  # which leaves room for the rounding of x
    race = _Race(traits, list(exact_candidates(traits)), aim)
    x = race.solve(in_dtype(b._array, space.dtype))
    if rtol is not None:
        _require_residual(traits, b._array, x, rtol)
    # Products cannot prove that `A` is Hermitian, so it needs an `rmatvec` even if it seems so.
    solution = functools.partial(_transposed_solution, race.methods, space, aim)
    return recorded(x, A, b, lambda: Adjoint(solution, "solve", aim, is_hermitian=False))


def _require_residual(traits: Traits, b: Array, x: Array, rtol: float) -> None:
    for column, solution in zip(_columns(b, traits), _columns(x, traits), strict=True):
        size = norm_of(column)
        if (norm := measured(traits.A, column, solution, rtol * size, math.inf).norm) > rtol * size:
            raise np.linalg.LinAlgError(
                f"rounding the solution to {x.dtype} leaves a relative residual of "
                f"{norm / size:.1e}: raise rtol, or leave it out"
            )


def _columns(array: Array, traits: Traits) -> Array:
    return contiguous_in(array[None] if array.ndim == 1 else array.T, traits.space.dtype)


class _Race:
    """The methods for one matrix. Once it has run, the last of them to succeed is the first."""

    def __init__(self, traits: Traits, methods: list[Candidate], rtol: float) -> None:
        self._traits, self.methods, self._rtol = traits, methods, rtol

    def solve(self, b: Array) -> Array:
        kernels, columns = self._traits.kernels, _columns(b, self._traits)
        if not b.size:
            return kernels.zeros(b.shape, b.dtype)
        found: list[Array] = []
        while len(found) < len(columns):
            found += self._run(columns[len(found) :])
        for loser in self.methods[1:]:
            loser.inverse = None
        x = found[0] if b.ndim == 1 else kernels.xp.stack(found, axis=1)
        if x.dtype != b.dtype and not kernels.xp.isfinite(x := in_dtype(x, b.dtype)).all():
            raise np.linalg.LinAlgError(f"the solution is too large for {b.dtype}")
        return x

    def _run(self, columns: Array) -> list[Array]:
        """The solutions for the first row of `columns`, and perhaps for more."""
        attempts: dict[Candidate, Attempt] = {}
        try:
            while method := self._cheapest(len(columns)):
                if method not in attempts:
                    attempts[method] = method.attempt(self._traits, columns, self._rtol)
                try:
                    next(attempts[method])
                except StopIteration as finished:
                    self.methods.sort(key=lambda it: it is not method)
                    return finished.value
                except Failure as failure:
                    method.failure, method.inverse = str(failure), None
        finally:
            for attempt in attempts.values():
                attempt.close()
        raise np.linalg.LinAlgError(self._report())

    def _cheapest(self, columns: int) -> Candidate | None:
        """The iterative methods join only if they might win, since choosing them takes products."""
        costs = {it: it.cost(columns) for it in self.methods if not it.failure}
        if all(costs.values()) and all(isinstance(it, Exact) for it in self.methods):
            self.methods += iterative_candidates(self._traits)
            return self._cheapest(columns)
        if any(isinstance(it, Exact) and it.failure and it.fits for it in self.methods):
            for method in self.methods:
                method.patience = _PATIENCE_IF_SINGULAR
        return min(costs, key=costs.__getitem__, default=None)

    def _report(self) -> str:
        space = self._traits.space
        lines = ["no method solved the system:"]
        lines += (f"  {it.name}: {it.failure}" for it in self.methods)
        lines.append("A may be singular or nearly so, with no solution for this right-hand side.")
        if space.device is not CPU:
            lines.append(f"lu was not tried, as A is on {space.device}: move A and b to the CPU.")
        return "\n".join(lines)


def _transposed_solution(
    methods: list[Candidate], space: Space, rtol: float, A: Factor | Foreign, gradient: Array
) -> Array:
    """It goes on from copies of the methods, so that a second backward pass gives the same bits."""
    traits = Traits(A, space) if isinstance(A, Foreign) else MatrixTraits(*A, space)
    copies = [
        dataclasses.replace(it, inverse=it.inverse and it.inverse.transposed()) for it in methods
    ]
    try:
        systems.require_finite(gradient, "the gradient of x")
        return _Race(traits, copies, rtol).solve(gradient)
    except ValueError as error:
        raise RuntimeError(f"the solve for the gradient failed: {error}") from error
