"""Bringing the arrays that SciPy passes into the form that a twin takes."""

import functools
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._core.backends import contiguous_in
from msparse.kernels_cpu.scipy_routines.arguments import UnsuitableError

_INDEX_DTYPES = frozenset({dtypes.int32, dtypes.int64})
_VALUE_DTYPES = dtypes.VALUE_DTYPES - {dtypes.float16}


def preparing(twin: Callable[..., Any]) -> Callable[..., Any]:
    """Convert a twin's arguments as their annotations say. Like SciPy, it copies odd inputs."""
    *hints, _ = typing.get_type_hints(twin, include_extras=True).values()
    kinds = {at: hint.__metadata__[0] for at, hint in enumerate(hints) if hint is not int}
    numbers = [at for at in range(len(hints)) if at not in kinds]
    indices = [at for at, kind in kinds.items() if kind.holds_indices]
    groups = (indices, _INDEX_DTYPES), ([at for at in kinds if at not in indices], _VALUE_DTYPES)

    @functools.wraps(twin)
    def call(*given: Any) -> Any:
        arguments = list(given)
        for at in numbers:
            arguments[at] = int(given[at])
        for positions, supported in groups:
            arrays = [np.asarray(given[at]) for at in positions]
            dtype = _common_dtype(arrays, supported)
            for at, array in zip(positions, arrays, strict=True):
                arguments[at] = _flat(array, dtype, kinds[at].is_written)
        return twin(*arguments)

    return call


def _common_dtype(arrays: list[Array], supported: frozenset[DType]) -> Any:
    found = {array.dtype for array in arrays}
    if not found <= supported:
        raise UnsuitableError(f"dtype {min(found - supported, key=str)}")
    return np.result_type(*found) if len(found) > 1 else next(iter(found), None)


def _flat(array: Array, dtype: DType, is_written: bool) -> Array:
    if not (array.flags.carray and array.dtype == dtype):
        if is_written:
            raise UnsuitableError("a result that is read-only, strided or of another dtype")
        array = contiguous_in(array, dtype)
    return array if array.ndim == 1 else array.reshape(-1)
