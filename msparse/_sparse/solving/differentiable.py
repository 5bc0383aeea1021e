"""An iterative solve of tensors, with its checks, its warning and its gradient."""

import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.shapes import as_integer
from msparse._core.autograd.graph import gradient_rule, is_recording, mode, record
from msparse._core.backends import contiguous_in, in_dtype, kernels_of
from msparse._core.handles import CSRTensor, Tensor, wrap
from msparse._core.operands import as_number
from msparse._core.scoping import call_back
from msparse._dense.shapes.joining import stack
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving import systems
from msparse._sparse.solving.foreign import Foreign
from msparse._sparse.solving.krylov import DEFAULT_RESTART, Method, Operator, restarted_gmres
from msparse._sparse.solving.magnitudes import norm_of
from msparse._sparse.solving.operators import Identity, Product, Transposable
from msparse._sparse.solving.residuals import precise_residual, term_sizes
from msparse._sparse.solving.restarts import Outcome, Stopping, iterate

_DEFAULT_RTOL = 1e-5
_CYCLES_PER_UNKNOWN = 10
_NEAR = 0.1  # a relative residual below which a stalled solve is worth correcting


class ConvergenceWarning(RuntimeWarning):
    """An iterative solve ended short of its tolerance."""


class Adjoint(NamedTuple):
    """How a solver finds the gradient of its solution."""

    solve: Callable[[Factor | Foreign, Array], Array]  # given the transpose of A, and a gradient
    name: str
    rtol: float
    is_hermitian: bool  # whether A must be, so that it needs no `rmatvec`


def checked_stopping(
    size: int, rtol: float, atol: float, maxiter: int | None, cycle: int = 1
) -> Stopping:
    most = _CYCLES_PER_UNKNOWN * size * cycle if maxiter is None else as_integer(maxiter, "maxiter")
    if most < 0:
        raise ValueError(f"maxiter must not be negative, not {most}")
    return Stopping(checked_tolerance(rtol, "rtol"), checked_tolerance(atol, "atol"), most)


def checked_tolerance(given: object, name: str) -> float:
    number = as_number(given, name)
    if number.imag or not 0 <= number.real < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {number}")
    return float(number.real)


def solve(
    method: Method,
    A: CSRTensor | Foreign,
    M: Transposable,
    b: Tensor,
    x0: Tensor | None,
    dtype: DType,
    stopping: Stopping,
    callback: Callable[[Tensor], object] | None,
) -> tuple[Tensor, Outcome]:
    """Solve for each column of `b` in turn. The outcome has the worst of their figures."""
    operator = A if isinstance(A, Foreign) else Product.of(A, dtype)
    source, kernels = in_dtype(b._array, dtype), kernels_of(b._array)
    x = kernels.zeros(b.shape, dtype) if x0 is None else kernels.cast(x0._array, dtype)
    outcomes = []
    for column, guess in zip(_columns(source), _columns(x), strict=True):
        start = None if x0 is None else kernels.contiguous(guess)
        report = None if callback is None else _reporter(callback, x, guess)
        found = iterate(method, operator, M, kernels.contiguous(column), start, stopping, report)
        guess[...] = found.x
        outcomes.append(found._replace(x=guess))  # so that its own copy is freed
    outcome = _combined(x, outcomes)
    if outcome.failure:
        _warn_caller(f"{method.name} {outcome.failure}")
    return recorded(x, A, b, lambda: _adjoint(method, M, stopping, source)), outcome


def _columns(array: Array) -> Iterator[Array]:
    return iter([array] if array.ndim == 1 else array.T)


def _reporter(
    callback: Callable[[Tensor], object], x: Array, column: Array
) -> Callable[[Array], object]:
    """A function that gives `callback` a copy of all of `x`, with a new iterate in one column."""

    def report(latest: Array) -> None:
        column[...] = latest
        call_back(callback, wrap(x.copy()))

    return report


def _combined(x: Array, outcomes: list[Outcome]) -> Outcome:
    failed = [number for number, it in enumerate(outcomes) if it.failure]
    failure = _failure(outcomes[failed[0]]) if failed else None
    if failed and x.ndim > 1:
        failure = f"{failure} in column {failed[0]} ({len(failed)} of {len(outcomes)} failed)"
    norm = float(np.max([it.residual_norm for it in outcomes], initial=0))  # NaN is the worst
    return Outcome(x, max((it.iterations for it in outcomes), default=0), norm, failure)


def recorded(x: Array, A: CSRTensor | Foreign, b: Tensor, adjoint: Callable[[], Adjoint]) -> Tensor:
    """The solution as a tensor. It calls `adjoint` only if there is a gradient to record."""
    operand = _recorded_residual(A, b, x) if isinstance(A, Foreign) else A._values
    if not is_recording(operand, b):
        return wrap(x)
    if isinstance(A, Foreign):
        sample = A.sample(x.dtype, kernels_of(x))
        return record(wrap(x), (operand, _matrix_free_gradient, A, sample, adjoint()))
    return systems.recorded_solution(x, A, b, _matrix_gradient, A._pattern.csr, operand, adjoint())


