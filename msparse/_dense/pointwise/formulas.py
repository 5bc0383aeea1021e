"""The operations that are more than one ufunc, on raw arrays of either device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.dtypes import arithmetic_dtype

_NUMBERS = (int, float, np.generic)


def is_number(operand: Any) -> bool:
    return isinstance(operand, _NUMBERS)


def _is_integer(x: Array, y: Array) -> bool:
    return (y if is_number(x) else x).dtype.kind in "iu"


def _widened(x: Array) -> Array:
    return x.astype(arithmetic_dtype(x.dtype), copy=False)


def _combined(ufunc: Any, x: Array, temporary: Array, out: Array | None) -> Array:
    """`ufunc(x, temporary)`, in the memory of the latter if there is no `out`."""
    if out is None and not is_number(temporary):
        shape = () if is_number(x) else x.shape
        out = temporary if shape in ((), temporary.shape) else None
    return ufunc(x, temporary, out=out)


def add_scaled(xp: Any, x: Array, y: Array, alpha: Any, out: Array | None) -> Array:
    return _combined(xp.add, x, y * alpha, out)


def subtract_scaled(xp: Any, x: Array, y: Array, alpha: Any, out: Array | None) -> Array:
    return _combined(xp.subtract, x, y * alpha, out)


def add_product(xp: Any, x: Array, y: Array, z: Array, value: Any, out: Array | None) -> Array:
    if value == 1:
        return _combined(xp.add, x, y * z, out)
    return _combined(xp.add, x, _combined(xp.multiply, z, y * value, None), out)


def add_quotient(xp: Any, x: Array, y: Array, z: Array, value: Any, out: Array | None) -> Array:
    quotient = xp.divide(y, z)
    if value != 1:
        quotient = _combined(xp.multiply, value, quotient, None)
    return _combined(xp.add, x, quotient, out)


def _check_divisor(x: Array, y: Array) -> None:
    if _is_integer(x, y) and not (y if is_number(y) else y.all()):
        raise ValueError("integer division by zero")


def fmod(xp: Any, x: Array, y: Array, out: Array | None) -> Array:
    _check_divisor(x, y)
    return xp.fmod(x, y, out=out)


def _overshoots(rest: Array, y: Array) -> Array:
    """Where the quotient that left `rest` was rounded up, towards zero."""
    return (rest != 0) & ((rest < 0) != (y < 0))


def remainder(xp: Any, x: Array, y: Array, out: Array | None) -> Array:
    _check_divisor(x, y)
    if xp is np or _is_integer(x, y):
        return xp.remainder(x, y, out=out)
    rest = xp.fmod(x, y)  # exact, whereas CuPy's own remainder starts from a rounded quotient
    return xp.where(_overshoots(rest, y), rest + y, rest)


def floor_divide(xp: Any, x: Array, y: Array, out: Array | None) -> Array:
    _check_divisor(x, y)
    if xp is np or _is_integer(x, y):
        return xp.floor_divide(x, y, out=out)
    rest = xp.fmod(x, y)
    quotient = xp.rint((x - rest) / y) - _overshoots(rest, y)
    return xp.where(xp.equal(y, 0), x / y, quotient)


def truncate_divide(xp: Any, x: Array, y: Array, out: Array | None) -> Array:
    if _is_integer(x, y):
        return xp.floor_divide(x - fmod(xp, x, y, None), y, out=out)
    quotient = xp.asarray(x / y)
    return xp.trunc(quotient, out=quotient if out is None else out)


def power(xp: Any, base: Array, exponent: Array, out: Array | None) -> Array:
    if is_number(exponent) and exponent == 2:
        return xp.square(base, out=out)
    if _is_integer(base, exponent):
        is_negative = exponent < 0
        if is_number(exponent):
            if is_negative:
                raise ValueError("integers cannot be raised to a negative integer power")
        elif is_negative.any():  # the fraction is dropped, so only 1 and -1 leave anything
            powers = xp.power(base, xp.where(is_negative, exponent & 1, exponent))
            return powers * (~is_negative | (base == 1) | (base == -1))
    return xp.power(base, exponent, out=out)


def sigmoid(xp: Any, x: Array, out: Array | None) -> Array:
    """Far below zero the exponential overflows to infinity, whose reciprocal is the right 0."""
    x = x if x.itemsize > 2 else _widened(x)
    work = xp.asarray(xp.negative(x, out=out if out is not None and out.dtype == x.dtype else None))
    xp.exp(work, out=work)
    work += 1
    return xp.divide(1, work, out=work)


def logsigmoid(xp: Any, x: Array, out: Array | None) -> Array:
    """`min(x, 0) - log1p(exp(-abs(x)))`, in which nothing overflows."""
    work = xp.asarray(xp.absolute(_widened(x)))
    for ufunc in xp.negative, xp.exp, xp.log1p:
        ufunc(work, out=work)
    return xp.subtract(xp.minimum(x, 0), work, out=work)


def softplus(xp: Any, x: Array, beta: Any, threshold: Any, out: Array | None) -> Array:
    scaled = x * beta
    return xp.where(scaled > threshold, x, logsigmoid(xp, -scaled, None) / -beta)


def relu(xp: Any, x: Array, out: Array | None) -> Array:
    return xp.maximum(x, 0, out=out)


def clamp(xp: Any, x: Array, low: Array, high: Array, out: Array | None) -> Array:
    if isinstance(x, np.ndarray):
        return x.clip(low, high, out=out)
    return xp.minimum(xp.maximum(x, low), high, out=out)  # CuPy's clip ignores a NaN bound


def rounding(ufunc: str) -> Callable[..., Array]:
    """Rounding to whole numbers, which integers already are."""

    def compute(xp: Any, x: Array, out: Array | None) -> Array:
        return getattr(xp, ufunc)(x, out=out) if x.dtype.kind == "f" else x.copy()

    return compute


def round_to(decimals: int, xp: Any, x: Array, out: Array | None) -> Array:
    return xp.round(_widened(x), decimals)


def is_close(tolerances: dict[str, Any], xp: Any, x: Array, y: Array, out: Array | None) -> Array:
    return xp.isclose(xp.asarray(x), xp.asarray(y), **tolerances)
