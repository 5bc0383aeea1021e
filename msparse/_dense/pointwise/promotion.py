"""Bringing the operands of a pointwise operation to one device and one dtype, as PyTorch does."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import Device
from msparse._core.autograd.graph import is_recording
from msparse._core.backends import device_of, is_gpu_array, kernels_for
from msparse._core.construction import dense_from
from msparse._core.handles import Dense, Operand, Tensor, wrap
from msparse._core.operands import PYTHON_DATA, as_dense, is_python_data
from msparse._dense.pointwise.table import Operation

_KIND_OF_NUMBER = {bool: "b", int: "i", float: "f", complex: "c"}
_OPERANDS = (Dense, *PYTHON_DATA, np.ndarray, np.number, np.bool_)

# An operand's rank in promotion. Those of a later rank can only raise the category of the dtype.
WITH_AXES, NO_AXES, NUMBER = range(3)
Ranked: TypeAlias = tuple[int, DType]


def is_operand(data: object) -> TypeGuard[Operand]:
    return isinstance(data, _OPERANDS) or is_gpu_array(data)


def plain_number(data: object) -> Any:
    """A built-in number for any scalar, NumPy's included. Anything else stays as it is."""
    if isinstance(data, Dense) or type(data) in _KIND_OF_NUMBER:
        return data
    if isinstance(data, np.bool_):
        return bool(data)
    if isinstance(data, int | np.integer):
        return int(data)
    if isinstance(data, float | np.floating):
        return float(data)
    return complex(data) if isinstance(data, complex | np.complexfloating) else data


def as_factor(data: object, name: str) -> Any:
    """A number, which may come as a constant tensor with no axes."""
    if type(data) in _KIND_OF_NUMBER:
        return data
    if isinstance(data, Dense) and not data._array.ndim and not is_recording(data):
        return data._array.item()
    if type(number := plain_number(data)) not in _KIND_OF_NUMBER:
        raise TypeError(f"{name} must be a number, not {type(data).__name__}")
    return number


def as_real(data: object, name: str) -> float:
    if isinstance(number := as_factor(data, name), complex):
        raise TypeError(f"{name} must be real, not {number}")
    return float(number)


def as_tensors(named: Sequence[tuple[str, Any]], device: Device) -> list[Tensor]:
    """Operands as tensors on `device`. Lists go straight to the others' common dtype."""
    parts = [data if is_python_data(data) else as_dense(data, what, device) for what, data in named]
    found = [part._array.dtype for part in parts if isinstance(part, Dense)]
    if len(found) == len(parts):
        return parts
    beside = functools.reduce(dtypes.promote, found) if found else None
    return [as_dense(data, what, device, beside) for what, data in named]


def promoted(
    operation: Operation, operands: Sequence[object], device: Device
) -> tuple[list[Any], DType]:
    """Tensors and NumPy scalars that are ready to compute with, and the dtype they promote to."""
    masks, operands = operands[: operation.has_mask], operands[operation.has_mask :]
    terms = _as_terms(operands, f"an operand of {operation.name}", device)
    dtype = _operation_dtype(operation, *map(_ranked, terms))
    if operation.factor and not (
        type(factor := terms[-1]) is int or dtypes.can_cast(_ranked(factor)[1], dtype)
    ):
        raise TypeError(f"{operation.factor}={factor} cannot scale {dtype} tensors")
    working = dtypes.arithmetic_dtype(dtype) if operation.scales else dtype
    if working is not dtype and all(isinstance(term, Dense) and term._array.ndim for term in terms):
        working = dtype
    terms = [
        term if isinstance(term, Dense) else _scalar(operation, term, working) for term in terms
    ]
    if not any(isinstance(term, Dense) for term in terms):
        terms[0] = wrap(kernels_for(device).xp.asarray(terms[0]))
    if _needs_casts(operation, terms, working):
        terms = [
            dense_from(term, working, None, copy=False) if isinstance(term, Dense) else term
            for term in terms
        ]
    return [*masks, *terms], dtype


