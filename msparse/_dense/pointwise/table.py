"""Every pointwise operation: how it is computed, for which dtypes, and its gradient.

In the rules, `g` is the gradient of the result `r`, and `x`, `y` and `z` are the operands.
"""

import functools
import math
from typing import Any

from msparse._core.autograd.graph import unchanged
from msparse._dense.pointwise import derivatives, formulas
from msparse._dense.pointwise.derivatives import divided, dropped, flat, kept, negated, times, xp_of
from msparse._dense.pointwise.operation import (
    ALL,
    BITS,
    FIRST,
    FOURTH,
    INEXACT,
    NUMBERS,
    ORDERED,
    REALS,
    RESULT,
    SECOND,
    THIRD,
    Operation,
)


def _float_function(name: str, *gradient: Any) -> Operation:
    return Operation(name, name, INEXACT, [gradient], lifts_to="f")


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
    "sigmoid", formulas.sigmoid, INEXACT, [(lambda g, r: g * (1 - r) * r, RESULT)], lifts_to="f"
)
LOGSIGMOID = Operation(
    "logsigmoid", formulas.logsigmoid, "f", [(derivatives.of_logsigmoid, FIRST)], lifts_to="f"
)
SOFTPLUS = Operation(
    "softplus",
    formulas.softplus,
    "f",
    [(derivatives.of_softplus, FIRST, SECOND, THIRD)],
    lifts_to="f",
    scales=True,
)

ABS = Operation("abs", "absolute", ALL, [(derivatives.of_absolute, FIRST)], result="real")
NEG = Operation("neg", "negative", NUMBERS, [(negated,)])
SQUARE = Operation("square", "square", NUMBERS, [(lambda g, x: g * x * 2, FIRST)], lifts_to="i")
RELU = Operation("relu", formulas.relu, REALS, [(lambda g, r: dropped(g, r <= 0), RESULT)])
CEIL = Operation("ceil", formulas.rounding("ceil"), REALS, [(flat,)])
FLOOR = Operation("floor", formulas.rounding("floor"), REALS, [(flat,)])
ROUND = Operation("round", formulas.rounding("rint"), REALS, [(flat,)])

ADD = Operation("add", "add", ALL, [(unchanged,), (unchanged,)], wraps=True)
SUB = Operation("sub", "subtract", NUMBERS, [(unchanged,), (negated,)], wraps=True)
MUL = Operation("mul", "multiply", ALL, [(times, SECOND), (times, FIRST)], wraps=True, scales=True)
DIV = Operation(
    "div",
    "divide",
    INEXACT,
    [(divided, SECOND), (lambda g, x, y: -(g * (x / y / y)), FIRST, SECOND)],
    lifts_to="f",
    scales=True,
)
POW = Operation(
    "pow",
    formulas.power,
    NUMBERS,
    [(derivatives.of_base, FIRST, SECOND), (derivatives.of_exponent, FIRST, SECOND, RESULT)],
)
FLOOR_DIVIDE = Operation("floor_divide", formulas.floor_divide, REALS, [(flat,), (flat,)])
TRUNCATE_DIVIDE = Operation("div", formulas.truncate_divide, REALS, [(flat,), (flat,)])
FMOD = Operation(
    "fmod",
    formulas.fmod,
    REALS,
    [(unchanged,), (lambda g, x, y: -g * xp_of(g).trunc(x / y), FIRST, SECOND)],
)
REMAINDER = Operation(
    "remainder",
    formulas.remainder,
    REALS,
    [
        (unchanged,),
        (lambda g, x, y: -g * formulas.floor_divide(xp_of(g), x, y, None), FIRST, SECOND),
    ],
)

_with_factor = functools.partial(Operation, wraps=True, scales=True)
ADD_SCALED = _with_factor(
    "add", formulas.add_scaled, ALL, [(unchanged,), (times, THIRD)], factor="alpha"
)
SUB_SCALED = _with_factor(
    "sub",
    formulas.subtract_scaled,
    NUMBERS,
    [(unchanged,), (lambda g, alpha: g * -alpha, THIRD)],
    factor="alpha",
)
ADDCMUL = _with_factor(
    "addcmul",
    formulas.add_product,
    NUMBERS,
    [
        (unchanged,),
        (lambda g, z, value: g * (z * value), THIRD, FOURTH),
        (lambda g, y, value: g * (y * value), SECOND, FOURTH),
    ],
    factor="value",
)
ADDCDIV = _with_factor(
    "addcdiv",
    formulas.add_quotient,
    INEXACT,
    [
        (unchanged,),
        (lambda g, z, value: g * value / z, THIRD, FOURTH),
        (lambda g, y, z, value: g * -value * (y / z / z), SECOND, THIRD, FOURTH),
    ],
    factor="value",
)


def _extreme(name: str, rule: Any) -> Operation:
    return Operation(name, name, ORDERED, [(rule, FIRST, SECOND), (rule, SECOND, FIRST)])


MAXIMUM = _extreme("maximum", derivatives.of_larger)
MINIMUM = _extreme("minimum", derivatives.of_smaller)
WHERE = Operation("where", "where", ALL)  # for its promotion: the condition takes no part in that
CLAMP_BELOW = Operation(
    "clamp",
    "maximum",
    ORDERED,
    [
        (lambda g, x, low: kept(g, x >= low), FIRST, SECOND),
        (lambda g, x, low: kept(g, x < low), FIRST, SECOND),
    ],
)
CLAMP_ABOVE = Operation(
    "clamp",
    "minimum",
    ORDERED,
    [
        (lambda g, x, high: kept(g, x <= high), FIRST, SECOND),
        (lambda g, x, high: kept(g, x > high), FIRST, SECOND),
    ],
)
CLAMP = Operation(
    "clamp",
    formulas.clamp,
    REALS,
    [
        (lambda g, x, low, high: kept(g, (x >= low) & (x <= high)), FIRST, SECOND, THIRD),
        (lambda g, x, low, high: kept(g, (x < low) & (low < high)), FIRST, SECOND, THIRD),
        (lambda g, x, low, high: kept(g, (x > high) | (high < low)), FIRST, SECOND, THIRD),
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
    return Operation("round with decimals", compute, "f", [(flat,)])


@functools.lru_cache
def is_close(rtol: float, atol: float, equal_nan: bool) -> Operation:
    tolerances = {"rtol": rtol, "atol": atol, "equal_nan": equal_nan}
    return Operation(
        "allclose", functools.partial(formulas.is_close, tolerances), ALL, result="bool"
    )
