"""The members of the sparse tensors that work element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self, cast

from msparse._core.autograd.graph import mode
from msparse._core.handles import Operand, Sparse, SparseTensor, Tensor, wrap_like
from msparse._core.scoping import scoped
from msparse._dense import pointwise as dense
from msparse._dense.pointwise import table
from msparse._dense.pointwise.promotion import is_operand
from msparse._dense.pointwise.table import Operation
from msparse._sparse import arithmetic, formats, in_place, operators
from msparse._sparse.pointwise import mapped


def _operator(function: Callable[[Sparse, Any], Any], doc: str) -> Callable[[Any, Any], Any]:
    @scoped
    def operator(self: Sparse, other: object) -> Any:
        is_known = isinstance(other, Sparse) or is_operand(other)
        return function(self, other) if is_known else NotImplemented

    operator.__doc__ = doc
    return operator


def _augmented(name: str, symbol: str, scaling: Operation | None = None) -> Callable[..., Any]:
    @scoped
    def operator(self: Any, other: object) -> Any:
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

    operator.__doc__ = (
        "Under `no_grad`, update the values of a leaf that requires grad.\n\n"
        "Anywhere else, make a new tensor: other names for the old one see no change."
    )
    return operator


def _comparison(function: Callable[..., Tensor]) -> Callable[[Any, object], Any]:
    doc = "Bools, stored where the comparison holds. It must be false for absent entries."
    return _operator(functools.partial(operators.compared, function), doc)


class ArithmeticMembers(Sparse):
    __slots__ = ()

    __add__ = __radd__ = _operator(
        operators.add,
        """`self + other`, element by element.

        Args:
            other: A sparse or dense tensor of this shape. The only scalar allowed is 0.

        Returns:
            For a sparse operand, the union of the patterns in the format of the left one; a
            RowTensor becomes COO if the other has more sparse axes. For a dense operand, a Tensor.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> (A + A.T).to_dense().tolist()
            [[2.0, 2.0], [2.0, 6.0]]
            >>> (A + ms.ones(2, 2)).tolist()
            [[2.0, 1.0], [3.0, 4.0]]
        """,
    )
    __sub__ = _operator(
        operators.subtract,
        """`self - other`, with the operands and the results of `+`.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> (A - A.T).to_dense().tolist()
            [[0.0, -2.0], [2.0, 0.0]]
        """,
    )
    __rsub__ = _operator(operators.subtract_from, "`other - self`, by the rules of `+`.")
    __mul__ = __rmul__ = _operator(
        operators.multiply,
        """`self * other`, element by element. The matrix product is `@`.

        Args:
            other: A scalar or a dense tensor that broadcasts to this shape, which change only the
                stored values; or a sparse tensor of this shape.

        Returns:
            A sparse tensor. Two sparse operands give the union of their patterns, in the format
            that `+` gives.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> (2 * A).to_dense().tolist()
            [[2.0, 0.0], [4.0, 6.0]]
            >>> (A * [1.0, 10.0]).to_dense().tolist()
            [[1.0, 0.0], [2.0, 30.0]]
        """,
    )
    __truediv__ = _operator(
        operators.divide,
        """`self / other`, element by element, with the operands of `*`.

        Returns:
            A sparse tensor. Two sparse operands store every cell, as in Paddle, in the format that
            `+` gives. A cell that both lack is NaN.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> (A / 2).to_dense().tolist()
            [[0.5, 0.0], [1.0, 1.5]]
            >>> (A / A).to_dense().tolist()
            [[1.0, nan], [1.0, 1.0]]
        """,
    )
    __rtruediv__ = _operator(operators.divide_into, "A dense `other` of this shape, over `self`.")

    __iadd__ = _augmented("__add__", "+=")
    __isub__ = _augmented("__sub__", "-=")
    __imul__ = _augmented("__mul__", "*=", table.MUL)
    __itruediv__ = _augmented("__truediv__", "/=", table.DIV)
    __imatmul__ = _augmented("__matmul__", "@=")

    @scoped
    def __neg__(self) -> Self:
        """`-self`: a coalesced copy with each value negated.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> (-A).values.tolist()
            [-1.0, -2.0, -3.0]
        """
        return mapped(table.NEG, self)

    @scoped
    def abs(self) -> Self:
        """The absolute value of each entry, after duplicates are added up."""
        return mapped(table.ABS, self)

    __abs__ = abs

    __eq__ = _comparison(dense.eq)
    __ne__ = _comparison(dense.ne)
    __lt__ = _comparison(dense.lt)
    __le__ = _comparison(dense.le)
    __gt__ = _comparison(dense.gt)
    __ge__ = _comparison(dense.ge)
    __hash__ = object.__hash__

    @scoped
    def __pow__(self, exponent: Operand) -> Self:
        """Each element to a positive power."""
        return operators.power(self, exponent)

    @scoped
    def maximum(self, other: Sparse | Operand) -> Any:
        """The larger of each pair of elements. A scalar must be at most 0."""
        return operators.combined(dense.maximum, self, other)

    @scoped
    def minimum(self, other: Sparse | Operand) -> Any:
        """The smaller of each pair of elements. A scalar must be at least 0."""
        return operators.combined(dense.minimum, self, other)

    @scoped
    def clamp(self, min: Operand | None = None, max: Operand | None = None) -> Self:
        """Each element clamped between two scalars. 0 must lie between them."""
        return operators.clamped(self, min, max)

    @scoped
    def multiply(self, other: Sparse | Operand) -> SparseTensor:
        """The elementwise product, stored only where both have an entry.

        A sparse row or column broadcasts. With a scalar or a dense tensor, this is `*`.
        """
        if isinstance(other, Sparse):
            return cast(SparseTensor, arithmetic.intersected(self, other))
        return cast(SparseTensor, operators.multiply(self, other))

    @scoped
    def clone(self) -> Self:
        """The same entries in the same order, with values of their own. Gradients flow through."""
        return wrap_like(self, self._values.clone())

    copy = clone

    @scoped
    def conj(self) -> Self:
        """A coalesced copy with each imaginary part negated."""
        return self._with_each(dense.conj)

    @property
    @scoped
    def real(self) -> Self:
        """A coalesced copy of the real parts."""
        return self._with_each(dense.real_part)

    @property
    @scoped
    def imag(self) -> Self:
        """A coalesced copy of the imaginary parts, which are stored zeros in a real tensor."""
        return self._with_each(dense.imaginary_part)

    @property
    @scoped
    def H(self) -> Self:
        """The conjugate of `T`."""
        return cast(Self, formats.transposed(self).conj())

    def _with_each(self, function: Callable[..., Tensor]) -> Self:
        merged = formats.coalesced(self)
        return wrap_like(merged, function(merged._values))
