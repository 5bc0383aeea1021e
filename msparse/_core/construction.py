"""Tensors from what callers pass to constructors."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.devices import CPU, Device, DeviceLike, resolve
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import (
    device_of,
    is_gpu_array,
    kernels_for,
    kernels_of,
    transfer,
    working_on,
)
from msparse._core.handles import AnySparse, Dense, Tensor, wrap, wrap_like
from msparse._core.operands import (
    as_dense,
    as_kept,
    from_array,
    from_python,
    is_python_data,
    refuse_lost_gradients,
)
from msparse.kernels_cpu.sharing import assign


def has_device(data: object) -> bool:
    """Whether `data` stays where it is when no device is named. Host data goes to the default."""
    return isinstance(data, Dense) or is_gpu_array(data)


def device_of_parts(*parts: object) -> Device:
    """The device of the first part that has one. Lists have none."""
    for part in parts:
        if not is_python_data(part):
            array = part._array if isinstance(part, Dense) else part
            return device_of(array) if has_device(part) else CPU
    return resolve(None)


def dense_from(
    data: object, dtype: DTypeLike | None, device: DeviceLike | None, *, copy: bool
) -> Tensor:
    """A Tensor of `data`, which without `copy` shares its memory if nothing has to change."""
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if is_python_data(data):
        if not copy:
            refuse_lost_gradients(data, "the data")
        array, copy = from_python(data, "the data", dtype), False
        target = resolve(device)
    else:
        array = data._array if isinstance(data, Dense) else from_array(data, "the data")
        target = device_of(array) if device is None and has_device(data) else resolve(device)
    if device_of(array) != target:
        array, copy = transfer(array, target), False
    if copy or (dtype is not None and dtype != array.dtype):
        with working_on(target):
            array = kernels_of(array).cast(array, dtype or array.dtype)
    if not isinstance(data, Tensor):
        return wrap(array)
    if array is data._array:
        return data
    return record(wrap(array), (data, _transfer_gradient, device_of(data._array)))


@gradient_rule
def _transfer_gradient(gradient: Array, device: Device) -> Array:
    return transfer(gradient, device)


def as_input(data: object, what: str = "input") -> Tensor:
    """A lone dense operand: a tensor, an array where it lies, or lists on the default device."""
    return data if isinstance(data, Tensor) else as_dense(data, what, device_of_parts(data))


def as_viewed(data: object, what: str = "input") -> Tensor:
    """`as_input` for a function that returns a view. Another library's array is copied first."""
    return data if isinstance(data, Tensor) else as_kept(data, what, device_of_parts(data))


def filled(shape: tuple[int, ...], value: complex, dtype: DType, device: Device) -> Tensor:
    element = from_python(np.asarray(value).tolist(), "the fill value", dtype)[()]
    with working_on(device):
        return wrap(assign(kernels_for(device).empty(shape, dtype), element))


def index_array(data: object, name: str, device: Device) -> Array:
    array = as_dense(data, name, device)._array
    is_empty_list = is_python_data(data) and not array.size  # NumPy reads an empty list as floats
    return transfer(np.empty(array.shape, np.int64), device) if is_empty_list else array


def with_values(sparse: AnySparse, data: object) -> AnySparse:
    old = sparse._values._array
    values = as_kept(data, "values", sparse._pattern.device, old.dtype)
    if values._array.shape != old.shape:
        raise ValueError(f"values must have shape {old.shape}, not {values._array.shape}")
    return wrap_like(sparse, values)
