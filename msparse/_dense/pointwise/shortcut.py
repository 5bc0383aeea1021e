"""Recognising the common calls, whose operands NumPy can take as they are."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from msparse._base.arrays import Array
from msparse._base.dtypes import VALUE_DTYPES, default_dtype, promote
from msparse._base.memory import UNCHECKED_ELEMENTS
from msparse._core.autograd.graph import node_of
from msparse._core.handles import Dense
from msparse._dense.pointwise.operation import Operation

_NUMPY_FLOATS = frozenset({np.float16, np.float32, np.float64})
_INTEGERS = frozenset({int, np.int32, np.int64})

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
        elif type(operand) is float or type(operand) in _NUMPY_FLOATS:
            operand, kinds = float(operand), "fc"
        elif type(operand) in _INTEGERS and -(2**31) <= (operand := int(operand)) < 2**31:
            if not -128 <= operand < 128 and (first is None or first.itemsize < 4):
                return None
            kinds = kinds or "ifc"
        else:
            return None
        arrays.append(operand)
    if first is None or most_elements > UNCHECKED_ELEMENTS or dtype not in operation.plain_dtypes:
        return None
    if kinds and (dtype.kind not in kinds or (operation.factor and type(arrays[1]) is not ndarray)):
        return None  # a factor times another Python number would not have the operation's dtype
    return arrays


def computed_in_floats(operation: Operation, operands: Sequence[Any]) -> Array | None:
    """The result of a ufunc that converts host integers of one shape to floats as it goes."""
    if operation.result != "same" or not isinstance(operation.compute, str):
        return None
    arrays, shape, dtype, is_lifted = [], None, None, operation.lifts_to == "f"
    for operand in operands:
        if isinstance(operand, Dense):
            array = operand._array
            if type(array) is not ndarray or (operand._history and node_of(operand)):
                return None
            if (
                not array.ndim
                or array.size > UNCHECKED_ELEMENTS
                or shape not in (None, array.shape)
            ):
                return None
            if array.dtype.kind not in "biu":
                if dtype is not None or array.dtype.kind == "c":
                    return None
                dtype = array.dtype
            shape, operand = array.shape, array
        elif type(operand) is float:
            is_lifted = True
        elif type(operand) is not int or not -(2**31) <= operand < 2**31:
            return None
        arrays.append(operand)
    if dtype is None and is_lifted:
        dtype = default_dtype("f")
    if shape is None or dtype not in operation.plain_dtypes:
        return None
    return operation.on_host(*arrays, dtype=dtype)


def _mix_plainly(operation: Operation, first: Any, second: Any) -> bool:
    """Whether one ufunc call would convert two arrays of different dtypes rightly."""
    return (
        isinstance(operation.compute, str)
        and bool(first.ndim and second.ndim)
        and (first.dtype, second.dtype) in _FLOATS_PROMOTED_ALIKE
    )
