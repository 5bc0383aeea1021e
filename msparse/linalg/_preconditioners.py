"""The preconditioners, which are products of triangular factors."""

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
from msparse._sparse.solving.operators import Substitution
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.csr import CSRTensor

__all__ = ["Preconditioner", "ic0", "ilu0", "jacobi"]


class Preconditioner:
    """An approximate inverse, from `jacobi`, `ic0` or `ilu0`. `M(r)` or `M @ r` applies it.

    It keeps a copy of what it needs, so it is unchanged by later writes to the matrix.
    """

    _factors: tuple[CSRTensor, ...]

    def __init__(self) -> None:
        raise TypeError("a Preconditioner is made by jacobi, ic0 or ilu0")

    @property
    def shape(self) -> Shape:
        """The shape of the matrix."""
        return self._factors[0].shape

    @property
    def dtype(self) -> DType:
        """The dtype of the factors."""
        return self._factors[0].dtype

    def __call__(self, r: DenseLike) -> Tensor:
        """Apply it to a vector, or to each column of a matrix. A gradient reaches only `r`."""
        with working_on(self._factors[0].device), np.errstate(all="ignore"):
            dense = systems.right_hand_side(r, "r", self._factors[0], may_be_matrix=True)
            dtype = systems.solution_dtype(self.dtype, dense.dtype)
            divide = Substitution.of(self._factors, dtype)
            result = wrap(divide(in_dtype(dense._array, dtype)))
            return record(result, (dense, _transposed_application, divide))

    def __matmul__(self, r: DenseLike) -> Tensor:
        return self(r)

    def matvec(self, r: DenseLike) -> NDArray[Any]:
        """`M(r)` as a NumPy array, for SciPy's `aslinearoperator` and its solvers' `M`."""
        return self(r).detach().asnumpy()

    def __repr__(self) -> str:
        return f"Preconditioner(shape={self.shape}, dtype={self.dtype})"


@gradient_rule
def _transposed_application(gradient: Array, divide: Substitution) -> Array:
    return divide.transposed()(gradient)


def _preconditioner(triangles: tuple[CSRTensor, ...]) -> Preconditioner:
    made = object.__new__(Preconditioner)
    made._factors = triangles
    return made


@scoped
def jacobi(A: SparseTensor) -> Preconditioner:
    """The preconditioner that divides by the diagonal of `A`.

    Raises:
        ValueError: An element of the diagonal is 0, not finite or not stored. It names the row.
    """
    return _preconditioner(factors.diagonal_factor(A))


@scoped
def ic0(A: SparseTensor) -> Preconditioner:
    """The incomplete Cholesky preconditioner with no fill, for `cg`.

    Args:
        A: A Hermitian positive definite matrix, of which only the lower triangle is read.

    Raises:
        ValueError: A pivot is not positive, not finite or not stored. It names the row. That can
            happen to a definite matrix too: factorise one with a larger diagonal in its place.
    """
    return _preconditioner(factors.incomplete_factors(A, is_hermitian=True))


@scoped
def ilu0(A: SparseTensor) -> Preconditioner:
    """The incomplete LU preconditioner with no fill and no pivoting, for `bicgstab` and `gmres`.

    Raises:
        ValueError: A pivot is 0, not finite or not stored. It names the row.
    """
    return _preconditioner(factors.incomplete_factors(A, is_hermitian=False))
