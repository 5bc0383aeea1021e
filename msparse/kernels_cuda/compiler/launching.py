"""Launching kernels as CuPy launches its own. Numba's dispatcher costs more than a product."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from msparse.kernels_cuda.compiler import cubins
from msparse.kernels_cuda.runtime import BLOCK, cupy, current_device


class Kernel:
    """A `cuda.jit` function, and its loaded code for each GPU and each set of argument types."""

    def __init__(self, jitted: Any, recipe: tuple[Any, ...]) -> None:
        self._function, self._recipe = jitted.py_func, recipe
        self._loaded: dict[tuple[Any, ...], Callable[..., None]] = {}

    def launch(self, threads: int, *arguments: Any, block: int = BLOCK, shared: int = 0) -> None:
        """Run at least `threads` threads, in whole blocks, on CuPy's current stream.

        Arrays arrive as pointers, which have no length, and `is None` is settled while compiling.
        Each block gets `shared` bytes of shared memory.
        """
        if not threads:
            return
        key: list[Any] = [current_device()]
        for argument in arguments:
            if not isinstance(argument, cupy.ndarray):
                key.append(type(argument))
            elif argument.flags.c_contiguous:
                key.append(argument.dtype)
            else:
                raise ValueError("an array that is not contiguous reached a CUDA kernel")
        if (loaded := self._loaded.get(tuple(key))) is None:
            loaded = self._loaded[tuple(key)] = self._load(arguments)
        loaded((-(-threads // block),), (block,), arguments, shared)

    def _load(self, arguments: tuple[Any, ...]) -> Callable[..., None]:
        signature = [cubins.numba_type(argument) for argument in arguments]
        name, cubin = cubins.cubin_for(self._function, self._recipe, signature)
        module = cupy.cuda.Module()
        module.load(cubin)
        loaded = module.get_function(name)
        if not any(isinstance(argument, np.complexfloating) for argument in arguments):
            return loaded
        return lambda grid, block, given, shared: loaded(grid, block, _in_parts(given), shared)


def _in_parts(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Numba makes two parameters of a complex number."""
    parts: list[Any] = []
    for given in arguments:
        parts += (given.real, given.imag) if isinstance(given, np.complexfloating) else (given,)
    return tuple(parts)


def kernel_factory(build: Callable[..., Any]) -> Callable[..., Kernel]:
    """Cache a function that specialises a kernel. Its arguments are part of the key on disk."""

    @functools.cache
    @functools.wraps(build)
    def factory(*constants: Any) -> Kernel:
        return Kernel(build(*constants), (build.__module__, build.__name__, constants))

    return factory
