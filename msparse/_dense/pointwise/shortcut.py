"""Recognising the common calls, whose operands NumPy can take as they are."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from msparse._core.handles import Dense
from msparse._dense.pointwise.operation import Operation
from msparse._dtypes import VALUE_DTYPES, promote

_SURELY_FITS = 1 << 24  # elements

_FLOATS_PROMOTED_ALIKE = frozenset(
    pair
    for pair in itertools.permutations(VALUE_DTYPES, 2)
    if promote(*pair) == np.promote_types(*pair) and promote(*pair).char in "fd"
)


def plain_arrays(
    operation: Operation, operands: Sequence[Any], must_match: bool = False
) -> list[Any] | None:
    """Host arrays and numbers, if NumPy promotes them as PyTorch does and the result will fit.

    With `must_match`, the tensors also have to share one shape and one dtype.
    """
    arrays, first, most_elements, kinds = [], None, 0, None
    for operand in operands:
        if isinstance(operand, Dense):
            operand = operand._array
            if type(operand) is not ndarray:
                return None
            if first is None:
                first, dtype, most_elements = operand, operand.dtype, operand.size
            else:
                if operand.shape != first.shape:
                    if must_match:
                        return None
                    most_elements *= operand.size
                if operand.dtype != dtype:
                    if must_match or not _mix_plainly(operation, first, operand):
                        return None
                    dtype = promote(dtype, operand.dtype)
        elif type(operand) is float:
            kinds = "fc"
        elif type(operand) is int and -(2**31) <= operand < 2**31:
            if not -128 <= operand < 128 and (first is None or first.itemsize < 4):
                return None
            kinds = kinds or "ifc"
        else:
            return None
        arrays.append(operand)
    if first is None or most_elements > _SURELY_FITS or dtype not in operation.plain_dtypes:
        return None
    if kinds and (dtype.kind not in kinds or (operation.factor and arrays[1] is operands[1])):
        return None  # a factor times another Python number would not have the operation's dtype
    return arrays


def _mix_plainly(operation: Operation, first: Any, second: Any) -> bool:
    """Whether one ufunc call would convert two arrays of different dtypes rightly."""
    return (
        isinstance(operation.compute, str)
        and bool(first.ndim and second.ndim)
        and (first.dtype, second.dtype) in _FLOATS_PROMOTED_ALIKE
    )
