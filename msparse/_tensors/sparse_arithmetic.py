"""The members of the sparse tensors for arithmetic operators."""

from collections.abc import Callable
from typing import Any, Self

from msparse._core.handles import Sparse
from msparse._core.scoping import scoped
from msparse._dense.pointwise.promotion import is_operand
from msparse._toolbox import operators


def _operator(function: Callable[[Sparse, Any], Any]) -> Callable[[Any, Any], Any]:
    @scoped
    def operator(self: Sparse, other: Any) -> Any:
        is_known = isinstance(other, Sparse) or is_operand(other)
        return function(self, other) if is_known else NotImplemented

    return operator


class ArithmeticMembers(Sparse):
    """Two sparse operands have one shape, and give the format of the left one.

    `*` and `/` by a scalar, or by a dense tensor that broadcasts, change only the stored values.
    `+` and `-` with a dense tensor of the same shape are dense, and so is dense / sparse.
    """

    __slots__ = ()

    __add__ = __radd__ = _operator(operators.add)
    __sub__ = _operator(operators.subtract)
    __rsub__ = _operator(operators.subtract_from)
    __mul__ = __rmul__ = _operator(operators.multiply)
    __truediv__ = _operator(operators.divide)
    __rtruediv__ = _operator(operators.divide_into)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Sparse) or is_operand(other):  # identity would pass for a mask
            raise TypeError("sparse tensors cannot be compared: compare values, or to_dense()")
        return NotImplemented

    __hash__ = object.__hash__

    @scoped
    def __neg__(self) -> Self:
        return operators.negative(self)
