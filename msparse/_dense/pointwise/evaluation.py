"""Running a pointwise operation on tensors: into a new one, into `out`, or in place."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._core.autograd.graph import is_recording, node_of, record
from msparse._core.autograd.views import before_write, deliver, note_write, overwrite, prepare_write
from msparse._core.backends import apart, device_of, is_same_view, kernels_for, working_on
from msparse._core.construction import device_of_parts
from msparse._core.handles import Dense, Tensor, wrap
from msparse._dense.pointwise.operation import Operation
from msparse._dense.pointwise.promotion import broadcast_shape, plain_number, promoted
from msparse._dense.pointwise.shortcut import computed_in_floats, plain_arrays

_Target = TypeVar("_Target", bound=Dense)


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
