"""Paddle's elementwise arithmetic. `name` is ignored throughout."""

from typing import Any, TypeVar, overload

from msparse._core.operands import as_dense
from msparse._core.scoping import scoped
from msparse._sparse import operators
from msparse._tensors.arguments import shape_of
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import DenseLike, SparseTensor

_Sparse = TypeVar("_Sparse", bound=SparseTensor)


@overload
def add(x: _Sparse, y: SparseTensor, name: str | None = None) -> _Sparse: ...
@overload
def add(x: SparseTensor, y: DenseLike, name: str | None = None) -> Tensor: ...
@scoped
def add(x: SparseTensor, y: SparseTensor | DenseLike, name: str | None = None) -> Any:
    """`x + y`, stored wherever either has an entry. A dense `y` gives a dense result."""
    return operators.add(_sparse(x, "x"), y)


@overload
def subtract(x: _Sparse, y: SparseTensor, name: str | None = None) -> _Sparse: ...
@overload
def subtract(x: SparseTensor, y: DenseLike, name: str | None = None) -> Tensor: ...
@scoped
def subtract(x: SparseTensor, y: SparseTensor | DenseLike, name: str | None = None) -> Any:
    """`x - y`, stored wherever either has an entry. A dense `y` gives a dense result."""
    return operators.subtract(_sparse(x, "x"), y)


@scoped
def multiply(x: _Sparse, y: SparseTensor | DenseLike | complex, name: str | None = None) -> _Sparse:
    """`x * y`, stored wherever a sparse operand has an entry."""
    return operators.multiply(_sparse(x, "x"), y)


@scoped
def divide(x: _Sparse, y: SparseTensor | DenseLike | complex, name: str | None = None) -> _Sparse:
    """`x / y`. With a sparse `y` the result stores every cell, and 0 / 0 is NaN."""
    return operators.divide(_sparse(x, "x"), y)


@scoped
def mask_as(x: DenseLike, mask: _Sparse, name: str | None = None) -> _Sparse:
    """The elements of the dense `x` at the entries of `mask`, whose values do not matter."""
    return operators.masked(as_dense(x, "x", _sparse(mask, "mask").device, mask.dtype), mask)


def is_same_shape(x: SparseTensor | DenseLike, y: SparseTensor | DenseLike) -> bool:
    """Whether two tensors, sparse or dense, have one shape."""
    return shape_of(x) == shape_of(y)


def _sparse(operand: Any, name: str) -> SparseTensor:
    if not isinstance(operand, SparseTensor):
        raise TypeError(f"{name} must be a sparse tensor, not {type(operand).__name__}")
    return operand
