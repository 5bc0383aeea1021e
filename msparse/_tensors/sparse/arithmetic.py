"""The members of the sparse tensors for arithmetic operators."""

from collections.abc import Callable
from typing import Any, Self

from msparse._core.autograd.graph import mode
from msparse._core.handles import Sparse
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table
from msparse._dense.pointwise.operation import Operation
from msparse._dense.pointwise.promotion import is_operand
from msparse._sparse import in_place, operators
from msparse._sparse.pointwise import mapped


def _operator(function: Callable[[Sparse, Any], Any]) -> Callable[[Any, Any], Any]:
    @scoped
    def operator(self: Sparse, other: Any) -> Any:
        is_known = isinstance(other, Sparse) or is_operand(other)
        return function(self, other) if is_known else NotImplemented

    return operator


def _augmented(name: str, symbol: str, scaling: Operation | None = None) -> Callable[..., Any]:
    @scoped
    def operator(self: Any, other: Any) -> Any:
        if mode.is_enabled or not (self.requires_grad and self.is_leaf):
            return NotImplemented  # so Python binds the name to a new tensor
        if not self._pattern.kernels.is_writable(self._values._array):
            raise ValueError(f"{symbol} cannot change read-only values, as optimize() leaves them")
        if scaling and is_operand(other):
            in_place.scale(self, scaling, other)
        elif (result := getattr(self, name)(other)) is NotImplemented:
            return NotImplemented
        else:
            in_place.assign(self, result, symbol)
        return self

    return operator


class ArithmeticMembers(Sparse):
    """Two sparse operands have one shape, and give the format of the left one.

    `*` and `/` by a scalar, or by a dense tensor that broadcasts, change only the stored values.
    `+` and `-` with a dense tensor of the same shape are dense, and so is dense / sparse.

    Under `no_grad`, `-=` and its kin update the values of a leaf that requires grad. Anywhere else
    they make a new tensor, and other names for the old one see no change.
    """

    __slots__ = ()

    __add__ = __radd__ = _operator(operators.add)
    __sub__ = _operator(operators.subtract)
    __rsub__ = _operator(operators.subtract_from)
    __mul__ = __rmul__ = _operator(operators.multiply)
    __truediv__ = _operator(operators.divide)
    __rtruediv__ = _operator(operators.divide_into)

    __iadd__ = _augmented("__add__", "+=")
    __isub__ = _augmented("__sub__", "-=")
    __imul__ = _augmented("__mul__", "*=", table.MUL)
    __itruediv__ = _augmented("__truediv__", "/=", table.DIV)
    __imatmul__ = _augmented("__matmul__", "@=")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Sparse) or is_operand(other):  # identity would pass for a mask
            raise TypeError("sparse tensors cannot be compared: compare values, or to_dense()")
        return NotImplemented

    __hash__ = object.__hash__

    @scoped
    def __neg__(self) -> Self:
        return mapped(table.NEG, self)
