"""Arithmetic between tensors, which broadcast together."""

from typing import Any

from msparse._core.handles import Tensor
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table, variants
from msparse._dense.pointwise.evaluation import apply
from msparse._dense.pointwise.promotion import as_factor


@scoped
def add(
    input: Any, other: Any, *last: Any, alpha: Any = 1, out: "Tensor | None" = None
) -> "Tensor":
    """`input + alpha * other`. PyTorch's older `add(input, alpha, other)` works too."""
    if last:
        if len(last) > 1 or alpha != 1:
            raise TypeError("add takes (input, other, alpha=...) or (input, alpha, other)")
        alpha, other = other.item() if hasattr(other, "item") else other, last[0]
    return apply(*variants.addition(input, other, alpha), out=out)


@scoped
def sub(input: Any, other: Any, *, alpha: Any = 1, out: "Tensor | None" = None) -> "Tensor":
    """`input - alpha * other`."""
    return apply(*variants.subtraction(input, other, alpha), out=out)


@scoped
def mul(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """`input * other`."""
    return apply(table.MUL, input, other, out=out)


@scoped
def div(
    input: Any, other: Any, *, rounding_mode: str | None = None, out: "Tensor | None" = None
) -> "Tensor":
    """`input / other`, rounded if `rounding_mode` is "trunc" or "floor"."""
    return apply(variants.division(rounding_mode), input, other, out=out)


@scoped
def floor_divide(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """`input / other`, rounded down."""
    return apply(table.FLOOR_DIVIDE, input, other, out=out)


@scoped
def fmod(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The remainder of a division, with the sign of `input`."""
    return apply(table.FMOD, input, other, out=out)


@scoped
def remainder(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The remainder of a division, with the sign of `other`, like Python's `%`."""
    return apply(table.REMAINDER, input, other, out=out)


@scoped
def pow(input: Any, exponent: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """`input ** exponent`."""
    return apply(table.POW, input, exponent, out=out)


@scoped
def addcmul(
    input: Any, tensor1: Any, tensor2: Any, *, value: Any = 1, out: "Tensor | None" = None
) -> "Tensor":
    """`input + value * tensor1 * tensor2`."""
    return apply(table.ADDCMUL, input, tensor1, tensor2, as_factor(value, "value"), out=out)


@scoped
def addcdiv(
    input: Any, tensor1: Any, tensor2: Any, *, value: Any = 1, out: "Tensor | None" = None
) -> "Tensor":
    """`input + value * tensor1 / tensor2`."""
    return apply(table.ADDCDIV, input, tensor1, tensor2, as_factor(value, "value"), out=out)
