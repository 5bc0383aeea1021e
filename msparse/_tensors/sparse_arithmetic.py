"""The members of the sparse tensors for arithmetic operators."""

import numbers
from typing import Self

from msparse._core.handles import Sparse
from msparse._core.scoping import scoped
from msparse._primitives import pointwise


class ArithmeticMembers(Sparse):
    __slots__ = ()

    @scoped
    def __mul__(self, factor: complex) -> Self:
        """Each stored value times a number."""
        is_number = isinstance(factor, numbers.Number)
        return pointwise.scaled(self, factor) if is_number else NotImplemented

    __rmul__ = __mul__

    def __neg__(self) -> Self:
        return self * -1
