"""The Krylov solvers and the triangular solver."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from msparse._base.arrays import DType
from msparse._base.devices import CPU
from msparse._base.imports import is_instance_if_loaded
from msparse._base.shapes import as_integer
from msparse._core.backends import require_device
from msparse._core.handles import DenseLike, Sparse
from msparse._core.scoping import scoped
from msparse._sparse.solving import differentiable, krylov, systems, triangular
from msparse._sparse.solving.operators import Foreign, Identity, Product, Transposable
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.csr import CSRTensor
from msparse.linalg._preconditioners import Preconditioner

__all__ = ["SolveResult", "bicgstab", "cg", "gmres", "solve_triangular"]


Inverse = SparseTensor | Callable[[Tensor], DenseLike] | None
Callback = Callable[[Tensor], object] | None


@dataclass(frozen=True)
class SolveResult:
    """What `cg`, `bicgstab` and `gmres` return. It is true if the solve has `converged`.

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


@scoped
def cg(
    A: SparseTensor,
    b: DenseLike,
    x0: DenseLike | None = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Inverse = None,
    callback: Callback = None,
) -> SolveResult:
    """Solve `A @ x = b` by conjugate gradients, for a Hermitian positive definite `A` and `M`.

    A solve that does not converge gives a `ConvergenceWarning` with the cause.

    Args:
        A: A square matrix, of no less precision than `b`.
        b: A vector.
        x0: The first guess, by default zeros.
        rtol, atol: It stops once `norm(b - A @ x) <= max(rtol * norm(b), atol)`.
        maxiter: The most iterations, by default ten for each unknown.
        M: An approximate inverse of `A`: a `Preconditioner`, a sparse tensor, a SciPy
            `LinearOperator` on the CPU, or a function from a `Tensor` to a vector.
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
    A: SparseTensor,
    b: DenseLike,
    x0: DenseLike | None = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Inverse = None,
    callback: Callback = None,
) -> SolveResult:
    """Solve `A @ x = b` by BiCGStab, which takes two products an iteration. See `cg`."""
    return _solve(krylov.BICGSTAB, A, b, x0, rtol, atol, maxiter, M, callback)


@scoped
def gmres(
    A: SparseTensor,
    b: DenseLike,
    x0: DenseLike | None = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Inverse = None,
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
    A: SparseTensor,
    data: DenseLike,
    x0: DenseLike | None,
    rtol: float,
    atol: float,
    maxiter: int | None,
    M: Inverse,
    callback: Callback,
    cycle: int = 1,
) -> SolveResult:
    matrix = systems.square_matrix(A, "A")
    stopping = differentiable.checked_stopping(matrix.shape[0], rtol, atol, maxiter, cycle)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be callable, not {type(callback).__name__}")
    space = systems.space_of(matrix)
    b = systems.right_hand_side(data, "b", space)
    systems.require_precision(matrix, b, data)
    x0 = None if x0 is None else systems.right_hand_side(x0, "x0", space)
    dtype = systems.solution_dtype(matrix.dtype, b.dtype)
    for label, operand in ("x0", x0), ("M", M):
        kind = getattr(getattr(operand, "dtype", None), "kind", None)
        if kind == "c" and dtype.kind != "c":
            raise TypeError(f"{label} is complex, but A and b are real: make b complex")
    M = _as_operator(M, matrix, dtype)
    x, outcome = differentiable.solve(method, matrix, M, b, x0, dtype, stopping, callback)
    return SolveResult(x, not outcome.failure, outcome.iterations, outcome.residual_norm)


def _as_operator(M: Inverse, matrix: CSRTensor, dtype: DType) -> Transposable:
    if M is None:
        return Identity()
    if not (isinstance(M, Sparse) or callable(M)):
        raise TypeError(
            f"M must be a sparse tensor, a LinearOperator or a function, not {type(M).__name__}"
        )
    if (shape := getattr(M, "shape", matrix.shape)) != matrix.shape:
        raise ValueError(f"M has shape {shape}, but A has shape {matrix.shape}")
    if isinstance(M, Sparse):
        require_device(M._values._array, matrix.device, "M")
        return Product.of(systems.square_matrix(M, "M"), dtype)
    if isinstance(M, Preconditioner):
        if (device := M._inverse.space.device) != matrix.device:
            raise ValueError(f"M is on {device}, but A is on {matrix.device}: make M from that A")
        return M._inverse.operator(dtype)
    takes_arrays = is_instance_if_loaded(M, "scipy.sparse.linalg", "LinearOperator")
    if takes_arrays and matrix.device is not CPU:
        raise ValueError(f"M is a SciPy LinearOperator, which cannot run on {matrix.device}")
    return Foreign(M, takes_arrays)


@scoped
def solve_triangular(
    A: SparseTensor, b: DenseLike, lower: bool = True, unit_diagonal: bool = False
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
    return triangular.solve_triangular(A, b, bool(lower), bool(unit_diagonal))
