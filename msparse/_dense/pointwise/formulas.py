"""The operations that are more than one ufunc, and the longer gradient rules, on raw arrays."""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from msparse._base.arrays import Array
from msparse._base.dtypes import arithmetic_dtype
from msparse._core.autograd.graph import gradient_rule
from msparse._core.backends import kernels_of

_NUMBERS = (int, float, complex, np.generic)


def is_number(operand: object) -> bool:
    return isinstance(operand, _NUMBERS)


def _is_integer(x: Array, y: Array) -> bool:
    return (y if is_number(x) else x).dtype.kind in "iu"


def _widened(x: Array) -> Array:
    return x.astype(arithmetic_dtype(x.dtype), copy=False)


def _combined(ufunc: np.ufunc, x: Array, temporary: Array, out: Array | None) -> Array:
    """`ufunc(x, temporary)`, in the memory of the latter if there is no `out`."""
    if out is None and not is_number(temporary):
        shape = () if is_number(x) else x.shape
        out = temporary if shape in ((), temporary.shape) else None
    return ufunc(x, temporary, out=out)


def add_scaled(xp: ModuleType, x: Array, y: Array, alpha: complex, out: Array | None) -> Array:
    return _combined(xp.add, x, y * alpha, out)


def subtract_scaled(xp: ModuleType, x: Array, y: Array, alpha: complex, out: Array | None) -> Array:
    return _combined(xp.subtract, x, y * alpha, out)


def add_product(
    xp: ModuleType, x: Array, y: Array, z: Array, value: complex, out: Array | None
) -> Array:
    if value == 1:
        return _combined(xp.add, x, y * z, out)
    return _combined(xp.add, x, _combined(xp.multiply, z, y * value, None), out)


def add_quotient(
    xp: ModuleType, x: Array, y: Array, z: Array, value: complex, out: Array | None
) -> Array:
    quotient = xp.divide(y, z)
    if value != 1:
        quotient = _combined(xp.multiply, value, quotient, None)
    return _combined(xp.add, x, quotient, out)


def _check_divisor(x: Array, y: Array) -> None:
    if _is_integer(x, y) and not (y if is_number(y) else y.all()):
        raise ValueError("integer division by zero")


def fmod(xp: ModuleType, x: Array, y: Array, out: Array | None) -> Array:
    _check_divisor(x, y)
    if xp is np or not _is_integer(x, y):
        return xp.fmod(x, y, out=out)
    rest = xp.remainder(x, y)  # exact, whereas CuPy's fmod takes integers through doubles
    return xp.where((rest != 0) & ((rest < 0) != (x < 0)), rest - y, rest)


def _overshoots(rest: Array, y: Array) -> Array:
    """Where truncating the quotient, which left `rest`, rounded it up."""
    return (rest != 0) & ((rest < 0) != (y < 0))


def remainder(xp: ModuleType, x: Array, y: Array, out: Array | None) -> Array:
    _check_divisor(x, y)
    if xp is np or _is_integer(x, y):
        return xp.remainder(x, y, out=out)
    rest = xp.fmod(x, y)  # exact, whereas CuPy's own remainder starts from a rounded quotient
    return xp.where(_overshoots(rest, y), rest + y, rest)


def floor_divide(xp: ModuleType, x: Array, y: Array, out: Array | None) -> Array:
    _check_divisor(x, y)
    if xp is np or _is_integer(x, y):
        return xp.floor_divide(x, y, out=out)
    rest = xp.fmod(x, y)
    quotient = xp.rint((x - rest) / y) - _overshoots(rest, y)
    return xp.where(xp.equal(y, 0), x / y, quotient)


def truncate_divide(xp: ModuleType, x: Array, y: Array, out: Array | None) -> Array:
    if _is_integer(x, y):
        return xp.floor_divide(x - fmod(xp, x, y, None), y, out=out)
    quotient = xp.asarray(x / y)
    return xp.trunc(quotient, out=quotient if out is None else out)


def power(xp: ModuleType, base: Array, exponent: Array, out: Array | None) -> Array:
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


def sigmoid(xp: ModuleType, x: Array, out: Array | None) -> Array:
    """Far below zero the exponential overflows to infinity, whose reciprocal is the right 0."""
    x = x if x.itemsize > 2 else _widened(x)
    work = xp.asarray(xp.negative(x, out=out if out is not None and out.dtype == x.dtype else None))
    xp.exp(work, out=work)
    work += 1
    return xp.divide(1, work, out=work)


def logsigmoid(xp: ModuleType, x: Array, out: Array | None) -> Array:
    """`min(x, 0) - log1p(exp(-abs(x)))`, in which nothing overflows."""
    work = xp.asarray(xp.absolute(_widened(x)))
    for ufunc in xp.negative, xp.exp, xp.log1p:
        ufunc(work, out=work)
    return xp.subtract(xp.minimum(x, 0), work, out=work)


def softplus(xp: ModuleType, x: Array, beta: float, threshold: float, out: Array | None) -> Array:
    scaled = x * beta
    return xp.where(scaled > threshold, x, logsigmoid(xp, -scaled, None) / -beta)


def relu(xp: ModuleType, x: Array, out: Array | None) -> Array:
    return xp.maximum(x, 0, out=out)


def relu6(xp: ModuleType, x: Array, out: Array | None) -> Array:
    return xp.minimum(xp.maximum(x, 0), 6, out=out)


