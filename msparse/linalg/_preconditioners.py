"""The class of all preconditioners, and those that are products of triangular factors."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from msparse._base.arrays import Array, DType, Shape
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, working_on
from msparse._core.handles import DenseLike, wrap
from msparse._core.scoping import scoped
from msparse._sparse.solving import factors, systems
from msparse._sparse.solving.factors import Factors
from msparse._sparse.solving.krylov import Operator
from msparse._sparse.solving.operators import Inverse, Solving, conjugated
from msparse._tensors.dense import Tensor
from msparse.kernels_cpu.compiler.threads import pool
from msparse.linalg._operands import SparseMatrix, square_matrix

__all__ = ["Preconditioner", "ic0", "ilu0", "jacobi"]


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

    Even a definite matrix can give a pivot that is not positive. The diagonal is then multiplied by
    `1 + shift`, where `shift` doubles from 0.001 until all are positive, and then once more.
    The `repr` shows it.

    Args:
        A: A Hermitian positive definite matrix, of which only the lower triangle is read.

    Raises:
        ValueError: An element shows that `A` is not definite, or is not finite. It names the place.
    """
    return preconditioner_of(factors.incomplete_cholesky(square_matrix(A, "A")))


@scoped
def ilu0(A: SparseMatrix) -> Preconditioner:
    """The incomplete LU preconditioner with no fill and no pivoting, for `bicgstab` and `gmres`.

    The factors hold the whole diagonal, even where `A` stores none of it.

    Raises:
        ValueError: A pivot is 0 or not finite. It names the row.
    """
    return preconditioner_of(factors.incomplete_lu(square_matrix(A, "A")))
