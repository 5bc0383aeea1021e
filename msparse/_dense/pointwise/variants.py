"""The operation and the operands that a call with options stands for."""

from typing import Any

from msparse._base.shapes import as_integer
from msparse._dense.pointwise import table
from msparse._dense.pointwise.operation import Operation
from msparse._dense.pointwise.promotion import as_factor

Call = tuple[Operation, *tuple[Any, ...]]


def addition(input: Any, other: Any, alpha: Any) -> Call:
    if type(alpha) is int and alpha == 1:
        return table.ADD, input, other
    return table.ADD_SCALED, input, other, as_factor(alpha, "alpha")


def subtraction(input: Any, other: Any, alpha: Any) -> Call:
    if type(alpha) is int and alpha == 1:
        return table.SUB, input, other
    return table.SUB_SCALED, input, other, as_factor(alpha, "alpha")


def clamping(input: Any, low: Any, high: Any) -> Call:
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