def leaky_relu(xp: ModuleType, x: Array, slope: float, out: Array | None) -> Array:
    return xp.maximum(x, 0) + xp.minimum(x, 0) * slope  # `where` would mispredict its branches


def softsign(xp: ModuleType, x: Array, out: Array | None) -> Array:
    return xp.where(xp.isinf(x), xp.sign(x), x / (1 + xp.absolute(x)))


def clamp(xp: ModuleType, x: Array, low: Array, high: Array, out: Array | None) -> Array:
    if isinstance(x, np.ndarray):
        return x.clip(low, high, out=out)
    return xp.minimum(xp.maximum(x, low), high, out=out)  # CuPy's clip ignores a NaN bound


def where(xp: ModuleType, mask: Array, x: Array, y: Array, out: Array | None) -> Array:
    return xp.where(mask, x, y)


def rounding(ufunc: str) -> Callable[..., Array]:
    """Rounding to whole numbers, which integers already are."""

    def compute(xp: ModuleType, x: Array, out: Array | None) -> Array:
        return getattr(xp, ufunc)(x, out=out) if x.dtype.kind == "f" else x.copy()

    return compute


def round_to(decimals: int, xp: ModuleType, x: Array, out: Array | None) -> Array:
    return xp.round(_widened(x), decimals)


def is_close(
    tolerances: dict[str, float], xp: ModuleType, x: Array, y: Array, out: Array | None
) -> Array:
    return xp.isclose(xp.asarray(x), xp.asarray(y), **tolerances)


def xp_of(gradient: Array) -> ModuleType:
    return kernels_of(gradient).xp


def kept(gradient: Array, mask: Array, out: Array | None = None) -> Array:
    """`gradient` where `mask` holds and zero elsewhere, even in place of an infinity."""
    if gradient.dtype.kind == "c":
        return xp_of(gradient).where(mask, gradient, 0)
    # Multiplying the bits has no branch to mispredict, unlike `where`.
    bits = f"i{gradient.itemsize}"
    products = times(gradient.view(bits), mask, out if out is None else out.view(bits))
    return products.view(gradient.dtype)


def dropped(gradient: Array, mask: Array, out: Array | None = None) -> Array:
    return kept(gradient, ~mask, out)


def negated(gradient: Array, out: Array | None = None) -> Array:
    return -gradient if out is None else np.negative(gradient, out)


def times(gradient: Array, factor: Array, out: Array | None = None) -> Array:
    return gradient * factor if out is None else np.multiply(gradient, factor, out)


def divided(gradient: Array, divisor: Array, out: Array | None = None) -> Array:
    return gradient / divisor if out is None else np.divide(gradient, divisor, out)


@gradient_rule
def flat(gradient: Array) -> Array:
    """The rule of step functions and of random samples, which pass zeros back."""
    return xp_of(gradient).zeros_like(gradient)


def of_absolute(gradient: Array, x: Array) -> Array:
    if x.dtype.kind == "c":
        return gradient * xp_of(gradient).sign(x).conj()
    return gradient * ((x > 0).view("i1") - (x < 0).view("i1"))


def of_logsigmoid(gradient: Array, x: Array) -> Array:
    return gradient * sigmoid(xp_of(gradient), -x, None)


def of_softplus(gradient: Array, x: Array, beta: float, threshold: float) -> Array:
    xp, scaled = xp_of(gradient), x * beta
    return gradient * xp.maximum(sigmoid(xp, scaled, None), scaled > threshold)


def of_leaky_relu(gradient: Array, x: Array, slope: float) -> Array:
    return kept(gradient, x > 0) + kept(gradient, x <= 0) * slope


def of_asin(gradient: Array, x: Array) -> Array:
    return gradient / xp_of(x).sqrt((1 - x) * (1 + x))


def of_acosh(gradient: Array, x: Array) -> Array:
    return gradient / (xp_of(x).sqrt(x - 1) * xp_of(x).sqrt(x + 1))


def of_asinh(gradient: Array, x: Array) -> Array:
    """`gradient / sqrt(x * x + 1)`, without overflow."""
    xp = xp_of(x)
    if x.dtype.kind == "c":
        return gradient / (xp.sqrt(1 + 1j * x) * xp.sqrt(1 - 1j * x))
    return gradient / xp.hypot(x, 1)


def of_base(gradient: Array, base: Array, exponent: Array) -> Array:
    xp = xp_of(gradient)
    if is_number(exponent) and exponent == 2:
        return gradient * base * 2
    slope = exponent * xp.power(base, exponent - 1)
    return kept(xp.asarray(gradient * slope), xp.not_equal(exponent, 0))


def of_exponent(gradient: Array, base: Array, exponent: Array, result: Array) -> Array:
    xp = xp_of(gradient)
    base = xp.asarray(base, result.dtype)
    is_constant = (base == 0) & (exponent.real >= 0) & (exponent.imag == 0)
    return gradient * dropped(xp.asarray(result * xp.log(base)), is_constant)


def of_larger(gradient: Array, x: Array, rival: Array) -> Array:
    """Ties share the gradient."""
    xp = xp_of(gradient)
    return dropped(xp.where(x == rival, gradient / 2, gradient), x < rival)


def of_smaller(gradient: Array, x: Array, rival: Array) -> Array:
    return of_larger(gradient, rival, x)
