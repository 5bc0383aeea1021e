"""Restarting a Krylov method until the true residual meets a tolerance."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.devices import CPU
from msparse._core.backends import device_of, kernels_of
from msparse._sparse.solving.foreign import Foreign
from msparse._sparse.solving.krylov import Iterate, Method, Operator, Steps
from msparse._sparse.solving.magnitudes import norm_of, unit_for
from msparse._sparse.solving.multigrid.cycle import Cycle
from msparse._sparse.solving.operators import moderated
from msparse._sparse.solving.residuals import Point, measured
from msparse.kernels_cpu.sharing import by_rows, elementwise

_PATIENCE = 10  # restarts without a better residual
_MOST_DIVERGENCES = 3  # BiCGStab often recovers from the first two
_MOST_EXCESS = 1.05  # a run is misleading if its true residual exceeds its estimate by more
_MOST_REVIEWED = 3  # misleading runs are kept for review, at the cost of two vectors each
_LEAST_STREAK = 20  # even a tiny system diverges only after so many rising residuals


class Stopping(NamedTuple):
    rtol: float
    atol: float
    maxiter: int


class Outcome(NamedTuple):
    x: Array
    iterations: int
    residual_norm: float
    failure: str | None = None


def iterate(
    method: Method,
    A: Operator,
    M: Operator,
    b: Array,
    x0: Array | None,
    stopping: Stopping,
    report: Callable[[Array], object] | None = None,
) -> Outcome:
    """The first iterate that meets the tolerance, or else the best one, which may be `x0`."""
    search = _Search(method, A, M, b, stopping, report)
    if failure := search.solve(x0):
        search.review()
    failure = None if search.has_converged else failure
    return Outcome(search.best.x, search.iterations, search.best.norm, failure)


class Runner:
    """A method with its operators, for vectors like `b`."""

    def __init__(self, method: Method, A: Operator, M: Operator, b: Array) -> None:
        if method.bears_rounding and isinstance(M, Cycle):
            M = M.rough()
        # A user's function must not see the residuals after the last step, which can be NaN.
        may_batch = device_of(b) is not CPU and not any(isinstance(it, Foreign) for it in (A, M))
        self._recurrence = (method.batched_steps if may_batch else None) or method.steps
        self._operators = moderated(A, M, b.dtype)

    def steps(self, start: Point, goal: float) -> Steps:
        """One run. It works on a system scaled to near 1, and this scales its steps back."""
        (A, M, scale), unit = self._operators, unit_for(start.norm, start.x.dtype)

        def position(correction: Iterate) -> Array:
            factor = unit / scale()
            return by_rows(lambda x, step: x + factor * step, start.x, correction())

        residual = elementwise(kernels_of(start.x).xp.divide, start.residual, unit)
        for estimate, it in self._recurrence(A, M, residual, goal / unit):
            yield unit * estimate, functools.partial(position, it)


class _Search:
    """Recurrences drift, break down or fill their basis, so a solve is a series of runs.

    Each run restarts the method from a true residual, and only true residuals decide what is best.
    """

    def __init__(
        self,
        method: Method,
        A: Operator,
        M: Operator,
        b: Array,
        stopping: Stopping,
        report: Callable[[Array], object] | None,
    ) -> None:
        self.best = Point(kernels_of(b).zeros(b.shape, b.dtype), b, norm_of(b))
        self.iterations = 0
        self._method, self._A, self._b, self._report = method, A, b, report
        self._runner, self._maxiter = Runner(method, A, M, b), stopping.maxiter
        self._goal = max(stopping.rtol * self.best.norm, stopping.atol)
        self._misleading_runs: list[tuple[Point, int]] = []  # each one's start and length

    @property
    def has_converged(self) -> bool:
        return self.best.norm <= self._goal < math.inf

    def solve(self, x0: Array | None) -> str | None:
        """Improve `best` until it meets the goal. Return the cause if that fails."""
        if x0 is not None and self.best.norm != 0:
            self.best = measured(self._A, self._b, x0.copy(), self._goal, math.inf)
        if not math.isfinite(self.best.norm + self._goal):
            return "it met NaN or an infinity"
        start: Point | None = self.best
        idle_runs = divergences = 0
        while not self.has_converged:
            if self.iterations == self._maxiter:
                return "it reached maxiter"
            if divergences == _MOST_DIVERGENCES:
                return "it diverged"
            if idle_runs == _PATIENCE:
                return f"it makes no more progress in {self._b.dtype}"
            if start is None or not math.isfinite(start.norm):
                return "it broke down, dividing by 0 or meeting NaN"
            before, trend = self.best.norm, _Trend(self._method, self._b)
            start = self._run(start, trend)
            idle_runs = 0 if self.best.norm < before else idle_runs + 1
            # Going back to a best point that has hardly improved would only repeat the run.
            if self.best.norm < before / 2:
                start, divergences = self.best, 0
            divergences += trend.diverges
        return None

    def review(self) -> None:
        """Repeat the runs whose estimates were too low, and measure each promising iterate."""
        for start, length in self._misleading_runs:
            steps = self._runner.steps(start, self._goal)
            for estimate, position in itertools.islice(steps, length):
                if estimate < self.best.norm:
                    self._consider(position())

    def _run(self, start: Point, trend: "_Trend") -> Point | None:
        """Run the method from `start`. Return the last point, or None if it took no step."""
        earlier, last, lowest = self.iterations, None, None
        for estimate, last in self._runner.steps(start, self._goal):
            self.iterations += 1
            if self._report:
                self._report(last())
            trend.follow(estimate)
            if estimate == trend.least:
                lowest, length = last, self.iterations - earlier
            if estimate <= self._goal or self.iterations == self._maxiter or trend.diverges:
                break
        if not (last and lowest):
            return None
        point = self._consider(lowest())
        is_misleading = not point.norm < _MOST_EXCESS * trend.least
        if is_misleading and len(self._misleading_runs) < _MOST_REVIEWED:
            self._misleading_runs.append((start, length))
        return point if last is lowest else self._consider(last())

    def _consider(self, x: Array) -> Point:
        point = measured(self._A, self._b, x, self._goal, self.best.norm)
        if point.norm < self.best.norm:
            self.best = point
        return point


class _Trend:
    """The least residual estimate of a run, and whether the estimates show that it diverges."""

    def __init__(self, method: Method, b: Array) -> None:
        self.least, self.diverges = math.inf, False
        self._latest, self._streak = math.inf, 0
        # A rise past 1 / eps leaves no correct digit. That of cg is at most the square root of
        # A's condition number.
        self._most_rise = float(np.finfo(b.dtype).eps) ** (-0.5 if method.is_hermitian else -1)
        self._longest_streak = max(len(b), _LEAST_STREAK)  # exact arithmetic would have finished

    def follow(self, estimate: float) -> None:
        self._streak = self._streak + 1 if estimate > self._latest else 0
        self._latest = estimate
        if estimate < self.least:
            self.least = estimate
        elif estimate > self._most_rise * self.least or self._streak > self._longest_streak:
            self.diverges = True
