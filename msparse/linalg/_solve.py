"""The solver that chooses its own method, and complete factors."""

from __future__ import annotations

from msparse._core.handles import DenseLike
from msparse._core.scoping import scoped
from msparse._sparse.solving import choosing, differentiable, direct
from msparse._tensors.dense import Tensor
from msparse.linalg._operands import Linear, SparseMatrix, linear_system, square_matrix
from msparse.linalg._preconditioners import Preconditioner, preconditioner_of

__all__ = ["lu", "solve"]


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
def lu(A: SparseMatrix) -> Preconditioner:
    """The inverse of `A` as complete LU factors, from SciPy's SuperLU. It runs only on the CPU.

    `M(b)` solves for a vector, or for each column of a matrix, and checks no residual.

    Raises:
        ValueError: `A` holds NaN or an infinity, is on a GPU, or gives a pivot of 0. Rounding may
            hide that a matrix is singular.

    Examples:
        >>> import msparse as ms
        >>> M = ms.linalg.lu(ms.tensor([[0.0, 2], [4, 1]]).to_csr())
        >>> M([4, 6]).tolist(), M([2, 1]).tolist()
        ([1.0, 2.0], [0.0, 1.0])
    """
    return preconditioner_of(direct.LU(square_matrix(A, "A")))
