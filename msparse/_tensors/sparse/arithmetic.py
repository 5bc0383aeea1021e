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


def _operator(function: Callable[[Sparse, Any], Any], doc: str) -> Callable[[Any, Any], Any]:
    @scoped
    def operator(self: Sparse, other: Any) -> Any:
        is_known = isinstance(other, Sparse) or is_operand(other)
        return function(self, other) if is_known else NotImplemented

    operator.__doc__ = doc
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

    operator.__doc__ = (
        "Under `no_grad`, update the values of a leaf that requires grad.\n\n"
        "Anywhere else, make a new tensor: other names for the old one see no change."
    )
    return operator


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
    __rsub__ = _operator(
        operators.subtract_from,
        """`other - self`, with the operands and the results of `+`.""",
    )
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
        """`self / other`, element by element.

        Args:
            other: As for `*`.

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
    __rtruediv__ = _operator(
        operators.divide_into,
        """`other / self` for a dense `other` of this shape. The result is dense.""",
    )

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
