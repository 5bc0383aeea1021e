"""What the solvers take for a matrix, in the forms that `_sparse/solving/` works on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Shape
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.imports import is_instance_if_loaded
from msparse._core.backends import kernels_of
from msparse._core.handles import CSRTensor, DenseLike, Sparse, wrap_matrix
from msparse._core.operands import as_dense, as_kept
from msparse._core.scoping import first_device
from msparse._exchange.scipy_arrays import from_scipy
from msparse._sparse import formats
from msparse._sparse.solving import systems
from msparse._sparse.solving.foreign import Foreign
from msparse._sparse.solving.systems import Space
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix
    from scipy.sparse.linalg import LinearOperator

SparseMatrix: TypeAlias = "SparseTensor | sparray | spmatrix"
Linear: TypeAlias = "SparseMatrix | DenseLike | LinearOperator | Callable[[Tensor], DenseLike]"


def linear_system(A: Linear, data: DenseLike) -> tuple[CSRTensor | Foreign, Tensor, Space]:
    """`A` and `b` once they are checked, and the space of the solution."""
    operand, space = _left_side(A, data)
    b = systems.right_hand_side(data, "b", space, may_be_matrix=True)
    systems.require_precision(space, b, data)
    return operand, b, space._replace(dtype=systems.solution_dtype(space.dtype, b.dtype))


def _left_side(A: Linear, b: DenseLike) -> tuple[CSRTensor | Foreign, Space]:
    """`A`, and the vectors on which it acts. A function or a list takes those from `b`."""
    if is_sparse(A):
        return (matrix := square_matrix(A, "A")), systems.space_of(matrix)
    device = first_device([A, b]) or CPU
    dense = as_dense(b, "b", device, dtypes.float64)
    space = Space(len(dense) if dense.ndim else 1, systems.solution_dtype(dense.dtype), device)
    operand = matrix_or_function(A, "A", space)
    if not isinstance(operand, Foreign):
        return operand, systems.space_of(operand)
    return operand, Space(operand.size, operand.dtype or space.dtype, device)


def square_matrix(matrix: SparseMatrix, name: str) -> CSRTensor:
    """`matrix` as canonical CSR. It may share a tensor's values, but copies SciPy's."""
    if not is_sparse(matrix):
        raise TypeError(
            f"{name} must be a sparse tensor or a SciPy sparse matrix, not {type(matrix).__name__}"
        )
    sparse = matrix if isinstance(matrix, Sparse) else from_scipy(matrix)
    systems.require_square(sparse._pattern.shape, name)
    if sparse._pattern.plain_matrix:
        return cast(CSRTensor, sparse)
    return formats.as_csr(formats.one_matrix(sparse, "solving"))


def is_sparse(operand: object) -> bool:
    return isinstance(operand, Sparse) or any(
        is_instance_if_loaded(operand, "scipy.sparse", name) for name in ("sparray", "spmatrix")
    )


def matrix_or_function(operand: Any, name: str, space: Space) -> CSRTensor | Foreign:
    """`operand` as CSR if it has elements. `space` supplies what a list or a function lacks."""
    if is_sparse(operand):
        return square_matrix(operand, name)
    is_operator = hasattr(operand, "matvec") and not isinstance(operand, Tensor)
    if isinstance(operand, list | tuple) or (hasattr(operand, "__array__") and not is_operator):
        return _fully_stored(as_kept(operand, name, space.device, space.dtype), name)
    owner = getattr(operand, "__self__", operand)
    is_superlu = is_instance_if_loaded(owner, "scipy.sparse.linalg", "SuperLU")
    if is_superlu or (is_operator and hasattr(operand, "shape")):
        if space.device is not CPU:
            raise ValueError(f"{name} is SciPy's kind of operator, which cannot run on a GPU")
        return _from_superlu(owner, name) if is_superlu else _from_linear_operator(operand, name)
    if callable(operand):
        size = _size(getattr(operand, "shape", (space.size, space.size)), name)
        return Foreign(name, size, operand, getattr(operand, "rmatvec", None), takes_tensors=True)
    raise TypeError(
        f"{name} must be a matrix, a LinearOperator or a function, not {type(operand).__name__}"
    )


def _fully_stored(dense: Tensor, name: str) -> CSRTensor:
    """Zeros are stored too, so that every element gets its gradient."""
    size, xp = _size(dense.shape, name), kernels_of(dense._array).xp
    csr = CSRIndex(xp.arange(size + 1) * size, xp.tile(xp.arange(size, dtype="int32"), size), size)
    return wrap_matrix(csr, dense.flatten())


def _from_linear_operator(operator: Any, name: str) -> Foreign:
    declared = getattr(operator, "dtype", None)
    dtype = None if declared is None else dtypes.as_dtype(declared)
    adjoint = getattr(operator, "rmatvec", None)
    return Foreign(name, _size(operator.shape, name), operator.matvec, adjoint, dtype)


def _from_superlu(factors: Any, name: str) -> Foreign:
    """What `splu` and `spilu` return. It has no `dtype`, but its solutions do."""
    size = _size(factors.shape, name)
    dtype = factors.solve(np.zeros(size, "float32")).dtype
    return Foreign(name, size, factors.solve, functools.partial(factors.solve, trans="H"), dtype)


def _size(shape: Shape, name: str) -> int:
    systems.require_square(shape, name)
    return int(shape[0])
