"""Paddle's elementwise arithmetic. `name` is ignored throughout."""

from typing import Any, TypeVar, overload

from msparse._core.handles import Sparse
from msparse._core.operands import as_dense, require_format
from msparse._core.scoping import scoped
from msparse._sparse import operators
from msparse._tensors.arguments import shape_of
from msparse._tensors.dense import DenseLike, Tensor
from msparse._tensors.sparse import SparseTensor

_Sparse = TypeVar("_Sparse", bound=SparseTensor)


@overload
def add(x: _Sparse, y: SparseTensor, name: str | None = None) -> _Sparse: ...
@overload
def add(x: SparseTensor, y: DenseLike, name: str | None = None) -> Tensor: ...
@scoped
def add(x: SparseTensor, y: SparseTensor | DenseLike, name: str | None = None) -> Any:
    """`x + y`, stored wherever either has an entry. A dense `y` gives a dense result."""
    require_format(Sparse, x=x)
    return operators.add(x, y)


@overload
def subtract(x: _Sparse, y: SparseTensor, name: str | None = None) -> _Sparse: ...
@overload
def subtract(x: SparseTensor, y: DenseLike, name: str | None = None) -> Tensor: ...
@scoped
def subtract(x: SparseTensor, y: SparseTensor | DenseLike, name: str | None = None) -> Any:
    """`x - y`, stored wherever either has an entry. A dense `y` gives a dense result."""
    require_format(Sparse, x=x)
    return operators.subtract(x, y)


@scoped
def multiply(x: _Sparse, y: SparseTensor | DenseLike | complex, name: str | None = None) -> _Sparse:
    """`x * y`, stored wherever a sparse operand has an entry."""
    require_format(Sparse, x=x)
    return operators.multiply(x, y)


@scoped
def divide(x: _Sparse, y: SparseTensor | DenseLike | complex, name: str | None = None) -> _Sparse:
    """`x / y`. With a sparse `y` the result stores every cell, and 0 / 0 is NaN."""
    require_format(Sparse, x=x)
    return operators.divide(x, y)


@scoped
def mask_as(x: DenseLike, mask: _Sparse, name: str | None = None) -> _Sparse:
    """The elements of the dense `x` at the entries of `mask`, whose values do not matter."""
    require_format(Sparse, mask=mask)
    return operators.masked(as_dense(x, "x", mask.device, mask.dtype), mask)


def is_same_shape(x: SparseTensor | DenseLike, y: SparseTensor | DenseLike) -> bool:
    """Whether two tensors, sparse or dense, have one shape."""
    return shape_of(x) == shape_of(y)
