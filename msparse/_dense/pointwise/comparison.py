"""Comparing tensors."""

from typing import Any

from msparse._core.construction import device_of_parts
from msparse._core.handles import Dense, Tensor
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table
from msparse._dense.pointwise.evaluation import apply
from msparse._dense.pointwise.promotion import as_factor, plain_number, promoted


@scoped
def eq(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Where `input == other`."""
    return apply(table.EQ, input, other, out=out)


@scoped
def ne(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Where `input != other`."""
    return apply(table.NE, input, other, out=out)


@scoped
def ge(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Where `input >= other`."""
    return apply(table.GE, input, other, out=out)


@scoped
def gt(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Where `input > other`."""
    return apply(table.GT, input, other, out=out)


@scoped
def le(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Where `input <= other`."""
    return apply(table.LE, input, other, out=out)


@scoped
def lt(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Where `input < other`."""
    return apply(table.LT, input, other, out=out)


@scoped
def isnan(input: Any) -> "Tensor":
    """Where `input` is NaN, or has a part that is."""
    return apply(table.ISNAN, input)


@scoped
def equal(input: Any, other: Any) -> bool:
    """Whether both have the same shape and the same elements."""
    operands = plain_number(input), plain_number(other)
    terms, _ = promoted(table.EQ, operands, device_of_parts(*operands))
    first, second = (term._array.shape if isinstance(term, Dense) else () for term in terms)
    return first == second and bool(apply(table.EQ, *terms)._array.all())


@scoped
def allclose(
    input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` everywhere."""
    rtol, atol = as_factor(rtol, "rtol"), as_factor(atol, "atol")
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"rtol and atol must be at least 0, not {rtol} and {atol}")
    return bool(apply(table.is_close(rtol, atol, bool(equal_nan)), input, other)._array.all())
