"""Functions that treat each element on its own. Their operands broadcast together."""

from __future__ import annotations

from typing import Any, overload

from msparse._base.arrays import Array
from msparse._base.shapes import as_integer
from msparse._core.autograd.graph import gradient_rule, record, unchanged
from msparse._core.backends import kernels_of
from msparse._core.construction import as_input, device_of_parts
from msparse._core.handles import Dense, Operand, Tensor, wrap
from msparse._core.operands import as_dense
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table
from msparse._dense.pointwise.evaluation import apply
from msparse._dense.pointwise.promotion import as_factor, as_real, plain_number, promoted
from msparse._dense.pointwise.table import Operation

__all__ = [
    "add", "addcdiv", "addcmul", "allclose", "clamp", "div", "eq", "equal", "floor_divide", "fmod",
    "ge", "gt", "isnan", "le", "lt", "maximum", "minimum", "mul", "ne", "pow", "remainder", "round",
    "softplus", "sub", "where",
]  # fmt: skip

Call = tuple[Operation, *tuple[Any, ...]]  # the arguments of `apply` or `update`


def softplus(
    input: Operand, beta: float = 1.0, threshold: float = 20.0, *, out: Tensor | None = None
) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` is above `threshold`."""
    options = as_real(beta, "beta"), as_real(threshold, "threshold")
    return apply(table.SOFTPLUS, input, *options, out=out)


def round(input: Operand, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Each element rounded to `decimals` places, with ties going to the even digit."""
    return apply(rounding(decimals), input, out=out)


def add(
    input: Operand, other: Operand, *last: Operand, alpha: Operand = 1, out: Tensor | None = None
) -> Tensor:
    """`input + alpha * other`. PyTorch's older `add(input, alpha, other)` works too."""
    if last:
        if len(last) > 1 or alpha != 1:
            raise TypeError("add takes (input, other, alpha=...) or (input, alpha, other)")
        alpha, other = other.item() if hasattr(other, "item") else other, last[0]
    return apply(*addition(input, other, alpha), out=out)


def sub(input: Operand, other: Operand, *, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """`input - alpha * other`."""
    return apply(*subtraction(input, other, alpha), out=out)


def mul(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * other`."""
    return apply(table.MUL, input, other, out=out)


def div(
    input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor:
    """`input / other`, rounded if `rounding_mode` is "trunc" or "floor"."""
    return apply(division(rounding_mode), input, other, out=out)


def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input / other`, rounded down."""
    return apply(table.FLOOR_DIVIDE, input, other, out=out)


