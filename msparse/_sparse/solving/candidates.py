"""The methods among which `solve` chooses, each with a first guess at its cost.

Costs are nanoseconds on a typical core. They come from counts and never from a clock, so the same
system always takes the same path.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from msparse._base.arrays import Array, first_true
from msparse._base.devices import CPU
from msparse._core.backends import in_dtype, kernels_of
from msparse._sparse.solving import direct, factors, fill, krylov
from msparse._sparse.solving.attempts import Candidate, Exact, Failure, Iterative
from msparse._sparse.solving.multigrid import Hierarchy
from msparse._sparse.solving.operators import Identity, Solving, Substitution
from msparse._sparse.solving.traits import MatrixTraits, Traits, band, block_size
from msparse._sparse.solving.triangular import Sweep

_SMALL = 200  # rows, up to which even dense factors cost less than a closer look
_NARROW, _USUAL_WIDTH = 16, 100  # a band that cannot fill much, and a guess at a mesh's separators
_MOST_ASYMMETRY = 0.2  # that multigrid can bear
_SMOOTHING_STEPS = 4  # which free a constant vector of most of its energy at a fixed boundary
_LEAST_ENERGY = -1e-3  # a flow can take it a little below 0
_FIRST_SHARE = 0.25  # a Krylov method often starts slowly, and the first needs no set-up
_NO_FILL = fill.Fill(0, 0)
_GMRES = krylov.restarted_gmres(krylov.DEFAULT_RESTART)
_LONG_GMRES = krylov.restarted_gmres(200)._replace(name="gmres(restart=200)")


def exact_candidates(traits: Traits) -> Iterator[Candidate]:
    if not isinstance(traits, MatrixTraits):
        return
    csr, reach = traits.csr, band(traits.csr)
    if not min(reach):
        yield Exact(name="substitution", build=_substitution, factors=_NO_FILL)
    if traits.space.device is CPU and csr.rows <= _SMALL:
        yield Exact(name="lu", build=_lu, factors=_NO_FILL)
    elif traits.space.device is CPU:
        guess = fill.Fill(fill.sparse_entries(csr, min(max(reach), _USUAL_WIDTH)), 0)
        is_wide = max(reach) > _NARROW
        cost = 250 * csr.rows + 3e6 * is_wide  # the last is for the forecast
        yield Exact(name="lu", build=_lu, setup_cost=cost, factors=guess, needs_forecast=is_wide)


def iterative_candidates(traits: Traits) -> Iterator[Candidate]:
    """`cg` solves most Hermitian systems that are not definite too, where `gmres` would stall."""
    rows, is_matrix = traits.space.size, isinstance(traits, MatrixTraits)
    entries = traits.csr.nnz if isinstance(traits, MatrixTraits) else 50 * rows
    product = 0.2 * entries + 1.2 * rows + 25_000  # with the rest of an iteration of cg
    basis = 3 * rows + 20_000  # what gmres adds to that
    usual, extra = (krylov.CG, 0) if traits.is_hermitian else (_GMRES, basis)
    label, build = (" with jacobi", _jacobi) if is_matrix else ("", lambda _: Identity())

    def simple(method: krylov.Method, step_cost: float, steps: int) -> Iterative:
        name = method.name + label
        return Iterative(name=name, build=build, method=method, step_cost=step_cost, steps=steps)

    yield dataclasses.replace(simple(usual, product + extra, 10), share=_FIRST_SHARE)
    yield simple(krylov.BICGSTAB, 2 * product, 1000)
    yield simple(_LONG_GMRES, product + 10 * basis, 1000)
    if is_matrix:
        yield Iterative(
            name=f"{usual.name} with amg",
            build=_multigrid,
            method=usual,
            setup_cost=25 * entries + 500 * rows + 5e6,
            step_cost=6 * product + extra,
            steps=20,
        )
        yield Iterative(
            name="gmres with ilu0",
            build=_ilu0,
            method=_GMRES,
            setup_cost=entries * (15 + entries / rows / 4) + 100 * rows,
            step_cost=product + basis + 1.5 * entries + 8 * rows,
            steps=300 if traits.is_hermitian else 80,
        )


def _substitution(traits: MatrixTraits) -> Solving:
    if (row := first_true(traits.diagonal == 0)) is not None:
        raise Failure(f"the pivot of row {row} is 0")
    is_lower = not band(traits.csr).above
    return Substitution([Sweep(traits.csr, traits.A.values, is_lower, is_unit=False)])


def _lu(traits: MatrixTraits) -> Solving:
    return direct.complete_lu(traits.matrix)


def _ilu0(traits: MatrixTraits) -> Solving:
    return factors.incomplete_lu(traits.matrix).operator(traits.space.dtype)


def _multigrid(traits: MatrixTraits) -> Solving:
    if traits.asymmetry > _MOST_ASYMMETRY:
        raise Failure("A is far from Hermitian")
    if _is_indefinite(traits):
        raise Failure("A is not definite")
    return Hierarchy(traits.matrix, None, block_size(traits.csr)).operator(traits.space.dtype)


def _is_indefinite(traits: MatrixTraits) -> bool:
    """Whether the diagonal has both signs, or a smooth wave's energy has the opposite one."""
    low, high = traits.diagonal.real.min().item(), traits.diagonal.real.max().item()
    if low < 0 < high:
        return True
    divisors = traits.sizes if high > 0 else -traits.sizes
    smooth = traits.kernels.xp.ones_like(traits.diagonal)
    for _ in range(_SMOOTHING_STEPS):
        smooth = smooth - 0.7 * traits.A(smooth) / divisors
    dot = traits.kernels.inner_products
    energy = dot(smooth, traits.A(smooth)) / dot(smooth, divisors * smooth)
    return energy.item().real < _LEAST_ENERGY


def _jacobi(traits: MatrixTraits) -> Solving:
    divisors = in_dtype(traits.sizes, traits.space.dtype)
    if not traits.is_hermitian:  # cg needs positive ones
        divisors = traits.kernels.xp.where(traits.diagonal == 0, divisors, traits.diagonal)
    is_even = abs(divisors / divisors[0] - 1).max() < 0.25
    return Identity() if is_even else _Scaling(divisors)


class _Scaling(NamedTuple):
    divisors: Array

    def __call__(self, x: Array) -> Array:
        return kernels_of(x).divide(x, self.divisors)

    def transposed(self) -> "_Scaling":
        return self
