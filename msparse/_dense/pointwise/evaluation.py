"""Running a pointwise operation on tensors: into a new one, into `out`, or in place."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.dtypes import VALUE_DTYPES, default_dtype, promote
from msparse._base.memory import UNCHECKED_ELEMENTS
from msparse._core.autograd.graph import is_recording, node_of, record
from msparse._core.autograd.views import before_write, deliver, note_write, overwrite, prepare_write
from msparse._core.backends import apart, device_of, is_same_view, kernels_for, working_on
from msparse._core.construction import device_of_parts
from msparse._core.handles import Dense, Tensor, wrap
from msparse._dense.pointwise.promotion import broadcast_shape, plain_number, promoted
from msparse._dense.pointwise.table import Operation

_Target = TypeVar("_Target", bound=Dense)
_NUMPY_FLOATS = frozenset({np.float16, np.float32, np.float64})
_INTEGERS = frozenset({int, np.int32, np.int64})

_FLOATS_PROMOTED_ALIKE = frozenset(
    pair
    for pair in itertools.permutations(VALUE_DTYPES, 2)
    if promote(*pair) == np.promote_types(*pair) and promote(*pair).char in "fd"
)


def apply(operation: Operation, *operands: Any, out: Any = None) -> "Tensor":
    """The result of `operation` on tensors, arrays, lists and numbers."""
    if out is None and (arrays := plain_arrays(operation, operands)):
        try:
            array = operation.on_host(*arrays)
        except ValueError:
            broadcast_shape(operation.name, operands)  # for its clearer message
            raise
        result = wrap(array if type(array) is np.ndarray else np.asarray(array))
        for operand in operands:  # a loop here is cheaper than `is_recording`
            if isinstance(operand, Dense) and operand._history is not None and node_of(operand):
                return _recorded(operation, [*map(plain_number, operands)], result)
        return result
    if out is None and (array := computed_in_floats(operation, operands)) is not None:
        return wrap(array)
    if (
        isinstance(out, Dense)
        and isinstance(operands[0], Dense)
        and operation.result == "same"
        and (arrays := plain_arrays(operation, (*operands, out), must_match=True))
        and not is_recording(out, *operands)
    ):
        prepare_write(out)
        return _filled(out, operation, np, arrays[:-1])
    result = _evaluate(operation, operands, out)
    return result if result is out else deliver(result, out)


def update(operation: Operation, target: _Target, *others: Any) -> _Target:
    """Replace the elements of `target` with the result of `operation` on it and `others`."""
    array = target._array
    if prepare_write(target, *others):
        old = before_write(target)
        result = apply(operation, old, *(old if other is target else other for other in others))
    elif arrays := plain_arrays(operation, (target, *others), must_match=True):
        return _filled(target, operation, np, arrays)
    elif (result := _evaluate(operation, (target, *others), target, in_place=True)) is target:
        return target
    if not dtypes.can_cast(result.dtype, array.dtype):
        raise TypeError(
            f"{operation.name} gives {result.dtype}, which cannot be stored in place "
            f"in a tensor of {array.dtype}"
        )
    _require_own_shape(operation, array, result.shape)
    if is_recording(result):
        overwrite(target, result)
    else:
        array[...] = result._array
        note_write(target)
    return target


def _evaluate(
    operation: Operation, operands: Sequence[Any], out: Any, in_place: bool = False
) -> "Tensor":
    """The general case. It fills and returns `out` if the result can go straight there."""
    operands = [plain_number(operand) for operand in operands]
    device = device_of_parts(*operands)
    kernels = kernels_for(device)
    with working_on(device):
        terms, dtype = promoted(operation, operands, device)
        shape, dtype = broadcast_shape(operation.name, terms), _result_dtype(operation, dtype)
        arrays = [term._array if isinstance(term, Dense) else term for term in terms]
        if in_place:
            _require_own_shape(operation, out._array, shape)
        if (
            isinstance(out, Dense)
            and (out._array.shape, out._array.dtype) == (shape, dtype)
            and device_of(out._array) is device
            and not is_recording(out, *terms)
        ):
            prepare_write(out)
            return _filled(out, operation, kernels.xp, arrays)
        kernels.require_room(shape, dtype)
        array = kernels.xp.asarray(_compute(operation, kernels.xp, arrays, None))
        result = wrap(array if array.dtype == dtype else kernels.cast(array, dtype))
        return _recorded(operation, terms, result) if is_recording(*terms) else result


def _compute(operation: Operation, xp: Any, arrays: Sequence[Any], out: Array | None) -> Array:
    if isinstance(operation.compute, str):
        return getattr(xp, operation.compute)(*arrays, out=out)
    array = operation.compute(xp, *arrays, out=out)
    if out is not None and array is not out:
        out[...] = array
    return array


def _filled(out: Dense, operation: Operation, xp: Any, arrays: Sequence[Any]) -> Any:
    if xp is not np:  # CuPy misses the overlap of arrays that were borrowed separately
        _compute(operation, xp, [_readable(array, out._array) for array in arrays], out._array)
    elif isinstance(operation.compute, str):
        operation.on_host(*arrays, out=out._array)
    else:
        _compute(operation, xp, arrays, out._array)
    note_write(out)
    return out


def _readable(operand: Any, out: Array) -> Any:
    is_safe = not isinstance(operand, type(out)) or operand is out or is_same_view(operand, out)
    return operand if is_safe else apart(operand, out)


def _recorded(operation: Operation, terms: Sequence[Any], result: "Tensor") -> "Tensor":
    readable = (*terms, result)
    edges = [
        (term, rule, *[readable[position] for position in reads])
        for term, (rule, *reads) in zip(terms, operation.gradients, strict=False)
        if isinstance(term, Dense) and term._history is not None
    ]
    return record(result, *edges)


def _result_dtype(operation: Operation, dtype: DType) -> DType:
    if operation.result == "bool":
        return dtypes.bool_
    return np.finfo(dtype).dtype if operation.result == "real" and dtype.kind == "c" else dtype


def _require_own_shape(operation: Operation, array: Array, shape: tuple[int, ...]) -> None:
    if shape != array.shape:
        raise ValueError(
            f"{operation.name} gives shape {shape}, which cannot be stored in place "
            f"in a tensor of shape {array.shape}"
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
