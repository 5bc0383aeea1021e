"""Parsing the sizes and numbers that creation functions take."""

import functools
import math
from typing import Any

import numpy as np

from msparse._base.arrays import DType, Shape
from msparse._base.shapes import as_shape
from msparse._core.backends import to_host
from msparse._core.handles import Dense
from msparse._core.operands import as_number

_SHORT_SHAPE = 8


def as_size(extents: tuple[Any, ...], size: Any = None) -> Shape:
    """The shape in `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if (not extents) is (size is None):
        raise TypeError("give the size once: as (2, 3), as 2, 3, or as () for no axes")
    given = size if not extents else extents[0] if len(extents) == 1 else extents
    shape = (given,) if type(given) is int else given
    if type(shape) is tuple and len(shape) < _SHORT_SHAPE:
        for extent in shape:
            if type(extent) is not int or not 0 <= extent < 2**63:
                break
        else:
            return shape
    return as_shape(given)


def as_scalar(value: Any, what: str) -> Any:
    """A Python number from a number, or from a tensor or an array with no axes."""
    if type(value) is int or type(value) is float:
        return value
    array = value._array if isinstance(value, Dense) else value
    if isinstance(value, Dense | np.ndarray) and not array.ndim:
        value = to_host(array).item()
    return as_number(value, what)


def as_finite(value: Any, what: str) -> Any:
    """A finite real number."""
    if type(value) is int:
        return value
    number = as_scalar(value, what)
    if isinstance(number, complex):
        raise TypeError(f"{what} must be real, not {number}")
    if not -math.inf < number < math.inf:
        raise ValueError(f"{what} must be finite, not {number}")
    return number


@functools.cache
def exact_integers(dtype: DType) -> tuple[int, int]:
    """The ends of the run of integers that `dtype` holds without a gap."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind == "b":
        return 0, 1
    largest = 2 ** (np.finfo(dtype).nmant + 1)
    return -largest, largest


def require_exact(first: float, last: float, dtype: DType) -> None:
    least, greatest = exact_integers(dtype)
    if not (least <= first <= greatest and least <= last <= greatest):
        raise ValueError(
            f"the numbers from {first} to {last} do not fit in {dtype}, "
            f"which holds the integers from {least} to {greatest}"
        )
