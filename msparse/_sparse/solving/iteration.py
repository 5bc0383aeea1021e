"""Running a Krylov method until the true residual meets a tolerance."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._core.backends import kernels_of
from msparse._sparse.solving.krylov import Method, Operator, root

_BREAKDOWN = "it broke down, dividing by 0 or meeting NaN"
_PATIENCE = 10  # restarts without a better residual. BiCGStab's may rise far before it falls
_SAFE_NORMS = 2.0**-30, 2.0**30  # whose squares lose nothing to the range of float32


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
    """Recurrences drift, break down or fill their basis. Each time, start again from the truth.

    Giving up before `maxiter` returns the best of those starts.
    """
    kernels, b_norm = kernels_of(b), norm_of(b)
    goal = max(stopping.rtol * b_norm, stopping.atol)
    if x0 is None or b_norm == 0:
        x, residual = kernels.zeros(b.shape, b.dtype), b.copy()
    else:
        x, residual = x0.copy(), b - A(x0)
    norm, iterations, idle_restarts = norm_of(residual), 0, 0
    if not math.isfinite(norm + b_norm):
        return Outcome(x, iterations, norm, "it met NaN or an infinity")
    best, least_norm = x, norm

    while norm > goal:
        if iterations == stopping.maxiter:
            return Outcome(x, iterations, norm, "it reached maxiter")
        if idle_restarts == _PATIENCE:
            return Outcome(best, iterations, least_norm, f"it makes no more progress in {b.dtype}")
        unit, correction = _unit_for(norm, b), None
        for estimate, correction in method(A, M, residual / unit, goal / unit):
            iterations += 1
            if report:
                report(x + unit * correction())
            if estimate <= goal / unit or iterations == stopping.maxiter:
                break
        if correction is None:
            return Outcome(best, iterations, least_norm, _BREAKDOWN)
        x = x + unit * correction()
        residual = b - A(x)
        if not math.isfinite(norm := norm_of(residual)):
            return Outcome(best, iterations, least_norm, _BREAKDOWN)
        idle_restarts += 1
        if norm < least_norm:
            best, least_norm, idle_restarts = x, norm, 0
    return Outcome(x, iterations, norm)


def norm_of(vector: Array) -> float:
    """The Euclidean norm, even where squares would overflow or vanish."""
    if not len(vector):
        return 0.0
    norm = _plain_norm(vector)
    if _SAFE_NORMS[0] < norm < _SAFE_NORMS[1]:
        return norm
    unit = _unit_for(abs(vector).max().item(), vector)
    return unit * _plain_norm(vector / unit)


def _plain_norm(vector: Array) -> float:
    return root(kernels_of(vector).inner_products(vector, vector))


def _unit_for(size: float, vector: Array) -> float:
    """A power of two near `size`, which therefore scales without rounding."""
    limit = -np.finfo(vector.dtype).minexp
    return 2.0 ** max(-limit, min(math.frexp(size)[1], limit))