def _recorded_residual(A: Foreign, b: Tensor, x: Array) -> Tensor:
    """A tensor with the gradients of `b - A(x)`, which reach any tensors that the function uses."""
    if not (A.takes_tensors and mode.is_enabled and x.size):
        return b
    products = [A.product(column) for column in _columns(x)]
    if not is_recording(*products):
        return b
    return b - (products[0] if x.ndim == 1 else stack(products, 1))


@gradient_rule
def _matrix_gradient(gradient: Array, csr: CSRIndex, values: Array, adjoint: Adjoint) -> Array:
    return adjoint.solve(Factor(csr, values).transposed(), gradient)


@gradient_rule
def _matrix_free_gradient(gradient: Array, A: Foreign, sample: Array, adjoint: Adjoint) -> Array:
    """`A` must still give the `sample` that it gave in the solve."""
    solve_transposed, solver, rtol, is_hermitian = adjoint
    change = norm_of(A.sample(sample.dtype, kernels_of(sample)) - sample)
    noise = max(float(np.finfo(sample.dtype).eps) ** 0.75, rtol)
    if change > noise * norm_of(sample):
        raise RuntimeError(
            f"A gives other products than it did in {solver}, so the gradient would be wrong. "
            "A function made in a loop must bind its own data, as in lambda x, K=K: K @ x"
        )
    transposed = A.transposed() or (A.conjugated() if is_hermitian else None)
    if transposed is None:
        raise RuntimeError(
            f"the gradient of {solver} needs the transpose of A: give A as a matrix, or as "
            "a LinearOperator with rmatvec. If A is Hermitian, cg needs neither"
        )
    return solve_transposed(transposed, gradient)


def _adjoint(method: Method, M: Transposable, stopping: Stopping, b: Array) -> Adjoint:
    """The gradient has another scale than `b`, so its solves take atol as a relative tolerance."""
    rtol, atol, maxiter = stopping
    norms = (norm_of(kernels_of(b).contiguous(column)) or atol or 1 for column in _columns(b))
    limits = [Stopping(max(rtol, min(atol / norm, _DEFAULT_RTOL)), 0, maxiter) for norm in norms]
    solutions = functools.partial(_adjoint_solutions, method, M, limits)
    loosest = max((it.rtol for it in limits), default=0)
    return Adjoint(solutions, method.name, loosest, method.is_hermitian)


def _adjoint_solutions(
    method: Method, M: Transposable, limits: list[Stopping], A: Factor | Foreign, gradient: Array
) -> Array:
    operator = A if isinstance(A, Foreign) else Product(*A.to(gradient.dtype))
    result = kernels_of(gradient).empty(gradient.shape, gradient.dtype)
    transposed_M = M.transposed()
    for source, out, stopping in zip(_columns(gradient), _columns(result), limits, strict=True):
        attempts = _adjoint_attempts(method, M, transposed_M, stopping, len(source))
        out[...] = _adjoint_solution(contiguous_in(source, source.dtype), operator, attempts)
    return result


def _adjoint_solution(
    source: Array, A: Operator, attempts: list[tuple[Method, Operator, Stopping]]
) -> Array:
    size, failures = norm_of(source), []
    for method, M, limits in attempts:
        outcome = iterate(method, A, M, source, None, limits)
        if not outcome.failure:
            return outcome.x
        has_stalled = outcome.iterations < limits.maxiter and outcome.residual_norm < _NEAR * size
        if has_stalled and isinstance(A, Product):
            # The rounding of x alone may keep it from the tolerance. If a correction meets the
            # tolerance, x plus that correction is as accurate as the dtype allows.
            rest = Stopping(0, limits.rtol * size, limits.maxiter)
            residual = precise_residual(A, source, outcome.x, term_sizes(A, outcome.x))
            if not (correction := iterate(method, A, M, residual, None, rest)).failure:
                return outcome.x + correction.x
        failures.append(f"{method.name} {_failure(outcome)}")
    raise RuntimeError(
        f"the solve for the gradient of {failures[0]}. It follows the first "
        "solve's settings, and may need a larger rtol or maxiter, float64, or an M with rmatvec"
    )


def _adjoint_attempts(
    method: Method, M: Transposable, transposed: Operator | None, stopping: Stopping, size: int
) -> list[tuple[Method, Operator, Stopping]]:
    """The method itself, and then GMRES, which survives most of what stops the others."""
    methods = [method] if method.name == "gmres" else [method, restarted_gmres(DEFAULT_RESTART)]
    if transposed is not None:
        return [(each, transposed, stopping) for each in methods]
    assert isinstance(M, Foreign)
    # A Hermitian M is the conjugate of its transpose. Without M, a solve may take longer.
    longer = stopping._replace(maxiter=max(stopping.maxiter, _CYCLES_PER_UNKNOWN * size))
    return [
        (each, M.conjugated(), stopping) if each.is_hermitian else (each, Identity(), longer)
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
