"""The class of all preconditioners, and the functions that make them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from msparse._base.arrays import Array, DType, Shape
from msparse._base.shapes import as_integer
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, working_on
from msparse._core.handles import DenseLike, wrap
from msparse._core.scoping import scoped
from msparse._sparse.solving import direct, factors, systems
from msparse._sparse.solving.factors import Factors
from msparse._sparse.solving.krylov import Operator
from msparse._sparse.solving.multigrid import Hierarchy
from msparse._sparse.solving.operators import Inverse, Solving, conjugated
from msparse._tensors.dense import Tensor
from msparse.kernels_cpu.compiler.threads import pool
from msparse.linalg._operands import SparseMatrix, square_matrix

__all__ = ["Preconditioner", "amg", "ic0", "ilu0", "jacobi", "lu"]


class Preconditioner:
    """An approximate inverse, such as `ic0` or `amg` makes. `M(r)` or `M @ r` applies it.

    It keeps a copy of what it needs, so it is unchanged by later writes to the matrix.
    """

    _inverse: Inverse

    def __init__(self) -> None:
        raise TypeError("a Preconditioner is made by jacobi, ic0, ilu0, amg or lu")

    @property
    def shape(self) -> Shape:
        """The shape of the matrix."""
        return self._inverse.space.size, self._inverse.space.size

    @property
    def dtype(self) -> DType:
        """The dtype of its results, for an operand of no more precision."""
        return self._inverse.space.dtype

    def __call__(self, r: DenseLike) -> Tensor:
        """Apply it to a vector, or to each column of a matrix. A gradient reaches only `r`."""
        # SciPy's lobpcg calls whatever is callable in place of its matmat, and needs an array.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse.linalg."):
            return cast(Tensor, self.matmat(r))
        return self._applied(self._inverse.operator, r)

    def __matmul__(self, r: DenseLike) -> Tensor:
        return self._applied(self._inverse.operator, r)

    def matvec(self, r: DenseLike) -> NDArray[Any]:
        """`M(r)` as a NumPy array, for SciPy's `aslinearoperator` and its solvers' `M`."""
        pool.expect_crowding()
        return (self @ r).asnumpy()

    def matmat(self, r: DenseLike) -> NDArray[Any]:
        """`matvec` for each column of a matrix."""
        return self.matvec(r)

    def rmatvec(self, r: DenseLike) -> NDArray[Any]:
        """The conjugate transpose of `M` times `r`, as a NumPy array."""
        pool.expect_crowding()
        return self._applied(self._adjoint, r).asnumpy()

    def rmatmat(self, r: DenseLike) -> NDArray[Any]:
        """`rmatvec` for each column of a matrix."""
        return self.rmatvec(r)

    def _applied(self, operator_for: Callable[[DType], Operator], r: DenseLike) -> Tensor:
        space = self._inverse.space
        with working_on(space.device), np.errstate(all="ignore"):
            dense = systems.right_hand_side(r, "r", space, may_be_matrix=True)
            dtype = systems.solution_dtype(self.dtype, dense.dtype)
            divide = operator_for(dtype)
            result = wrap(divide(in_dtype(dense._array, dtype)))
            return record(result, (dense, _transposed_application, divide))

    @functools.cached_property
    def _adjoint(self) -> Callable[[DType], Operator]:
        """A transpose costs as much as applying it, so each is kept for the next iteration."""
        inverse = self._inverse
        return functools.cache(lambda dtype: conjugated(inverse.operator(dtype).transposed()))

    def __repr__(self) -> str:
        return f"Preconditioner(shape={self.shape}, dtype={self.dtype}{self._inverse.details()})"

    def __getstate__(self) -> dict[str, object]:
        if not isinstance(self._inverse, Factors):
            raise TypeError("what amg or lu gives cannot be pickled: pickle the matrix instead")
        return {"_factors": self._inverse.triangles, "_shift": self._inverse.shift}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._inverse = Factors(state["_factors"], state.get("_shift", 0.0))


@gradient_rule
def _transposed_application(gradient: Array, divide: Solving) -> Array:
    return divide.transposed()(gradient)


def _preconditioner_of(inverse: Inverse) -> Preconditioner:
    made = object.__new__(Preconditioner)
    made._inverse = inverse
    return made


@scoped
def jacobi(A: SparseMatrix) -> Preconditioner:
    """The preconditioner that divides by the diagonal of `A`.

    Raises:
        ValueError: An element of the diagonal is 0, not finite or not stored. It names the row.
    """
    return _preconditioner_of(factors.diagonal_factor(square_matrix(A, "A")))


@scoped
def ic0(A: SparseMatrix) -> Preconditioner:
    """The incomplete Cholesky preconditioner with no fill, for `cg`.

    Even a definite matrix can give a pivot that is not positive. The diagonal is then multiplied by
    `1 + shift`, where `shift` doubles from 0.001 until all are positive, and then once more.
    The `repr` shows it.

    Args:
        A: A Hermitian positive definite matrix, of which only the lower triangle is read.

    Raises:
        ValueError: An element shows that `A` is not definite, or is not finite. It names the place.
    """
    return _preconditioner_of(factors.incomplete_cholesky(square_matrix(A, "A")))


@scoped
def ilu0(A: SparseMatrix) -> Preconditioner:
    """The incomplete LU preconditioner with no fill and no pivoting, for `bicgstab` and `gmres`.

    The factors hold the whole diagonal, even where `A` stores none of it.

    Raises:
        ValueError: A pivot is 0 or not finite. It names the row.
    """
    return _preconditioner_of(factors.incomplete_lu(square_matrix(A, "A")))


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
    return _preconditioner_of(direct.complete_lu(square_matrix(A, "A")))


@scoped
def amg(
    A: SparseMatrix, near_null_space: DenseLike | None = None, block_size: int = 1
) -> Preconditioner:
    """The preconditioner that makes one V-cycle of algebraic multigrid, by smoothed aggregation.

    It suits diffusion and elasticity, where it keeps the iterations few however fine the mesh.
    Its `repr` shows the unknowns on each level, and the entries of all levels over those of `A`.

    Args:
        A: A Hermitian matrix that is definite or semidefinite, of either sign. For `gmres` and
            `bicgstab` it may be mildly nonsymmetric.
        near_null_space: A vector, or one in each column, that `A` nearly maps to zero if its
            boundary is free: in elasticity, the rigid motions. By default, a constant for each of a
            node's unknowns.
        block_size: The unknowns at each node, which are neighbouring rows.

    Raises:
        ValueError: A row has entries but 0 on the diagonal, or an entry is not finite.

    Examples:
        >>> import msparse as ms
        >>> A = ms.sparse.diags([-1.0, 2, -1], [-1, 0, 1], shape=(999, 999), dtype=ms.float64)
        >>> ms.linalg.cg(A, [1] * 999, M=ms.linalg.amg(A)).iterations < 15
        True
    """
    matrix = square_matrix(A, "A")
    space, block = systems.space_of(matrix), as_integer(block_size, "block_size")
    if block < 1 or space.size % block:
        raise ValueError(f"block_size must be a divisor of A's {space.size} rows, not {block}")
    vectors = None if near_null_space is None else _checked_vectors(near_null_space, space)
    return _preconditioner_of(Hierarchy(matrix, vectors, block))


def _checked_vectors(given: DenseLike, space: systems.Space) -> Array:
    vectors = systems.right_hand_side(given, "near_null_space", space, may_be_matrix=True)._array
    if vectors.dtype.kind == "c" and space.dtype.kind != "c":
        raise TypeError("near_null_space is complex, but A is real")
    systems.require_finite(vectors, "near_null_space")
    if space.size and not vectors.any():
        raise ValueError("near_null_space must have a vector that is not zero")
    return vectors if vectors.ndim == 2 else vectors[:, None]
