"""The gradient rules that are too long for the table, or that several of its rows share."""

from typing import Any

from msparse._base.arrays import Array
from msparse._core.autograd.graph import gradient_rule
from msparse._core.backends import kernels_of
from msparse._dense.pointwise.formulas import is_number, sigmoid


def xp_of(gradient: Array) -> Any:
    return kernels_of(gradient).xp


@gradient_rule
def kept(gradient: Array, mask: Array) -> Array:
    """`gradient` where `mask` holds and zero elsewhere, even in place of an infinity."""
    if gradient.dtype.kind == "c":
        return xp_of(gradient).where(mask, gradient, 0)
    # Multiplying the bits has no branch to mispredict, unlike `where`.
    return (gradient.view(f"i{gradient.itemsize}") * mask).view(gradient.dtype)


@gradient_rule
def dropped(gradient: Array, mask: Array) -> Array:
    return kept(gradient, ~mask)


@gradient_rule
def negated(gradient: Array) -> Array:
    return -gradient


@gradient_rule
def times(gradient: Array, factor: Array) -> Array:
    return gradient * factor


@gradient_rule
def divided(gradient: Array, divisor: Array) -> Array:
    return gradient / divisor


@gradient_rule
def flat(gradient: Array) -> Array:
    """The rule of step functions."""
    return xp_of(gradient).zeros_like(gradient)


@gradient_rule
def of_absolute(gradient: Array, x: Array) -> Array:
    if x.dtype.kind == "c":
        return gradient * xp_of(gradient).sign(x).conj()
    return gradient * ((x > 0).view("i1") - (x < 0).view("i1"))


@gradient_rule
def of_logsigmoid(gradient: Array, x: Array) -> Array:
    return gradient * sigmoid(xp_of(gradient), -x, None)


@gradient_rule
def of_softplus(gradient: Array, x: Array, beta: Any, threshold: Any) -> Array:
    xp, scaled = xp_of(gradient), x * beta
    return gradient * xp.maximum(sigmoid(xp, scaled, None), scaled > threshold)


@gradient_rule
def of_base(gradient: Array, base: Array, exponent: Array) -> Array:
    xp = xp_of(gradient)
    if is_number(exponent) and exponent == 2:
        return gradient * base * 2
    slope = exponent * xp.power(base, exponent - 1)
    return kept(xp.asarray(gradient * slope), xp.not_equal(exponent, 0))


@gradient_rule
def of_exponent(gradient: Array, base: Array, exponent: Array, result: Array) -> Array:
    xp = xp_of(gradient)
    base = xp.asarray(base, result.dtype)
    is_constant = (base == 0) & (exponent.real >= 0) & (exponent.imag == 0)
    return gradient * dropped(xp.asarray(result * xp.log(base)), is_constant)


@gradient_rule
def of_larger(gradient: Array, x: Array, rival: Array) -> Array:
    """Ties share the gradient."""
    xp = xp_of(gradient)
    return dropped(xp.where(x == rival, gradient / 2, gradient), x < rival)


@gradient_rule
def of_smaller(gradient: Array, x: Array, rival: Array) -> Array:
    return of_larger(gradient, rival, x)
