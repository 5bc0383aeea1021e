"""An iterative solve of tensors, with its checks, its warning and its gradient."""

import math
import sys
import warnings
from collections.abc import Callable

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.shapes import as_integer
from msparse._core.autograd.graph import gradient_rule, is_recording
from msparse._core.backends import contiguous_in, in_dtype
from msparse._core.handles import CSRTensor, Tensor, wrap
from msparse._core.operands import as_number
from msparse._core.scoping import call_back
from msparse._sparse.solving import systems
from msparse._sparse.solving.krylov import DEFAULT_RESTART, Method, Operator, restarted_gmres
from msparse._sparse.solving.magnitudes import norm_of
from msparse._sparse.solving.operators import Identity, Product, Transposable, conjugated
from msparse._sparse.solving.residuals import precise_residual, term_sizes
from msparse._sparse.solving.restarts import Outcome, Stopping, iterate

_DEFAULT_RTOL = 1e-5
_CYCLES_PER_UNKNOWN = 10
_NEAR = 0.1  # a relative residual below which a stalled solve is worth correcting


class ConvergenceWarning(RuntimeWarning):
    """An iterative solve ended short of its tolerance."""


def checked_stopping(
    size: int, rtol: float, atol: float, maxiter: int | None, cycle: int = 1
) -> Stopping:
    most = _CYCLES_PER_UNKNOWN * size * cycle if maxiter is None else as_integer(maxiter, "maxiter")
    if most < 0:
        raise ValueError(f"maxiter must not be negative, not {most}")
    return Stopping(_tolerance(rtol, "rtol"), _tolerance(atol, "atol"), most)


def _tolerance(given: object, name: str) -> float:
    number = as_number(given, name)
    if number.imag or not 0 <= number.real < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {number}")
    return float(number.real)


def solve(
    method: Method,
    matrix: CSRTensor,
    M: Transposable,
    b: Tensor,
    x0: Tensor | None,
    dtype: DType,
    stopping: Stopping,
    callback: Callable[[Tensor], object] | None,
) -> tuple[Tensor, Outcome]:
    source = contiguous_in(b._array, dtype)
    start = None if x0 is None else contiguous_in(x0._array, dtype)
    report = None if callback is None else lambda x: call_back(callback, wrap(x))
    outcome = iterate(method, Product.of(matrix, dtype), M, source, start, stopping, report)
    if outcome.failure:
        _warn_caller(f"{method.name} {_failure(outcome)}")
    if not is_recording(matrix._values, b):
        return wrap(outcome.x), outcome
    # The gradient has another scale than b, so its solve takes atol as a relative tolerance.
    relative_atol = min(stopping.atol / (norm_of(source) or stopping.atol or 1), _DEFAULT_RTOL)
    stopping = Stopping(max(stopping.rtol, relative_atol), 0, stopping.maxiter)
    saved = method, matrix._pattern.csr, matrix._values, M, stopping
    return systems.recorded_solution(outcome.x, matrix, b, _adjoint_solution, *saved), outcome


@gradient_rule
def _adjoint_solution(
    gradient: Array,
    method: Method,
    csr: CSRIndex,
    values: Array,
    M: Transposable,
    stopping: Stopping,
) -> Array:
    A = Product(csr, in_dtype(values, gradient.dtype)).transposed()
    source, failures = contiguous_in(gradient, gradient.dtype), []
    size = norm_of(source)
    for each, transposed_M, limits in _adjoint_attempts(method, M, stopping, csr.rows):
        outcome = iterate(each, A, transposed_M, source, None, limits)
        if not outcome.failure:
            return outcome.x
        if outcome.iterations < limits.maxiter and outcome.residual_norm < _NEAR * size:
            # The rounding of x alone may keep it from the tolerance. If a correction meets the
            # tolerance, x plus that correction is as accurate as the dtype allows.
            rest = Stopping(0, limits.rtol * size, limits.maxiter)
            residual = precise_residual(A, source, outcome.x, term_sizes(A, outcome.x))
            if not (correction := iterate(each, A, transposed_M, residual, None, rest)).failure:
                return outcome.x + correction.x
        failures.append(_failure(outcome))
    raise RuntimeError(
        f"the solve for the gradient of {method.name} {failures[0]}. It follows the first "
        "solve's settings, and may need a larger rtol or maxiter, float64, or an M with rmatvec"
    )


def _adjoint_attempts(
    method: Method, M: Transposable, stopping: Stopping, size: int
) -> list[tuple[Method, Operator, Stopping]]:
    """The method itself, and then GMRES, which survives most of what stops the others."""
    methods = [method] if method.name == "gmres" else [method, restarted_gmres(DEFAULT_RESTART)]
    if (transposed := M.transposed()) is not None:
        return [(each, transposed, stopping) for each in methods]
    # A Hermitian M is the conjugate of its transpose. Without M, a solve may take longer.
    longer = stopping._replace(maxiter=max(stopping.maxiter, _CYCLES_PER_UNKNOWN * size))
    return [
        (each, conjugated(M), stopping) if each.is_hermitian else (each, Identity(), longer)
        for each in methods
    ]


def _failure(outcome: Outcome) -> str:
    return (
        f"did not converge: {outcome.failure}. After {outcome.iterations} iterations, "
        f"the residual's norm is {outcome.residual_norm:.3g}"
    )


def _warn_caller(message: str) -> None:
    level = 1
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("msparse."):
        level += 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
