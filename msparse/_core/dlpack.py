"""Memory lent to other libraries and borrowed from them, by DLPack or the CUDA array interface."""

from __future__ import annotations

from typing import Any

import numpy as np

from msparse._base import cuda_loader
from msparse._base.arrays import Array
from msparse._base.devices import CPU, gpu
from msparse._base.imports import is_instance_if_loaded
from msparse._core.backends import copied, device_of, is_gpu_array, kernels_of, working_on
from msparse._core.handles import Dense
from msparse._core.operands import from_array, is_python_data

# DLPack's numbers for kinds of memory.
HOST, CUDA, PINNED_HOST, CUDA_MANAGED = 1, 2, 3, 13


def dlpack_device(array: Array) -> tuple[int, int]:
    index = device_of(array).index
    return (HOST, 0) if index is None else (CUDA, index)


def obstacle_to_lending(array: Array) -> str | None:
    """Why another library must get a copy of `array`, if it must."""
    if not kernels_of(array).is_writable(array):
        return "it is read-only, which PyTorch and CuPy would ignore"
    if any(stride < 0 for stride in array.strides):
        return "it has a negative stride, which PyTorch cannot represent"
    is_on_host = device_of(array) is CPU
    if is_on_host and not (
        array.flags.aligned and all(stride % array.itemsize == 0 for stride in array.strides)
    ):
        return "its elements are not aligned"
    return None


def lendable(array: Array) -> Array:
    """`array`, or a copy if it cannot be lent."""
    return copied(array) if obstacle_to_lending(array) else array


def from_dlpack(data: Any) -> Array:
    """The memory of `data`, on the device where it lies."""
    if not (hasattr(data, "__dlpack__") and hasattr(data, "__dlpack_device__")):
        raise TypeError(f"a {type(data).__name__} does not support DLPack")
    if is_torch := is_instance_if_loaded(data, "torch", "Tensor"):
        # PyTorch would export a lazily negated tensor without its sign. The view holds the storage
        # even if `set_` gives the tensor another.
        data = data.resolve_conj().resolve_neg()[...]
    kind, index = data.__dlpack_device__()
    if kind in (HOST, PINNED_HOST):
        array = _imported(np, data)
        if is_torch:
            data.numpy()  # from now on, PyTorch refuses to resize this memory
        return array
    if kind not in (CUDA, CUDA_MANAGED):
        raise ValueError(f"the data is on neither the CPU nor a CUDA GPU, but DLPack device {kind}")
    cupy = cuda_loader.load().xp
    with working_on(gpu(index)):
        return _imported(cupy, data)


def _imported(library: Any, data: Any) -> Array:
    if "bfloat16" in str(getattr(data, "dtype", "")):
        raise TypeError("msparse has no bfloat16: convert the data to float32")
    return from_array(library.from_dlpack(data), "the data")


def borrowed(data: Any) -> Any:
    """`data` as an array, if only one of the two protocols can reach it. Otherwise `data`."""
    if isinstance(data, Dense | np.ndarray) or is_python_data(data) or is_gpu_array(data):
        return data
    if hasattr(data, "__dlpack_device__") and (
        not hasattr(data, "__array__") or hasattr(data, "__cuda_array_interface__")
    ):
        return from_dlpack(data)
    if hasattr(data, "__cuda_array_interface__"):
        return _from_cuda_interface(data)
    return data


def _from_cuda_interface(data: Any) -> Array:
    backend = cuda_loader.load()
    array = from_array(backend.xp.asarray(data), "the data")
    _, is_read_only = data.__cuda_array_interface__["data"]
    return backend.read_only(array) if is_read_only else array
