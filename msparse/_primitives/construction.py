"""Tensors from what callers pass to constructors."""

from typing import Any

import numpy as np

from msparse import _dtypes
from msparse._arrays import Array, DType
from msparse._core.backends import device_of, kernels_for, kernels_of, resolve, transfer
from msparse._core.handles import Dense, Sparse, wrap, wrap_sparse
from msparse._core.operands import as_dense, from_array, from_python, is_python_data
from msparse._devices import CPU, Device, DeviceLike


def device_of_parts(*parts: Any) -> Device:
    """The device of the first part that has one. Lists have none."""
    for part in parts:
        if not is_python_data(part):
            return device_of(part._array) if isinstance(part, Dense) else CPU
    return resolve(None)


def dense_from(data: Any, dtype: Any, device: DeviceLike | None, *, copy: bool) -> Any:
    """A Tensor of `data`, which without `copy` shares its memory if nothing has to change."""
    dtype = None if dtype is None else _dtypes.as_dtype(dtype)
    if is_python_data(data):
        array, copy = from_python(data, "the data", dtype), False
        target = resolve(device)
    else:
        array = data._array if isinstance(data, Dense) else from_array(data, "the data")
        target = device_of(array) if device is None and isinstance(data, Dense) else resolve(device)
    if device_of(array) != target:
        array, copy = transfer(array, target), False
    if copy or (dtype is not None and dtype != array.dtype):
        array = kernels_of(array).cast(array, dtype or array.dtype)
    return data if isinstance(data, Dense) and array is data._array else wrap(array)


def filled(shape: tuple[int, ...], value: Any, dtype: DType, device: Device) -> Any:
    array = kernels_for(device).empty(shape, dtype)
    array[...] = from_python(np.asarray(value).tolist(), "the fill value", dtype)[()]
    return wrap(array)


def index_array(data: Any, name: str, device: Device) -> Array:
    array = as_dense(data, name, device)._array
    return array.astype(_dtypes.int64) if is_python_data(data) and not array.size else array


def with_values(sparse: Sparse, data: Any) -> Any:
    old = sparse._values._array
    values = as_dense(data, "values", sparse._pattern.device, old.dtype)
    if values._array.shape != old.shape:
        raise ValueError(f"values must have shape {old.shape}, not {values._array.shape}")
    return wrap_sparse(sparse._pattern, values)
