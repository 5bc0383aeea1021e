"""Every pointwise operation: how it is computed, for which dtypes, and its gradient.

In the rules, `g` is the gradient of the result `r`, and `x`, `y` and `z` are the operands.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from msparse._base.arrays import Array
from msparse._core.autograd.graph import RULES, gradient_rule, unchanged
from msparse._dense.pointwise import formulas
from msparse._dense.pointwise.formulas import divided, dropped, flat, kept, negated, times, xp_of
from msparse.kernels_cpu.sharing import elementwise, is_large

# What a gradient rule can read: positions among the operands, and the result.
FIRST, SECOND, THIRD, FOURTH, RESULT = 0, 1, 2, 3, -1

# Sets of NumPy's dtype kinds.
ALL, NUMBERS, ORDERED, REALS, INEXACT, BITS = "biufc", "iufc", "biuf", "iuf", "fc", "biu"


class Rule:
    """One operand's gradient, as a function of the result's gradient and of what it `reads`."""

    def __init__(self, function: Callable[..., Array], *reads: int) -> None:
        self.function, self.reads = _shared(function), reads


@functools.cache
def _shared(function: Callable[..., Array]) -> Callable[..., Array]:
    """A rule whose large gradients the threads share. It may take an `out`, which saves a copy."""
    if function in RULES:
        return function
    takes_out = "out" in function.__code__.co_varnames[: function.__code__.co_argcount]
    compute = function if takes_out else lambda *operands, out: function(*operands)

    def rule(*operands: Array) -> Array:
        return elementwise(compute, *operands) if is_large(operands[0]) else function(*operands)

    return rule


@dataclass(slots=True, eq=False)
class Operation:
    """A function of operands that have been promoted to one dtype.

    `compute` names a ufunc, or is a function `(xp, *operands, out)` that returns the result and
    is free to ignore `out`. Any operand can be a number, but not all of them.
    """

    name: str
    compute: str | Callable[..., Array]
    kinds: str  # the kinds of dtype that it computes in
    gradients: Sequence[Rule] = ()  # one for each operand
    lifts_to: Literal["i", "f"] | None = None  # operands of a lower kind are cast to this one
    result: Literal["same", "real", "bool"] = "same"
    wraps: bool = False  # integers wrap around, so a number need not fit in their dtype
    scales: bool = False  # a number too large for float16 may still give a result that fits
    factor: str | None = None  # the name of a last operand that takes no part in promotion
    has_mask: bool = False  # the first operand is a bool tensor, which is never cast
    summary: str = ""  # what an element `v` becomes, for the docstrings of generated functions
    on_host: Callable[..., Array] = field(init=False)  # `compute` for NumPy operands

    def __post_init__(self) -> None:
        if isinstance(self.compute, str):
            self.on_host = getattr(np, self.compute)
        else:
            self.on_host = functools.partial(self.compute, np, out=None)
        for position, rule in enumerate(self.gradients):
            if rule.function not in RULES:
                gradient_rule(rule.function, f"{self.name}[{position}]")


def _float_function(
    name: str,
    summary: str,
    rule: Rule,
    compute: str | Callable[..., Array] | None = None,
    kinds: str = INEXACT,
) -> Operation:
    """A function of one operand that turns integers into floats. By default, the ufunc `name`."""
    return Operation(name, compute or name, kinds, [rule], lifts_to="f", summary=summary)


def _ufunc(name: str, summary: str, rule: Callable[..., Array]) -> Operation:
    """The ufunc `name` as a `_float_function`, with a rule that reads the operand."""
    return _float_function(name, summary, Rule(rule, FIRST))


EXP = _float_function("exp", "its exponential", Rule(times, RESULT))
LOG = _ufunc("log", "its natural logarithm", divided)
LOG1P = _ufunc("log1p", "`log(1 + v)`, accurate near zero", lambda g, x: g / (x + 1))
LOG2 = _ufunc("log2", "its logarithm to base 2", lambda g, x: g / (x * math.log(2)))
LOG10 = _ufunc("log10", "its logarithm to base 10", lambda g, x: g / (x * math.log(10)))
SQRT = _float_function("sqrt", "its square root", Rule(lambda g, r: g / (r * 2), RESULT))
SIN = _ufunc("sin", "`sin(v)`, for `v` in radians", lambda g, x: g * xp_of(g).cos(x))
COS = _ufunc("cos", "`cos(v)`, for `v` in radians", lambda g, x: -(g * xp_of(g).sin(x)))
TAN = _float_function(
    "tan", "`tan(v)`, for `v` in radians", Rule(lambda g, r: g * (1 + r * r), RESULT)
)
TANH = _float_function("tanh", "its hyperbolic tangent", Rule(lambda g, r: g * (1 - r * r), RESULT))
SIGMOID = _float_function(
    "sigmoid", "`1 / (1 + exp(-v))`", Rule(lambda g, r: g * (1 - r) * r, RESULT), formulas.sigmoid
)
LOGSIGMOID = _float_function(
    "logsigmoid",
    "`log(sigmoid(v))`, which stays finite, as does its gradient, where `sigmoid` gives 0",
    Rule(formulas.of_logsigmoid, FIRST),
    formulas.logsigmoid,
    "f",
)
SOFTPLUS = Operation(
    "softplus",
    formulas.softplus,
    "f",
    [Rule(formulas.of_softplus, FIRST, SECOND, THIRD)],
    lifts_to="f",
    scales=True,
)

ABS = Operation(
    "abs",
    "absolute",
    ALL,
    [Rule(formulas.of_absolute, FIRST)],
    result="real",
    summary="its magnitude",
)
NEG = Operation("neg", "negative", NUMBERS, [Rule(negated)], summary="`-v`")
SQUARE = Operation(
    "square",
    "square",
    NUMBERS,
    [Rule(lambda g, x: g * x * 2, FIRST)],
    lifts_to="i",
    summary="`v * v`",
)
RELU = Operation(
    "relu",
    formulas.relu,
    REALS,
    [Rule(lambda g, r, out=None: dropped(g, r <= 0, out), RESULT)],
    summary="`max(v, 0)`",
)
CEIL = Operation("ceil", formulas.rounding("ceil"), REALS, [Rule(flat)], summary="its ceiling")
FLOOR = Operation("floor", formulas.rounding("floor"), REALS, [Rule(flat)], summary="its floor")
ROUND = Operation(
    "round", formulas.rounding("rint"), REALS, [Rule(flat)], summary="the nearest whole number"
)

ADD = Operation("add", "add", ALL, [Rule(unchanged), Rule(unchanged)], wraps=True)
SUB = Operation("sub", "subtract", NUMBERS, [Rule(unchanged), Rule(negated)], wraps=True)
MUL = Operation(
    "mul", "multiply", ALL, [Rule(times, SECOND), Rule(times, FIRST)], wraps=True, scales=True
)
DIV = Operation(
    "div",
    "divide",
    INEXACT,
    [Rule(divided, SECOND), Rule(lambda g, x, y: -(g * (x / y / y)), FIRST, SECOND)],
    lifts_to="f",
    scales=True,
)
POW = Operation(
    "pow",
    formulas.power,
    NUMBERS,
    [Rule(formulas.of_base, FIRST, SECOND), Rule(formulas.of_exponent, FIRST, SECOND, RESULT)],
)
FLOOR_DIVIDE = Operation("floor_divide", formulas.floor_divide, REALS, [Rule(flat), Rule(flat)])
TRUNCATE_DIVIDE = Operation("div", formulas.truncate_divide, REALS, [Rule(flat), Rule(flat)])
FMOD = Operation(
    "fmod",
    formulas.fmod,
    REALS,
    [Rule(unchanged), Rule(lambda g, x, y: -g * xp_of(g).trunc(x / y), FIRST, SECOND)],
)
REMAINDER = Operation(
    "remainder",
    formulas.remainder,
    REALS,
    [
        Rule(unchanged),
        Rule(lambda g, x, y: -g * formulas.floor_divide(xp_of(g), x, y, None), FIRST, SECOND),
    ],
)

_with_factor = functools.partial(Operation, wraps=True, scales=True)
ADD_SCALED = _with_factor(
    "add", formulas.add_scaled, ALL, [Rule(unchanged), Rule(times, THIRD)], factor="alpha"
)
SUB_SCALED = _with_factor(
    "sub",
    formulas.subtract_scaled,
    NUMBERS,
    [Rule(unchanged), Rule(lambda g, alpha: g * -alpha, THIRD)],
    factor="alpha",
)
ADDCMUL = _with_factor(
    "addcmul",
    formulas.add_product,
    NUMBERS,
    [
        Rule(unchanged),
        Rule(lambda g, z, value: g * (z * value), THIRD, FOURTH),
        Rule(lambda g, y, value: g * (y * value), SECOND, FOURTH),
    ],
    factor="value",
)
ADDCDIV = _with_factor(
    "addcdiv",
    formulas.add_quotient,
    INEXACT,
    [
        Rule(unchanged),
        Rule(lambda g, z, value: g * value / z, THIRD, FOURTH),
        Rule(lambda g, y, z, value: g * -value * (y / z / z), SECOND, THIRD, FOURTH),
    ],
    factor="value",
)


def _extreme(name: str, rule: Callable[..., Array]) -> Operation:
    return Operation(name, name, ORDERED, [Rule(rule, FIRST, SECOND), Rule(rule, SECOND, FIRST)])


MAXIMUM = _extreme("maximum", formulas.of_larger)
MINIMUM = _extreme("minimum", formulas.of_smaller)
WHERE = Operation(
    "where",
    formulas.where,
    ALL,
    [Rule(flat), Rule(kept, FIRST), Rule(dropped, FIRST)],
    has_mask=True,
)
CLAMP_BELOW = Operation(
    "clamp",
    "maximum",
    ORDERED,
    [
        Rule(lambda g, x, low: kept(g, x >= low), FIRST, SECOND),
        Rule(lambda g, x, low: kept(g, x < low), FIRST, SECOND),
    ],
)
CLAMP_ABOVE = Operation(
    "clamp",
    "minimum",
    ORDERED,
    [
        Rule(lambda g, x, high: kept(g, x <= high), FIRST, SECOND),
        Rule(lambda g, x, high: kept(g, x > high), FIRST, SECOND),
    ],
)
CLAMP = Operation(
    "clamp",
    formulas.clamp,
    REALS,
    [
        Rule(lambda g, x, low, high: kept(g, (x >= low) & (x <= high)), FIRST, SECOND, THIRD),
        Rule(lambda g, x, low, high: kept(g, (x < low) & (low < high)), FIRST, SECOND, THIRD),
        Rule(lambda g, x, low, high: kept(g, (x > high) | (high < low)), FIRST, SECOND, THIRD),
    ],
)

EQ = Operation("eq", "equal", ALL, result="bool")
NE = Operation("ne", "not_equal", ALL, result="bool")
GE = Operation("ge", "greater_equal", ORDERED, result="bool")
GT = Operation("gt", "greater", ORDERED, result="bool")
LE = Operation("le", "less_equal", ORDERED, result="bool")
LT = Operation("lt", "less", ORDERED, result="bool")
ISNAN = Operation(
    "isnan", "isnan", ALL, result="bool", summary="whether it is NaN, or has a part that is"
)

AND = Operation("&", "bitwise_and", BITS, wraps=True)
OR = Operation("|", "bitwise_or", BITS, wraps=True)
XOR = Operation("^", "bitwise_xor", BITS, wraps=True)
INVERT = Operation("~", "invert", BITS)


@functools.lru_cache
def round_to(decimals: int) -> Operation:
    if not decimals:
        return ROUND
    compute = functools.partial(formulas.round_to, decimals)
    return Operation("round with decimals", compute, "f", [Rule(flat)])


@functools.lru_cache
def is_close(rtol: float, atol: float, equal_nan: bool) -> Operation:
    tolerances = {"rtol": rtol, "atol": atol, "equal_nan": equal_nan}
    return Operation(
        "allclose", functools.partial(formulas.is_close, tolerances), ALL, result="bool"
    )


# Only the sparse tensors have public names for the remaining operations.


def _inverse_function(name: str, of: str, rule: Callable[..., Array]) -> Operation:
    return _float_function(name, f"its inverse {of}", Rule(rule, FIRST), f"arc{name[1:]}")


ACOS = _inverse_function("acos", "cosine", lambda g, x: formulas.of_asin(-g, x))
ACOSH = _inverse_function("acosh", "hyperbolic cosine", formulas.of_acosh)
ASIN = _inverse_function("asin", "sine", formulas.of_asin)
ASINH = _inverse_function("asinh", "hyperbolic sine", formulas.of_asinh)
ATAN = _inverse_function("atan", "tangent", lambda g, x: g / (1 + x * x))
ATANH = _inverse_function("atanh", "hyperbolic tangent", lambda g, x: g / ((1 - x) * (1 + x)))
COSH = _ufunc("cosh", "its hyperbolic cosine", lambda g, x: g * xp_of(g).sinh(x))
SINH = _ufunc("sinh", "its hyperbolic sine", lambda g, x: g * xp_of(g).cosh(x))
EXPM1 = _ufunc("expm1", "`exp(v) - 1`", lambda g, x: g * xp_of(g).exp(x))
INV = _float_function("inv", "`1 / v`", Rule(lambda g, r: -(g * r * r), RESULT), "reciprocal")

_DEGREE = math.pi / 180
DEG2RAD = _float_function(
    "deg2rad", "`v` degrees in radians", Rule(lambda g: g * _DEGREE), kinds="f"
)
RAD2DEG = _float_function(
    "rad2deg", "`v` radians in degrees", Rule(lambda g: g / _DEGREE), kinds="f"
)
SOFTSIGN = _float_function(
    "softsign",
    "`v / (1 + abs(v))`",
    Rule(lambda g, x: g / (1 + abs(x)) ** 2, FIRST),
    formulas.softsign,
    "f",
)
RELU6 = Operation(
    "relu6",
    formulas.relu6,
    REALS,
    [Rule(lambda g, r: kept(g, (r > 0) & (r < 6)), RESULT)],
    summary="`min(max(v, 0), 6)`",
)
LEAKY_RELU = Operation(
    "leaky_relu",
    formulas.leaky_relu,
    "f",
    [Rule(formulas.of_leaky_relu, FIRST, SECOND)],
    lifts_to="f",
    scales=True,
)

ISFINITE = Operation("isfinite", "isfinite", ALL, result="bool", summary="whether it is finite")
ISINF = Operation("isinf", "isinf", ALL, result="bool", summary="whether it is infinite")
