"""The rows of the pointwise table that only the sparse tensors have names for."""

import math
from typing import Any

from msparse._base.arrays import Array
from msparse._dense.pointwise.derivatives import kept, xp_of
from msparse._dense.pointwise.operation import ALL, FIRST, INEXACT, REALS, RESULT, SECOND, Operation
from msparse._dense.pointwise.table import _float_function

_DEGREE = math.pi / 180


def _sqrt(x: Array) -> Array:
    return xp_of(x).sqrt(x)


def _hypotenuse(x: Array) -> Array:
    """`sqrt(x * x + 1)`, without overflow."""
    return _sqrt(1 + 1j * x) * _sqrt(1 - 1j * x) if x.dtype.kind == "c" else xp_of(x).hypot(x, 1)


def _relu6(xp: Any, x: Array, out: Array | None) -> Array:
    return xp.minimum(xp.maximum(x, 0), 6, out=out)


def _leaky_relu(xp: Any, x: Array, slope: Any, out: Array | None) -> Array:
    return xp.maximum(x, 0) + xp.minimum(x, 0) * slope  # `where` would mispredict its branches


def _of_leaky_relu(gradient: Array, x: Array, slope: Any) -> Array:
    return kept(gradient, x > 0) + kept(gradient, x <= 0) * slope


def _softsign(xp: Any, x: Array, out: Array | None) -> Array:
    return xp.where(xp.isinf(x), xp.sign(x), x / (1 + xp.absolute(x)))


def _real_function(name: str, compute: Any, *gradient: Any) -> Operation:
    return Operation(name, compute, "f", [gradient], lifts_to="f")


def _inverse_function(name: str, rule: Any) -> Operation:
    return Operation(name, f"arc{name[1:]}", INEXACT, [(rule, FIRST)], lifts_to="f")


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
RELU6 = Operation("relu6", _relu6, REALS, [(lambda g, r: kept(g, (r > 0) & (r < 6)), RESULT)])
LEAKY_RELU = Operation(
    "leaky_relu", _leaky_relu, "f", [(_of_leaky_relu, FIRST, SECOND)], lifts_to="f", scales=True
)

ISFINITE = Operation("isfinite", "isfinite", ALL, result="bool")
ISINF = Operation("isinf", "isinf", ALL, result="bool")
