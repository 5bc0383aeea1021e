"""The class of all preconditioners, and those that are products of triangular factors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msparse._base.arrays import Array, DType, Shape
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, working_on
from msparse._core.handles import DenseLike, wrap
from msparse._core.scoping import scoped
from msparse._sparse.solving import factors, systems
from msparse._sparse.solving.factors import Factors
from msparse._sparse.solving.operators import Inverse, Solving
from msparse._tensors.dense import Tensor
from msparse.linalg._operands import SparseMatrix, square_matrix

__all__ = ["Preconditioner", "ic0", "ilu0", "jacobi"]


class Preconditioner:
    """An approximate inverse, from `jacobi`, `ic0` or `ilu0`. `M(r)` or `M @ r` applies it.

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
        space = self._inverse.space
        with working_on(space.device), np.errstate(all="ignore"):
            dense = systems.right_hand_side(r, "r", space, may_be_matrix=True)
            dtype = systems.solution_dtype(self.dtype, dense.dtype)
            divide = self._inverse.operator(dtype)
            result = wrap(divide(in_dtype(dense._array, dtype)))
            return record(result, (dense, _transposed_application, divide))

    def __matmul__(self, r: DenseLike) -> Tensor:
        return self(r)

    def matvec(self, r: DenseLike) -> NDArray[Any]:
        """`M(r)` as a NumPy array, for SciPy's `aslinearoperator` and its solvers' `M`."""
        return self(r).detach().asnumpy()

    def __repr__(self) -> str:
        return f"Preconditioner(shape={self.shape}, dtype={self.dtype}{self._inverse.details()})"

    def __getstate__(self) -> dict[str, object]:
        if not isinstance(self._inverse, Factors):
            raise TypeError("what amg or lu gives cannot be pickled: pickle the matrix instead")
        return {"_factors": self._inverse.triangles}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._inverse = Factors(state["_factors"])


@gradient_rule
def _transposed_application(gradient: Array, divide: Solving) -> Array:
    return divide.transposed()(gradient)


def preconditioner_of(inverse: Inverse) -> Preconditioner:
    made = object.__new__(Preconditioner)
    made._inverse = inverse
    return made


@scoped
def jacobi(A: SparseMatrix) -> Preconditioner:
    """The preconditioner that divides by the diagonal of `A`.

    Raises:
        ValueError: An element of the diagonal is 0, not finite or not stored. It names the row.
    """
    return preconditioner_of(factors.diagonal_factor(square_matrix(A, "A")))


@scoped
def ic0(A: SparseMatrix) -> Preconditioner:
    """The incomplete Cholesky preconditioner with no fill, for `cg`.

    Args:
        A: A Hermitian positive definite matrix, of which only the lower triangle is read.

    Raises:
        ValueError: A pivot is not positive, not finite or not stored. It names the row. That can
            happen to a definite matrix too: factorise one with a larger diagonal in its place.
    """
    return preconditioner_of(factors.incomplete_factors(square_matrix(A, "A"), is_hermitian=True))


@scoped
def ilu0(A: SparseMatrix) -> Preconditioner:
    """The incomplete LU preconditioner with no fill and no pivoting, for `bicgstab` and `gmres`.

    Raises:
        ValueError: A pivot is 0, not finite or not stored. It names the row.
    """
    return preconditioner_of(factors.incomplete_factors(square_matrix(A, "A"), is_hermitian=False))
