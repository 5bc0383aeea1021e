"""Running a pointwise operation on tensors: into a new one, into `out`, or in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Protocol, Self, cast, overload

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.memory import UNCHECKED_ELEMENTS
from msparse._core.autograd.graph import is_recording, record
from msparse._core.autograd.views import before_write, deliver, note_write, overwrite, prepare_write
from msparse._core.backends import apart, device_of, is_same_view, kernels_for, working_on
from msparse._core.construction import device_of_parts
from msparse._core.handles import AnyDense, Dense, Operand, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.pointwise.promotion import (
    NO_AXES,
    NUMBER,
    WITH_AXES,
    broadcast_shape,
    host_function,
    plain_number,
    promoted,
)
from msparse._dense.pointwise.table import Operation
from msparse.kernels_cpu.sharing import LARGE_BYTES, elementwise, is_large

_SMALL_ELEMENTS = LARGE_BYTES // dtypes.complex128.itemsize
_FLOATS = (float, np.floating)
_SHORT_INT, _LONG_INT = (NUMBER, dtypes.int8), (NUMBER, dtypes.int32)  # ranked Python ints


@scoped
def apply(operation: Operation, *operands: Operand, out: Tensor | None = None) -> Tensor:
    """The result of `operation` on tensors, arrays, lists and numbers."""
    if out is not None:
        result = _evaluate(operation, operands, out)
        return result if result is out else deliver(result, out)
    if plain := _plain_call(operation, operands):
        function, arrays = plain
        try:
            array = function(*arrays)
        except ValueError:
            broadcast_shape(operation.name, operands)  # for its clearer message
            raise
        result = wrap(array if type(array) is np.ndarray else np.asarray(array))
        if is_recording(*operands):
            _recorded(operation, [*map(plain_number, operands)], result)
        return result
    return _evaluate(operation, operands, None)


class _Method(Protocol):
    def __call__(self, *, out: Tensor | None = None) -> Tensor: ...


class _Function(Protocol):
    """The type of a function of one operand, which can also serve as a method."""

    def __call__(self, input: Operand, *, out: Tensor | None = None) -> Tensor: ...
    @overload
    def __get__(self, tensor: None, owner: type, /) -> Self: ...
    @overload
    def __get__(self, tensor: Dense, owner: type, /) -> _Method: ...


def function_of(operation: Operation) -> _Function:
    """The public function for an operation of one operand."""

    def function(input: Operand, *, out: Tensor | None = None) -> Tensor:
        return apply(operation, input, out=out)

    function.__name__ = function.__qualname__ = operation.name
    function.__doc__ = f"Map each element `v` to {operation.summary}."
    return function


@scoped
def update(operation: Operation, target: AnyDense, *others: Operand) -> AnyDense:
    """Replace the elements of `target` with the result of `operation` on it and `others`."""
    array = target._array
    if prepare_write(target, *others):
        old = before_write(target)
        result = apply(operation, old, *(old if other is target else other for other in others))
    elif plain := _plain_call(operation, (target, *others), in_place=True):
        return _filled(target, operation, np, plain[1])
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
    operation: Operation, operands: Sequence[object], out: Dense | None, in_place: bool = False
) -> Tensor:
    """The general case. It fills and returns `out` if the result can go straight there."""
    operands = [plain_number(operand) for operand in operands]
    device = device_of_parts(*operands)
    kernels = kernels_for(device)
    with working_on(device):
        terms, dtype = promoted(operation, operands, device)
        shape, dtype = broadcast_shape(operation.name, terms), _result_dtype(operation, dtype)
        arrays = [term._array if isinstance(term, Dense) else term for term in terms]
        if in_place and out is not None:
            _require_own_shape(operation, out._array, shape)
        if (
            isinstance(out, Dense)
            and (out._array.shape, out._array.dtype) == (shape, dtype)
            and device_of(out._array) is device
            and not is_recording(out, *terms)
        ):
            prepare_write(out)
            return cast(Tensor, _filled(out, operation, kernels.xp, arrays))
        kernels.require_room(shape, dtype)
        array = kernels.xp.asarray(elementwise(_function(operation, kernels.xp), *arrays))
        result = wrap(array if array.dtype == dtype else kernels.cast(array, dtype))
        return _recorded(operation, terms, result) if is_recording(*terms) else result


def _function(operation: Operation, xp: ModuleType) -> Callable[..., Array]:
    if xp is np:
        return operation.on_host
    compute = operation.compute
    return getattr(xp, compute) if isinstance(compute, str) else functools.partial(compute, xp)


def _filled(
    out: AnyDense, operation: Operation, xp: ModuleType, arrays: Sequence[Array]
) -> AnyDense:
    function, target = _function(operation, xp), out._array
    if xp is not np:  # CuPy misses the overlap of arrays that were borrowed separately
        arrays = [_readable(array, target) for array in arrays]
    # A formula may refuse integers, as when it divides by 0, and must then have written nothing.
    if is_large(target) and (isinstance(operation.compute, str) or target.dtype.kind in "fc"):
        elementwise(function, *arrays, out=target)
    elif (result := function(*arrays, out=target)) is not target:
        target[...] = result
    note_write(out)
    return out


def _readable(operand: Array, out: Array) -> Array:
    """`operand`, or a copy of it if writing to `out` could change elements not yet read."""
    is_safe = not isinstance(operand, type(out)) or operand is out or is_same_view(operand, out)
    return operand if is_safe else apart(operand, out)


def _recorded(operation: Operation, terms: Sequence[object], result: Tensor) -> Tensor:
    readable = (*terms, result)
    edges = [
        (term, rule.function, *[readable[position] for position in rule.reads])
        for term, rule in zip(terms, operation.gradients, strict=False)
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


def _plain_call(
    operation: Operation, operands: Sequence[object], in_place: bool = False
) -> tuple[Callable[..., Array], list[Array]] | None:
    """A function and its arguments, if one call of NumPy on the host can do all the work.

    The result must be too small to need a check of memory. In place, it must have the shape and
    the dtype of the first operand.
    """
    arrays: list[Array] = []
    ranked = []
    shape, most_elements, default = None, 1, dtypes.default_dtype("f")
    for operand in operands:
        if isinstance(operand, Dense):
            operand = operand._array
            if type(operand) is not np.ndarray:
                return None
            if (extents := operand.shape) != shape:
                if in_place and shape is not None:
                    return None
                shape = extents
                most_elements *= operand.size
            ranked.append((WITH_AXES if shape else NO_AXES, operand.dtype))
        elif isinstance(operand, _FLOATS):
            operand = float(operand)
            ranked.append((NUMBER, default))
        elif type(operand) is int and -(2**31) <= operand < 2**31:
            ranked.append(_SHORT_INT if -128 <= operand < 128 else _LONG_INT)
        else:
            return None
        arrays.append(operand)
    function = host_function(operation, default, *ranked)
    if function is None or most_elements > UNCHECKED_ELEMENTS:
        return None
    if function is not operation.on_host and (in_place or is_recording(*operands)):
        return None  # it casts as it goes
    is_small = most_elements < _SMALL_ELEMENTS
    return function if is_small else functools.partial(elementwise, function), arrays
