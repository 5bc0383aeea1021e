"""The one place that imports CuPy and Numba's CUDA target, and that launches kernels."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

if "row_stack" not in vars(np):  # NumPy 2.5 dropped it, but numba-cuda compiles nothing without
    vars(np)["row_stack"] = np.vstack

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # numba-cuda's own use of NumPy 2.5
    from numba import cuda

__all__ = ["BLOCK", "FACTORIES", "WARP", "cuda", "cupy", "device_function", "kernel", "launch"]

WARP = 32
BLOCK = 256
FACTORIES: list[Callable[..., Any]] = []

_LEGACY_STREAM = 1  # the null stream, by the name that DLPack allows
_BLOCKS_WITHOUT_WARNING = 128

# Without link-time optimisation, a GPU runs the very code that the tests assemble and inspect.
kernel = cuda.jit(lto=False)
device_function = cuda.jit(device=True, lto=False)


def kernel_factory(build: Callable[..., Any]) -> Callable[..., Any]:
    """Cache a function that specialises a kernel. Tests recompile kernels from their `recipe`."""

    @functools.cache
    @functools.wraps(build)
    def factory(*arguments: Any) -> Any:
        specialised = build(*arguments)
        specialised.recipe = build.__module__, build.__name__, arguments
        return specialised

    FACTORIES.append(factory)
    return factory


def launch(specialised: Any, threads: int, *arguments: Any) -> None:
    """Run at least `threads` threads, in whole warps, on CuPy's current stream.

    None, which Numba cannot pass, arrives as 0: the kernel must be specialised not to use it.
    """
    if not threads:
        return
    if any(isinstance(argument, np.ndarray) for argument in arguments):
        raise TypeError("a host array reached a CUDA kernel, and Numba would copy it both ways")
    block_size = min(BLOCK, -(-threads // WARP) * WARP)
    blocks = -(-threads // block_size)
    stream = _numba_stream(cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr)
    if blocks >= _BLOCKS_WITHOUT_WARNING:
        configured = specialised[blocks, block_size, stream]
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size")
            configured = specialised[blocks, block_size, stream]
    configured(*(0 if argument is None else argument for argument in arguments))


@functools.lru_cache(maxsize=64)
def _numba_stream(device: int, handle: int) -> Any:
    """The same object each time, since Numba caches launch configurations by it."""
    return cuda.external_stream(handle or _LEGACY_STREAM)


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