@functools.lru_cache(maxsize=1024)
def host_function(
    operation: Operation, default: DType, *ranked: Ranked
) -> Callable[..., Array] | None:
    """The function that takes NumPy arrays and Python numbers like these without `promoted`.

    It is `operation.on_host`, a ufunc that casts to floats as it goes, or None if neither will do.
    An int is ranked with a dtype that holds it. `default`, the default dtype, only keys the cache.
    """
    ranked = ranked[operation.has_mask :]
    arrays = {dtype for rank, dtype in ranked if rank != NUMBER}
    numbers = {dtype for rank, dtype in ranked if rank == NUMBER}
    try:
        dtype = _operation_dtype(operation, *ranked)
    except TypeError:
        return None
    if not arrays or dtype == dtypes.float16:
        return None
    if dtype.kind not in "fc" and not all(np.can_cast(number, dtype) for number in numbers):
        return None
    if len(ranked) > 2 and ranked[1][0] == NUMBER and (operation.factor or ranked[0][0] == NUMBER):
        return None  # the formula would combine two numbers first, and not in `dtype`
    if arrays == {dtype}:
        return operation.on_host
    if dtype.kind == "f" and operation.result == "same" and isinstance(operation.compute, str):
        return functools.partial(operation.on_host, dtype=dtype)
    return None


def broadcast_shape(name: str, terms: Sequence[object]) -> Shape:
    shapes = [term._array.shape for term in terms if isinstance(term, Dense)]
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    extents = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(extents) - len(shape)):
            if extents[axis] == 1:
                extents[axis] = extent
            elif extent not in (1, extents[axis]):
                listed = " and ".join(map(str, shapes))
                raise ValueError(f"{name} cannot broadcast shapes {listed} together")
    return tuple(extents)


def _as_terms(operands: Sequence[object], what: str, device: Device) -> list[Any]:
    """Numbers and tensors. Lists come last, as they take their dtype from the others."""
    for term in operands:
        is_ready = isinstance(term, Dense) and device_of(term._array) is device
        if not is_ready and type(term) not in _KIND_OF_NUMBER:
            break
    else:
        return list(operands)
    terms = [term if is_python_data(term) else as_dense(term, what, device) for term in operands]
    if any(isinstance(term, list | tuple | range) for term in terms):
        found = [term._array.dtype for term in terms if isinstance(term, Dense)]
        beside = functools.reduce(dtypes.promote, found) if found else None
        return [
            term if type(term) in _KIND_OF_NUMBER else as_dense(term, what, device, beside)
            for term in terms
        ]
    return terms


def _ranked(term: object) -> Ranked:
    if isinstance(term, Dense):
        return WITH_AXES if term._array.ndim else NO_AXES, term._array.dtype
    return NUMBER, dtypes.default_dtype(_KIND_OF_NUMBER[type(term)])


@functools.lru_cache(maxsize=1024)
def _common_dtype(*ranked: Ranked) -> DType:
    by_rank: dict[int, DType] = {}
    for rank, dtype in ranked:
        by_rank[rank] = dtypes.promote(by_rank[rank], dtype) if rank in by_rank else dtype
    common, *higher_ranks = (by_rank[rank] for rank in sorted(by_rank, reverse=True))
    for dtype in higher_ranks:
        common = dtypes.promote_scalar(dtype, common)
    return common


def _operation_dtype(operation: Operation, *ranked: Ranked) -> DType:
    dtype = _common_dtype(*(ranked[:-1] if operation.factor else ranked))
    if dtype.kind not in operation.kinds:
        if not operation.lifts_to or dtype.kind == "c":
            raise TypeError(f"{operation.name} is not defined for {dtype} tensors")
        dtype = dtypes.default_dtype(operation.lifts_to)
    return dtype


@functools.cache
def _range_of(dtype: DType) -> range:
    return range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def _scalar(operation: Operation, number: Any, dtype: DType) -> Any:
    if dtype.kind in "iu" and number not in (held := _range_of(dtype)):
        if operation.result == "bool":  # every element compares with it as with an infinity
            return np.float32(math.inf if number > 0 else -math.inf)
        if operation.wraps and -(2**63) <= number < 2**64:
            number = (number - held.start) % (held.stop - held.start) + held.start
    try:
        return dtype.type(number)
    except OverflowError:
        raise ValueError(f"an operand of {operation.name} does not fit in {dtype}") from None


def _needs_casts(operation: Operation, terms: Sequence[Dense | np.generic], dtype: DType) -> bool:
    """Whether to cast the tensors first. A ufunc that reaches `dtype` by itself saves that pass."""
    found = {term._array.dtype for term in terms if isinstance(term, Dense)}
    if found == {dtype}:
        return False
    if operation.result == "bool":
        kinds = {(term._array if isinstance(term, Dense) else term).dtype.kind for term in terms}
        return not kinds <= set("biu")  # integers of any two dtypes compare exactly
    if not isinstance(operation.compute, str) or is_recording(*terms):
        return True
    return dtype not in found or np.result_type(*found) != dtype
