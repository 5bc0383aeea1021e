"""Functions of each element of one tensor."""

from typing import Any

from msparse._core.handles import Tensor
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table, variants
from msparse._dense.pointwise.evaluation import apply
from msparse._dense.pointwise.promotion import as_real


@scoped
def abs(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The magnitude of each element."""
    return apply(table.ABS, input, out=out)


@scoped
def neg(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Each element with its sign changed."""
    return apply(table.NEG, input, out=out)


@scoped
def square(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Each element times itself."""
    return apply(table.SQUARE, input, out=out)


@scoped
def sqrt(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The square root of each element."""
    return apply(table.SQRT, input, out=out)


@scoped
def exp(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """e to the power of each element."""
    return apply(table.EXP, input, out=out)


@scoped
def log(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The natural logarithm of each element."""
    return apply(table.LOG, input, out=out)


@scoped
def log1p(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """`log(1 + input)`, accurate near zero."""
    return apply(table.LOG1P, input, out=out)


@scoped
def log2(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The logarithm to base 2 of each element."""
    return apply(table.LOG2, input, out=out)


@scoped
def log10(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The logarithm to base 10 of each element."""
    return apply(table.LOG10, input, out=out)


@scoped
def sin(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The sine of each element, taken in radians."""
    return apply(table.SIN, input, out=out)


@scoped
def cos(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The cosine of each element, taken in radians."""
    return apply(table.COS, input, out=out)


@scoped
def tan(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The tangent of each element, taken in radians."""
    return apply(table.TAN, input, out=out)


@scoped
def tanh(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The hyperbolic tangent of each element."""
    return apply(table.TANH, input, out=out)


@scoped
def sigmoid(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The logistic function, `1 / (1 + exp(-input))`."""
    return apply(table.SIGMOID, input, out=out)


@scoped
def logsigmoid(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """`log(sigmoid(input))`, which stays finite, as does its gradient, where `sigmoid` gives 0."""
    return apply(table.LOGSIGMOID, input, out=out)


@scoped
def softplus(
    input: Any, beta: float = 1.0, threshold: float = 20.0, *, out: "Tensor | None" = None
) -> "Tensor":
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` is above `threshold`."""
    options = as_real(beta, "beta"), as_real(threshold, "threshold")
    return apply(table.SOFTPLUS, input, *options, out=out)


@scoped
def relu(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Each element, or zero if it is negative."""
    return apply(table.RELU, input, out=out)


@scoped
def ceil(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Each element rounded up to a whole number."""
    return apply(table.CEIL, input, out=out)


@scoped
def floor(input: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """Each element rounded down to a whole number."""
    return apply(table.FLOOR, input, out=out)


@scoped
def round(input: Any, *, decimals: int = 0, out: "Tensor | None" = None) -> "Tensor":
    """Each element rounded to `decimals` places, with ties going to the even digit."""
    return apply(variants.rounding(decimals), input, out=out)
