"""One method's attempt at a system, which can be paused, and the tests that its answer must pass.

An attempt is a generator. It pauses whenever it has revised the forecast of its own cost, and it
returns solutions that have passed, or raises `Failure`. A solution passes if it meets `rtol`, or is
the rounding of a vector that does.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Generator
from typing import Any, TypeAlias

import numpy as np

from msparse._base.arrays import Array
from msparse._base.memory import host_room
from msparse._core.backends import kernels_of
from msparse._sparse.solving import fill
from msparse._sparse.solving.krylov import CG, Method, Operator
from msparse._sparse.solving.magnitudes import norm_of
from msparse._sparse.solving.operators import Product, Solving
from msparse._sparse.solving.residuals import Point, measured, precise_residual, term_sizes
from msparse._sparse.solving.restarts import Runner
from msparse._sparse.solving.traits import MatrixTraits, Traits

Attempt: TypeAlias = Generator[None, None, list[Array]]
Run: TypeAlias = Generator[None, None, Array]

_CORRECTIONS = 6  # the most that one solution gets
_SETTLED = 0.01  # the most by which a last correction changes a row, however loose `rtol` is
_NEAR = 0.5  # a relative residual above which an iterate is not worth correcting
_SLACK = 100  # by which a residual may exceed the tolerance once its rows have like sizes
_FIRST_LOOK = 8  # iterations before a rate of convergence means anything
_CG_GAIN = 1.5  # cg tends to speed up by this much, as it finds the extreme eigenvalues
_MOST_ITERATIONS = 100_000


class Failure(Exception):
    """A method cannot solve the system. The message says why."""


@dataclasses.dataclass(eq=False, kw_only=True)
class Candidate:
    """A method, with costs that are nanoseconds on a typical core, worked out from counts."""

    name: str
    build: Callable[[Any], Solving]  # makes `inverse` from the traits
    setup_cost: float = 0
    inverse: Solving | None = None
    failure: str | None = None
    patience: int = 2000  # iterations after which it is dropped, if it is getting nowhere

    def cost(self, columns: int) -> float:
        """What it would still take to solve for so many right-hand sides."""
        raise NotImplementedError

    def attempt(self, traits: Any, columns: Array, rtol: float) -> Attempt:
        """Solve for the first row of `columns`, or for them all."""
        raise NotImplementedError

    def _inverse(self, traits: Traits) -> Solving:
        try:
            self.inverse = self.inverse or self.build(traits)
        except (ValueError, MemoryError) as error:
            raise Failure(error) from error
        return self.inverse


@dataclasses.dataclass(eq=False, kw_only=True)
class Exact(Candidate):
    """Substitution, or LU factors."""

    factors: fill.Fill
    needs_forecast: bool = False  # until then, `factors` is a hopeful guess
    fits: bool = True  # in the memory

    def cost(self, columns: int) -> float:
        entries, operations = self.factors
        return 0 if self.inverse else self.setup_cost + operations + (35 + columns) * entries

    def attempt(self, traits: MatrixTraits, columns: Array, rtol: float) -> Attempt:
        if self.needs_forecast:
            self.factors, self.needs_forecast = fill.forecast(traits.csr), False
            yield
        if (nbytes := self.factors.entries * (4 + columns.itemsize)) > host_room():
            self.fits = False
            raise Failure(f"not begun, as it might take {nbytes / 2**30:,.0f} GiB. lu(A) would try")
        inverse = self._inverse(traits)
        found = traits.kernels.contiguous(inverse(columns.T).T)
        return [_refined(traits.A, inverse, *it, rtol) for it in zip(columns, found, strict=True)]


def _refined(A: Product, inverse: Operator, b: Array, x: Array, rtol: float) -> Array:
    """The corrections of a singular system with no solution stay as large as `x` itself.

    Huge elements elsewhere in `x` could hide that, so each row is judged by its own terms too.
    """
    goal = rtol * norm_of(b)
    for _ in range(_CORRECTIONS):
        if (norm := measured(A, b, x, goal, math.inf).norm) <= goal:
            return x
        sizes = term_sizes(A, x)
        correction = inverse(residual := precise_residual(A, b, x, sizes))
        x = x + correction
        unsettled = residual * (term_sizes(A, correction) > min(rtol, _SETTLED) * sizes)
        if norm_of(correction) <= rtol * norm_of(x) < math.inf and norm_of(unsettled) <= goal:
            return x
    raise _short_of_goal(norm, b)


@dataclasses.dataclass(eq=False, kw_only=True)
class Iterative(Candidate):
    """A Krylov method and its preconditioner."""

    method: Method
    share: float = 0.05  # of its rival's cost, which it may spend however slow it looks
    step_cost: float
    steps: float  # that one column is thought to take
    done: int = 0  # of those, for the present column
    spent: float = 0

    def cost(self, columns: int) -> float:
        """Convergence often speeds up, so a short trial cannot prove that a method is very slow."""
        rest = (columns * self.steps - self.done) * self.step_cost
        if self.spent:  # a trial on one column tells of them all, so it needs a smaller share
            rest = min(rest, math.sqrt(columns) * self.spent / self.share)
        return rest if self.inverse else rest + self.setup_cost

    def attempt(self, traits: Traits, columns: Array, rtol: float) -> Attempt:
        runner = Runner(self.method, traits.A, self._inverse(traits), columns[0])
        run = functools.partial(self._iterated, runner, traits.A)
        try:
            x = yield from _corrected(run, traits, columns[0], rtol)
            self.steps = self.done
            return [x]
        finally:
            self.done = 0

    def _iterated(self, runner: Runner, A: Operator, b: Array, goal: float) -> Run:
        """An `x` whose residual meets the goal by the method's own estimate."""
        start = Point(kernels_of(b).zeros(b.shape, b.dtype), b, norm_of(b))
        norms, look = [], max(_FIRST_LOOK, int(self.setup_cost / self.step_cost / 2))
        while not start.norm <= goal:
            last = None
            for estimate, last in runner.steps(start, goal):
                norms.append(estimate)
                self.done, self.spent = self.done + 1, self.spent + self.step_cost
                if estimate <= goal:
                    return last()
                if len(norms) == look:
                    look += max(look // 8, _FIRST_LOOK // 2)
                    self._revise(norms, goal, len(b))
                    yield
            if last is None:
                raise Failure("it broke down")
            residual = b - A(x := last())
            start = Point(x, residual, norm_of(residual))
        return start.x

    def _revise(self, norms: list[float], goal: float, size: int) -> None:
        """Forecast the steps from the latest rate. The norms may rise at first, or be erratic."""
        half = len(norms) // 2
        earlier, later = min(norms[half // 2 : half]), min(norms[half:])
        rate = math.log(earlier / later) / half * (_CG_GAIN if self.method is CG else 1)
        self.steps = self.done + (math.log(later / goal) / rate if rate > 0 and goal else math.inf)
        if self.done >= min(self.patience, 100 + 20 * size) and self.steps > _MOST_ITERATIONS:
            raise Failure(f"it had all but stalled after {self.done} iterations")


def _corrected(run: Callable[[Array, float], Run], traits: Traits, b: Array, rtol: float) -> Run:
    """Run a method, and again on what remains, until the true residual passes."""
    A, goal = traits.A, rtol * norm_of(b)
    x = yield from run(b, goal)
    for _ in range(_CORRECTIONS):
        _, residual, norm = measured(A, b, x, goal, math.inf)
        if not norm < _NEAR * norm_of(b) and not norm <= goal:
            break
        if norm > goal:
            if isinstance(A, Product):
                residual = precise_residual(A, b, x, term_sizes(A, x))
            correction = yield from run(residual, goal / 2)
            x = x + correction
            _, residual, rest = measured(A, residual, correction, goal, math.inf)
            if not rest <= goal:
                continue
        residual, excess = _neglected(traits, b, x, residual, rtol)
        if excess <= _SLACK:
            return x
        x = x + (yield from run(residual, norm_of(residual) / excess))
    raise _short_of_goal(norm, b)


def _short_of_goal(norm: float, b: Array) -> Failure:
    if not math.isfinite(norm):
        return Failure("it met NaN or an infinity")
    return Failure(f"it left a relative residual of {norm / norm_of(b):.1e}")


def _neglected(
    traits: Traits, b: Array, x: Array, residual: Array, rtol: float
) -> tuple[Array, float]:
    """The residual above rounding, and by what factor it misses `rtol` once rows have like sizes.

    A few huge rows, such as boundary conditions by penalty, would otherwise hide all the others.
    """
    A, sizes = traits.A, traits.sizes
    if not isinstance(A, Product) or sizes.max() <= _SLACK * sizes.min():
        return residual, 0
    goal = rtol * norm_of(b / sizes)
    if norm_of(residual / sizes) <= _SLACK * goal or not goal:
        return residual, 0
    rounding = 16 * np.finfo(b.dtype).eps * term_sizes(A, x)
    residual = traits.kernels.xp.where(abs(residual) > rounding, residual, 0)
    return residual, norm_of(residual / sizes) / goal
