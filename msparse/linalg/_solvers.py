"""The solver that chooses its own method, the Krylov solvers and the triangular solver."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from msparse._base.arrays import DType
from msparse._base.shapes import as_integer
from msparse._core.backends import require_device
from msparse._core.handles import DenseLike
from msparse._core.operands import as_dense
from msparse._core.scoping import scoped
from msparse._sparse.solving import choosing, differentiable, krylov, triangular
from msparse._sparse.solving.foreign import Foreign
from msparse._sparse.solving.operators import Identity, Product, Transposable
from msparse._sparse.solving.systems import Space
from msparse._tensors.dense import Tensor
from msparse.linalg._operands import (
    Linear,
    SparseMatrix,
    linear_system,
    matrix_or_function,
    square_matrix,
)
from msparse.linalg._preconditioners import Preconditioner

__all__ = ["SolveResult", "bicgstab", "cg", "gmres", "solve", "solve_triangular"]


Callback = Callable[[Tensor], object] | None


@dataclass(frozen=True)
class SolveResult:
    """What `cg`, `bicgstab` and `gmres` return. It is true if the solve has `converged`.

    If `b` has several columns, all must converge, and each figure is the largest of any column.

    Args:
        x: The solution. If the solve failed, the best iterate, which may be the first guess.
        converged: Whether `residual_norm` is at most `max(rtol * norm(b), atol)`.
        iterations: The number of iterations that were made.
        residual_norm: The norm of `b - A @ x`, computed from `x` itself.
    """

    x: Tensor
    converged: bool
    iterations: int
    residual_norm: float

    def __bool__(self) -> bool:
        return self.converged

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "a SolveResult is not SciPy's pair (x, info): write result = cg(A, b), and then "
            "result.x, result.converged or result.iterations"
        )


@scoped
def solve(A: Linear, b: DenseLike, rtol: float | None = None) -> Tensor:
    """Solve `A @ x = b`, by the method that looks fastest, and check the residual.

    It chooses among substitution, `lu`, and Krylov methods with `jacobi`, `amg` or `ilu0`, and
    moves on if one fails. It stays on the operands' device, so on a GPU it goes without `lu`.

    Args:
        A: A square matrix or an operator, as for `cg`.
        b: A vector, or a matrix with a right-hand side in each column.
        rtol: The most that `norm(b - A @ x) / norm(b)` may be, in any column. The default is 1e-8,
            or 1e-6 in single precision, plus what the rounding of `x` to its dtype adds.

    Raises:
        numpy.linalg.LinAlgError: No method solved the system. It says what became of each.
        ValueError: `A` or `b` holds NaN or an infinity.

    Examples:
        >>> import msparse as ms
        >>> A = ms.tensor([[0.0, 2], [4, 1]]).to_csr()
        >>> ms.linalg.solve(A, [4, 6]).tolist()
        [1.0, 2.0]
    """
    tolerance = None if rtol is None else differentiable.checked_tolerance(rtol, "rtol")
    return choosing.solve(*linear_system(A, b), tolerance)


@scoped
def cg(
    A: Linear,
    b: DenseLike,
    x0: DenseLike | None = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Linear | None = None,
    callback: Callback = None,
) -> SolveResult:
    """Solve `A @ x = b` by conjugate gradients, for a Hermitian positive definite `A` and `M`.

    A solve that does not converge gives a `ConvergenceWarning` with the cause.

    Args:
        A: A square matrix, sparse or dense, of no less precision than `b`; a SciPy
            `LinearOperator`; or a function from a `Tensor` to a vector.
        b: A vector, or a matrix whose columns are solved in turn, each to its own tolerance.
        x0: The first guess, in the shape of `b`. By default zeros.
        rtol, atol: It stops once `norm(b - A @ x) <= max(rtol * norm(b), atol)`.
        maxiter: The most iterations for each column, by default ten for each unknown.
        M: An approximate inverse of `A`: a `Preconditioner`, or anything that `A` may be.
        callback: Called after each iteration, with a copy of `x`.

    Examples:
        >>> import msparse as ms
        >>> A = ms.tensor([[4.0, 1], [1, 3]]).to_csr()
        >>> result = ms.linalg.cg(A, [6, 7])
        >>> result.converged, result.iterations, result.x.round().tolist()
        (True, 2, [1.0, 2.0])
    """
    return _solve(krylov.CG, A, b, x0, rtol, atol, maxiter, M, callback)


@scoped
def bicgstab(
    A: Linear,
    b: DenseLike,
    x0: DenseLike | None = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Linear | None = None,
    callback: Callback = None,
) -> SolveResult:
    """Solve `A @ x = b` by BiCGStab, which takes two products an iteration. See `cg`."""
    return _solve(krylov.BICGSTAB, A, b, x0, rtol, atol, maxiter, M, callback)


@scoped
def gmres(
    A: Linear,
    b: DenseLike,
    x0: DenseLike | None = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Linear | None = None,
    callback: Callback = None,
    restart: int = krylov.DEFAULT_RESTART,
) -> SolveResult:
    """Solve `A @ x = b` by GMRES, which restarts after `restart` iterations. See `cg`.

    An iteration is one product, where SciPy's `maxiter` counts restarts. The default allows as many
    as SciPy's: ten restarts for each unknown.
    """
    if (restart := as_integer(restart, "restart")) < 1:
        raise ValueError(f"restart must be at least 1, not {restart}")
    method = krylov.restarted_gmres(restart)
    return _solve(method, A, b, x0, rtol, atol, maxiter, M, callback, restart)


def _solve(
    method: krylov.Method,
    A: Linear,
    data: DenseLike,
    x0: DenseLike | None,
    rtol: float,
    atol: float,
    maxiter: int | None,
    M: Linear | None,
    callback: Callback,
    cycle: int = 1,
) -> SolveResult:
    operand, b, space = linear_system(A, data)
    stopping = differentiable.checked_stopping(space.size, rtol, atol, maxiter, cycle)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be callable, not {type(callback).__name__}")
    guess = None if x0 is None else _first_guess(x0, b, space)
    x, outcome = differentiable.solve(
        method, operand, _inverse(M, space), b, guess, space.dtype, stopping, callback
    )
    return SolveResult(x, not outcome.failure, outcome.iterations, outcome.residual_norm)


def _first_guess(x0: DenseLike, b: Tensor, space: Space) -> Tensor:
    guess = as_dense(x0, "x0", space.device, space.dtype)
    if guess.shape != b.shape:
        raise ValueError(f"x0 must have the shape of b, {b.shape}, not {guess.shape}")
    _refuse_complex(guess.dtype, "x0", space)
    return guess


def _inverse(M: Linear | None, space: Space) -> Transposable:
    if M is None:
        return Identity()
    operand = M if isinstance(M, Preconditioner) else matrix_or_function(M, "M", space)
    size = operand.size if isinstance(operand, Foreign) else operand.shape[0]
    if size != space.size:
        raise ValueError(f"M has shape {size, size}, but A has shape {space.size, space.size}")
    _refuse_complex(operand.dtype or space.dtype, "M", space)
    if isinstance(operand, Foreign):
        return operand
    if not isinstance(operand, Preconditioner):
        require_device(operand._values._array, space.device, "M")
        return Product.of(operand, space.dtype)
    if (device := operand._inverse.space.device) != space.device:
        raise ValueError(f"M is on {device}, but A is on {space.device}: make M from that A")
    return operand._inverse.operator(space.dtype)


def _refuse_complex(dtype: DType, name: str, space: Space) -> None:
    if dtype.kind == "c" and space.dtype.kind != "c":
        raise TypeError(f"{name} is complex, but A and b are real: make b complex")


@scoped
def solve_triangular(
    A: SparseMatrix, b: DenseLike, lower: bool = True, unit_diagonal: bool = False
) -> Tensor:
    """Solve `A @ x = b` for a triangular `A`, by substitution.

    Args:
        A: A square matrix. As in BLAS, what it stores on the other side of the diagonal is ignored.
        b: A vector, or a matrix with a right-hand side in each column.
        lower: Whether to use the lower triangle, or else the upper.
        unit_diagonal: Take the diagonal as ones, whatever is stored there.

    Raises:
        ValueError: A pivot is 0 or not stored. The message names its row.
        TypeError: `A` has less precision than `b`.

    Examples:
        >>> import msparse as ms
        >>> L = ms.tensor([[2.0, 0], [1, 4]]).to_csr()
        >>> ms.linalg.solve_triangular(L, [2, 9]).tolist()
        [1.0, 2.0]
    """
    for name, flag in ("lower", lower), ("unit_diagonal", unit_diagonal):
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name} must be a bool, not {flag!r}")
    return triangular.solve_triangular(square_matrix(A, "A"), b, bool(lower), bool(unit_diagonal))
