"""The kernels that serve each device, and moving arrays between devices."""

import contextlib

import numpy as np

from msparse import kernels_cpu
from msparse._base import cuda_loader
from msparse._base.arrays import Array, DType
from msparse._base.backend import Backend
from msparse._base.devices import CPU, Device, gpu
from msparse._base.imports import is_instance_if_loaded

_NO_SWITCH = contextlib.nullcontext()


def device_of(array: Array) -> Device:
    return CPU if type(array) is np.ndarray else gpu(array.device.id)


def kernels_for(device: Device) -> Backend:
    return kernels_cpu if device is CPU else cuda_loader.load()


def kernels_of(array: Array) -> Backend:
    return kernels_cpu if type(array) is np.ndarray else cuda_loader.load()


def is_gpu_array(data: object) -> bool:
    """Whether `data` is a CuPy array, in which case the back end is loaded to serve it."""
    return is_instance_if_loaded(data, "cupy", "ndarray") and bool(cuda_loader.load())


def working_on(device: Device) -> contextlib.AbstractContextManager[object]:
    """A context in which new arrays and launches go to `device`."""
    return _NO_SWITCH if device is CPU else cuda_loader.load().on_device(device.index or 0)


def to_host(array: Array) -> Array:
    with working_on(device_of(array)):
        return kernels_of(array).to_host(array)


def transfer(array: Array, device: Device) -> Array:
    """`array` if it is on `device`, or else a copy there."""
    if device_of(array) is device:
        return array
    with working_on(device):
        return kernels_for(device).from_host(to_host(array))


def require_device(array: Array, device: Device, what: str) -> None:
    if (found := device_of(array)) is not device:
        raise ValueError(
            f"{what} is on {found}, but the operation runs on {device}: move it with .to()"
        )


def in_dtype(array: Array, dtype: DType) -> Array:
    return array if array.dtype == dtype else kernels_of(array).cast(array, dtype)


def contiguous_in(array: Array, dtype: DType) -> Array:
    return kernels_of(array).contiguous(in_dtype(array, dtype))


def copied(array: Array) -> Array:
    """A writable, contiguous copy."""
    with working_on(device_of(array)):
        return kernels_of(array).cast(array, array.dtype)


def apart(array: Array, target: Array) -> Array:
    """`array`, or a copy of it if a write to `target` might change it."""
    return array.copy() if kernels_of(array).may_overlap(array, target) else array


def is_same_view(first: Array, second: Array) -> bool:
    kernels = kernels_of(first)
    layouts = [(it.shape, it.strides, it.dtype, kernels.address_of(it)) for it in (first, second)]
    return layouts[0] == layouts[1]
