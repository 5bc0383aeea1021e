"""What the solvers take for a matrix, in the forms that `_sparse/solving/` works on."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from msparse._base.imports import is_instance_if_loaded
from msparse._core.handles import CSRTensor, Sparse
from msparse._exchange.scipy_arrays import from_scipy
from msparse._sparse.solving import systems
from msparse._tensors.sparse import SparseTensor

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

SparseMatrix: TypeAlias = "SparseTensor | sparray | spmatrix"


def square_matrix(matrix: SparseMatrix, name: str) -> CSRTensor:
    """`matrix` as canonical CSR. It may share a tensor's values, but copies SciPy's."""
    if not is_sparse(matrix):
        raise TypeError(
            f"{name} must be a sparse tensor or a SciPy sparse matrix, not {type(matrix).__name__}"
        )
    return systems.square_matrix(matrix if isinstance(matrix, Sparse) else from_scipy(matrix), name)


def is_sparse(operand: object) -> bool:
    return isinstance(operand, Sparse) or any(
        is_instance_if_loaded(operand, "scipy.sparse", name) for name in ("sparray", "spmatrix")
    )