def fmod(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The remainder of a division, with the sign of `input`."""
    return apply(table.FMOD, input, other, out=out)


def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The remainder of a division, with the sign of `other`, like Python's `%`."""
    return apply(table.REMAINDER, input, other, out=out)


def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input ** exponent`."""
    return apply(table.POW, input, exponent, out=out)


def addcmul(
    input: Operand,
    tensor1: Operand,
    tensor2: Operand,
    *,
    value: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return apply(table.ADDCMUL, input, tensor1, tensor2, as_factor(value, "value"), out=out)


def addcdiv(
    input: Operand,
    tensor1: Operand,
    tensor2: Operand,
    *,
    value: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return apply(table.ADDCDIV, input, tensor1, tensor2, as_factor(value, "value"), out=out)


def eq(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where `input == other`."""
    return apply(table.EQ, input, other, out=out)


def ne(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where `input != other`."""
    return apply(table.NE, input, other, out=out)


def ge(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where `input >= other`."""
    return apply(table.GE, input, other, out=out)


def gt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where `input > other`."""
    return apply(table.GT, input, other, out=out)


def le(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where `input <= other`."""
    return apply(table.LE, input, other, out=out)


def lt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where `input < other`."""
    return apply(table.LT, input, other, out=out)


def isnan(input: Operand) -> Tensor:
    """Where `input` is NaN, or has a part that is."""
    return apply(table.ISNAN, input)


@scoped
def equal(input: Operand, other: Operand) -> bool:
    """Whether both have the same shape and the same elements."""
    operands = plain_number(input), plain_number(other)
    terms, _ = promoted(table.EQ, operands, device_of_parts(*operands))
    first, second = (term._array.shape if isinstance(term, Dense) else () for term in terms)
    return first == second and bool(apply(table.EQ, *terms)._array.all())


@scoped
def allclose(
    input: Operand, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` everywhere."""
    rtol, atol = as_factor(rtol, "rtol"), as_factor(atol, "atol")
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"rtol and atol must be at least 0, not {rtol} and {atol}")
    return bool(apply(table.is_close(rtol, atol, bool(equal_nan)), input, other)._array.all())


def maximum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The larger of each pair of elements, or NaN if either is."""
    return apply(table.MAXIMUM, input, other, out=out)


def minimum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The smaller of each pair of elements, or NaN if either is."""
    return apply(table.MINIMUM, input, other, out=out)


def clamp(
    input: Operand,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Each element raised to at least `min`, then lowered to at most `max`."""
    return apply(*clamping(input, min, max), out=out)


@overload
def where(condition: Operand) -> tuple[Tensor, ...]: ...
@overload
def where(
    condition: Operand, input: Operand, other: Operand, *, out: Tensor | None = None
) -> Tensor: ...
def where(
    condition: Operand,
    input: Operand | None = None,
    other: Operand | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`input` where `condition` holds, else `other`. Without them, the indices where it holds."""
    if input is None and other is None and out is None:
        return _indices_where(condition)
    if input is None or other is None:
        raise TypeError("where takes both input and other, or only a condition")
    if not isinstance(condition, Dense):
        operands = [*map(plain_number, (condition, input, other))]
        condition = as_dense(operands[0], "condition", device_of_parts(*operands))
    if condition._array.dtype.kind != "b":
        raise TypeError(f"condition must have dtype bool, not {condition._array.dtype}")
    return apply(table.WHERE, condition, input, other, out=out)


@scoped
def _indices_where(condition: Operand) -> tuple[Tensor, ...]:
    array = as_input(condition, "condition")._array
    kernels = kernels_of(array)
    holds = array if array.dtype.kind == "b" else kernels.is_nonzero(array)
    return tuple(map(wrap, kernels.xp.nonzero(kernels.xp.atleast_1d(holds))))


@scoped
def conj(tensor: Dense) -> Tensor:
    """A copy with each imaginary part negated."""
    return record(wrap(_conjugated(tensor._array)), (tensor, _conjugated))


@gradient_rule
def _conjugated(array: Array) -> Array:
    return kernels_of(array).xp.asarray(array.conj()) if array.dtype.kind == "c" else array.copy()


def real_part(tensor: Dense) -> Tensor:
    """A copy of the real parts."""
    return record(wrap(tensor._array.real.copy()), (tensor, unchanged))


def imaginary_part(tensor: Dense) -> Tensor:
    """A copy of the imaginary parts, or zeros for a real tensor."""
    array = tensor._array
    return record(wrap(array.imag.copy()), (tensor, _imaginary_gradient, array.dtype.kind))


@gradient_rule
def _imaginary_gradient(gradient: Array, kind: str) -> Array:
    if kind == "c":
        return gradient * -1j
    return kernels_of(gradient).zeros(gradient.shape, gradient.dtype)


# A function and its in-place method share these, which choose an operation from the options.


def addition(input: Operand, other: Operand, alpha: Operand) -> Call:
    if type(alpha) is int and alpha == 1:
        return table.ADD, input, other
    return table.ADD_SCALED, input, other, as_factor(alpha, "alpha")


def subtraction(input: Operand, other: Operand, alpha: Operand) -> Call:
    if type(alpha) is int and alpha == 1:
        return table.SUB, input, other
    return table.SUB_SCALED, input, other, as_factor(alpha, "alpha")


def clamping(input: Operand, low: Operand | None, high: Operand | None) -> Call:
    if low is None and high is None:
        raise ValueError("clamp needs min, max or both")
    if low is None:
        return table.CLAMP_ABOVE, input, high
    return (table.CLAMP_BELOW, input, low) if high is None else (table.CLAMP, input, low, high)


def division(rounding_mode: str | None) -> Operation:
    if rounding_mode is None:
        return table.DIV
    if rounding_mode not in ("trunc", "floor"):
        raise ValueError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    return table.FLOOR_DIVIDE if rounding_mode == "floor" else table.TRUNCATE_DIVIDE


def rounding(decimals: int) -> Operation:
    return table.round_to(as_integer(decimals, "decimals"))
