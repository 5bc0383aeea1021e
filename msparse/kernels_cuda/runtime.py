"""The one place that imports CuPy and Numba's CUDA target, and the GPUs that they see."""

import functools
import threading
import warnings
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

if "row_stack" not in vars(np):  # NumPy 2.5 dropped it, and numba-cuda needs it
    vars(np)["row_stack"] = np.vstack

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # numba-cuda's own use of NumPy 2.5
    from numba import cuda

__all__ = ["BLOCK", "SHARED_BYTES", "WARP", "cuda", "cupy", "device_function"]

WARP = 32
BLOCK = 256
SHARED_BYTES = 48 << 10  # what every GPU gives a block without being asked
_OLDEST_CAPABILITY = 7, 5

# Not cuda.jit(lto=False): the decorator that it returns forgets the option.
device_function = functools.partial(cuda.jit, device=True, lto=False)


def device_count() -> int:
    """Raises RuntimeError if there is no usable driver."""
    count = cupy.cuda.runtime.getDeviceCount()
    if not cuda.is_available():
        raise RuntimeError("Numba finds no CUDA driver or no NVVM compiler")
    return count


@functools.cache
def require_supported(index: int) -> None:
    """Raises RuntimeError if that GPU is too old. Asking makes no context on it."""
    card = cupy.cuda.runtime.getDeviceProperties(index)
    if (card["major"], card["minor"]) < _OLDEST_CAPABILITY:
        raise RuntimeError(
            f"cuda:{index}, a {card['name'].decode()}, has compute capability "
            f"{card['major']}.{card['minor']}, but msparse needs "
            f"{'.'.join(map(str, _OLDEST_CAPABILITY))} or later"
        )


class _Thread(threading.local):
    stayed: tuple[int, int] | None = None  # the GPU that it stayed on, and the one it came from


_thread = _Thread()
_with_context: set[int] = set()


def current_device() -> int:
    return cupy.cuda.runtime.getDevice()


def chosen_device() -> int:
    """The GPU that a plain "cuda" names: the current one, had `on_device` always gone back."""
    current, stayed = current_device(), _thread.stayed
    return stayed[1] if stayed and stayed[0] == current else current


def on_device(index: int) -> Any:
    """A scope in which CuPy allocates, and kernels run, on that GPU."""
    return _DeviceScope(index)


class _DeviceScope:
    """Making a GPU current gives it a context, which takes hundreds of megabytes.

    So, as in PyTorch, the thread does not go back to a GPU that has none.
    """

    __slots__ = ("_index", "_previous", "_stayed")

    def __init__(self, index: int) -> None:
        self._index = index

    def __enter__(self) -> None:
        self._previous, self._stayed, _thread.stayed = current_device(), _thread.stayed, None
        # The current GPU may be so only by default, with no context bound to this thread.
        cupy.cuda.runtime.setDevice(self._index)

    def __exit__(self, *_: object) -> None:
        _thread.stayed = self._stayed
        if self._previous == self._index:
            return
        if _has_context(self._previous):
            cupy.cuda.runtime.setDevice(self._previous)
        else:
            _thread.stayed = self._index, self._previous


def _has_context(index: int) -> bool:
    """True also if the driver cannot tell."""
    if index not in _with_context:
        status, _, is_active = driver.cuDevicePrimaryCtxGetState(index)
        if is_active or status != driver.CUresult.CUDA_SUCCESS:
            _with_context.add(index)
    return index in _with_context


def synchronize(index: int) -> None:
    if _has_context(index):
        with on_device(index):
            cupy.cuda.Device().synchronize()
