"""The members of the sparse tensors for comparisons, bounds, copies and complex numbers."""

from collections.abc import Callable
from typing import Any, Self, cast

from msparse._core.handles import Sparse, wrap_like
from msparse._core.scoping import scoped
from msparse._dense import pointwise as dense
from msparse._dense.pointwise import complex_parts
from msparse._dense.pointwise.promotion import is_operand
from msparse._sparse import comparison, formats, intersection, operators


def _comparison(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    @scoped
    def operator(self: Sparse, other: Any) -> Any:
        is_known = isinstance(other, Sparse) or is_operand(other)
        return comparison.compared(function, self, other) if is_known else NotImplemented

    operator.__doc__ = "Bools, stored where the comparison holds. It must fail for an absent entry."
    return operator


class ElementwiseMembers(Sparse):
    __slots__ = ()

    __eq__ = _comparison(dense.eq)
    __ne__ = _comparison(dense.ne)
    __lt__ = _comparison(dense.lt)
    __le__ = _comparison(dense.le)
    __gt__ = _comparison(dense.gt)
    __ge__ = _comparison(dense.ge)
    __hash__ = object.__hash__

    @scoped
    def __pow__(self, exponent: Any) -> Self:
        """Each element to a positive power."""
        return comparison.power(self, exponent)

    @scoped
    def maximum(self, other: Any) -> Any:
        """The larger of each pair of elements. A scalar must be at most 0."""
        return comparison.combined(dense.maximum, self, other)

    @scoped
    def minimum(self, other: Any) -> Any:
        """The smaller of each pair of elements. A scalar must be at least 0."""
        return comparison.combined(dense.minimum, self, other)

    @scoped
    def clamp(self, min: Any = None, max: Any = None) -> Self:
        """Each element brought between two scalars, which must leave 0 as it is."""
        return comparison.clamped(self, min, max)

    @scoped
    def multiply(self, other: Any) -> Any:
        """The elementwise product, stored only where both have an entry.

        A sparse row or column broadcasts. With a scalar or a dense tensor, this is `*`.
        """
        if isinstance(other, Sparse):
            return intersection.multiply(self, other)
        return operators.multiply(self, other)

    @scoped
    def clone(self) -> Self:
        """The same entries in the same order, with values of their own. Gradients flow through."""
        return wrap_like(self, self._values.clone())

    copy = clone

    @scoped
    def conj(self) -> Self:
        """A coalesced copy with each imaginary part negated."""
        return self._with_each(complex_parts.conj)

    @property
    @scoped
    def real(self) -> Self:
        """A coalesced copy of the real parts."""
        return self._with_each(complex_parts.real_part)

    @property
    @scoped
    def imag(self) -> Self:
        """A coalesced copy of the imaginary parts, which are stored zeros in a real tensor."""
        return self._with_each(complex_parts.imaginary_part)

    @property
    @scoped
    def H(self) -> Self:
        """The conjugate of `T`."""
        return cast(Self, formats.transposed(self).conj())

    def _with_each(self, function: Callable[..., Any]) -> Self:
        merged = formats.coalesced(self)
        return wrap_like(merged, function(merged._values))
