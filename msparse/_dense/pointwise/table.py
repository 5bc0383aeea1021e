"""Every pointwise operation: how it is computed, for which dtypes, and its gradient.

In the rules, `g` is the gradient of the result `r`, and `x`, `y` and `z` are the operands.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Literal

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.dtypes import VALUE_DTYPES, float16
from msparse._core.autograd.graph import RULES, gradient_rule, unchanged
from msparse._dense.pointwise import formulas
from msparse._dense.pointwise.formulas import divided, dropped, flat, kept, negated, times, xp_of

# What a gradient rule can read: positions among the operands, and the result.
FIRST, SECOND, THIRD, FOURTH, RESULT = 0, 1, 2, 3, -1

# Sets of NumPy's dtype kinds.
ALL, NUMBERS, ORDERED, REALS, INEXACT, BITS = "biufc", "iufc", "biuf", "iuf", "fc", "biu"


class Rule:
    """One operand's gradient, as a function of the result's gradient and of what it `reads`."""

    def __init__(self, function: Callable[..., Array], *reads: int) -> None:
        self.function, self.reads = function, reads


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
    plain_dtypes: frozenset[DType] = field(init=False)  # those that need no preparation
    on_host: Callable[..., Array] = field(init=False)  # `compute` for NumPy operands

    def __post_init__(self) -> None:
        self.plain_dtypes = frozenset(
            dtype for dtype in VALUE_DTYPES - {float16} if dtype.kind in self.kinds
        )
        if isinstance(self.compute, str):
            self.on_host = getattr(np, self.compute)
        else:
            self.on_host = functools.partial(self.compute, np, out=None)
        for position, rule in enumerate(self.gradients):
            if rule.function not in RULES:
                gradient_rule(rule.function, f"{self.name}[{position}]")


def _float_function(name: str, rule: Callable[..., Array], *reads: int) -> Operation:
    return Operation(name, name, INEXACT, [Rule(rule, *reads)], lifts_to="f")


EXP = _float_function("exp", times, RESULT)
LOG = _float_function("log", divided, FIRST)
LOG1P = _float_function("log1p", lambda g, x: g / (x + 1), FIRST)
LOG2 = _float_function("log2", lambda g, x: g / (x * math.log(2)), FIRST)
LOG10 = _float_function("log10", lambda g, x: g / (x * math.log(10)), FIRST)
SQRT = _float_function("sqrt", lambda g, r: g / (r * 2), RESULT)
SIN = _float_function("sin", lambda g, x: g * xp_of(g).cos(x), FIRST)
COS = _float_function("cos", lambda g, x: -(g * xp_of(g).sin(x)), FIRST)
TAN = _float_function("tan", lambda g, r: g * (1 + r * r), RESULT)
TANH = _float_function("tanh", lambda g, r: g * (1 - r * r), RESULT)
SIGMOID = Operation(
    "sigmoid", formulas.sigmoid, INEXACT, [Rule(lambda g, r: g * (1 - r) * r, RESULT)], lifts_to="f"
)
LOGSIGMOID = Operation(
    "logsigmoid", formulas.logsigmoid, "f", [Rule(formulas.of_logsigmoid, FIRST)], lifts_to="f"
)
SOFTPLUS = Operation(
    "softplus",
    formulas.softplus,
    "f",
    [Rule(formulas.of_softplus, FIRST, SECOND, THIRD)],
    lifts_to="f",
    scales=True,
)

ABS = Operation("abs", "absolute", ALL, [Rule(formulas.of_absolute, FIRST)], result="real")
NEG = Operation("neg", "negative", NUMBERS, [Rule(negated)])
SQUARE = Operation("square", "square", NUMBERS, [Rule(lambda g, x: g * x * 2, FIRST)], lifts_to="i")
RELU = Operation("relu", formulas.relu, REALS, [Rule(lambda g, r: dropped(g, r <= 0), RESULT)])
CEIL = Operation("ceil", formulas.rounding("ceil"), REALS, [Rule(flat)])
FLOOR = Operation("floor", formulas.rounding("floor"), REALS, [Rule(flat)])
ROUND = Operation("round", formulas.rounding("rint"), REALS, [Rule(flat)])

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
WHERE = Operation("where", "where", ALL)  # for its promotion: the condition takes no part in that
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
ISNAN = Operation("isnan", "isnan", ALL, result="bool")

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

_DEGREE = math.pi / 180


def _sqrt(x: Array) -> Array:
    return xp_of(x).sqrt(x)


def _hypotenuse(x: Array) -> Array:
    """`sqrt(x * x + 1)`, without overflow."""
    return _sqrt(1 + 1j * x) * _sqrt(1 - 1j * x) if x.dtype.kind == "c" else xp_of(x).hypot(x, 1)


def _relu6(xp: ModuleType, x: Array, out: Array | None) -> Array:
    return xp.minimum(xp.maximum(x, 0), 6, out=out)


def _leaky_relu(xp: ModuleType, x: Array, slope: float, out: Array | None) -> Array:
    return xp.maximum(x, 0) + xp.minimum(x, 0) * slope  # `where` would mispredict its branches


def _of_leaky_relu(gradient: Array, x: Array, slope: float) -> Array:
    return kept(gradient, x > 0) + kept(gradient, x <= 0) * slope


def _softsign(xp: ModuleType, x: Array, out: Array | None) -> Array:
    return xp.where(xp.isinf(x), xp.sign(x), x / (1 + xp.absolute(x)))


def _real_function(
    name: str, compute: str | Callable[..., Array], rule: Callable[..., Array], *reads: int
) -> Operation:
    return Operation(name, compute, "f", [Rule(rule, *reads)], lifts_to="f")


def _inverse_function(name: str, rule: Callable[..., Array]) -> Operation:
    return Operation(name, f"arc{name[1:]}", INEXACT, [Rule(rule, FIRST)], lifts_to="f")


ACOS = _inverse_function("acos", lambda g, x: -g / _sqrt((1 - x) * (1 + x)))
ACOSH = _inverse_function("acosh", lambda g, x: g / (_sqrt(x - 1) * _sqrt(x + 1)))
ASIN = _inverse_function("asin", lambda g, x: g / _sqrt((1 - x) * (1 + x)))
ASINH = _inverse_function("asinh", lambda g, x: g / _hypotenuse(x))
ATAN = _inverse_function("atan", lambda g, x: g / (1 + x * x))
ATANH = _inverse_function("atanh", lambda g, x: g / ((1 - x) * (1 + x)))
COSH = _float_function("cosh", lambda g, x: g * xp_of(g).sinh(x), FIRST)
SINH = _float_function("sinh", lambda g, x: g * xp_of(g).cosh(x), FIRST)
EXPM1 = _float_function("expm1", lambda g, x: g * xp_of(g).exp(x), FIRST)
RECIPROCAL = _float_function("reciprocal", lambda g, r: -(g * r * r), RESULT)

DEG2RAD = _real_function("deg2rad", "deg2rad", lambda g: g * _DEGREE)
RAD2DEG = _real_function("rad2deg", "rad2deg", lambda g: g / _DEGREE)
SOFTSIGN = _real_function("softsign", _softsign, lambda g, x: g / (1 + abs(x)) ** 2, FIRST)
RELU6 = Operation("relu6", _relu6, REALS, [Rule(lambda g, r: kept(g, (r > 0) & (r < 6)), RESULT)])
LEAKY_RELU = Operation(
    "leaky_relu", _leaky_relu, "f", [Rule(_of_leaky_relu, FIRST, SECOND)], lifts_to="f", scales=True
)

ISFINITE = Operation("isfinite", "isfinite", ALL, result="bool")
ISINF = Operation("isinf", "isinf", ALL, result="bool")
