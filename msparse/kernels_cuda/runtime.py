"""The one place that imports CuPy and Numba's CUDA target, and the GPUs that they see."""

import functools
import warnings
from typing import Any

import cupy
import numpy as np

if "row_stack" not in vars(np):  # NumPy 2.5 dropped it, and numba-cuda needs it
    vars(np)["row_stack"] = np.vstack

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # numba-cuda's own use of NumPy 2.5
    from numba import cuda

__all__ = ["BLOCK", "SHARED_BYTES", "WARP", "cuda", "cupy", "device_function"]

WARP = 32
BLOCK = 256
SHARED_BYTES = 48 << 10  # what every GPU gives a block without being asked

# Not cuda.jit(lto=False): the decorator that it returns forgets the option.
device_function = functools.partial(cuda.jit, device=True, lto=False)


def device_count() -> int:
    """Raises RuntimeError if there is no usable driver."""
    count = cupy.cuda.runtime.getDeviceCount()
    if not cuda.is_available():
        raise RuntimeError("Numba finds no CUDA driver or no NVVM compiler")
    return count


def current_device() -> int:
    return cupy.cuda.runtime.getDevice()


def on_device(index: int) -> Any:
    """A context in which CuPy allocates, and kernels run, on that GPU."""
    return cupy.cuda.Device(index)


def synchronize(index: int) -> None:
    cupy.cuda.Device(index).synchronize()
