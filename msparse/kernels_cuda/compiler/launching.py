"""Launching kernels as CuPy launches its own. Numba's dispatcher costs more than a product."""

import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from msparse.kernels_cuda.compiler import cubins
from msparse.kernels_cuda.runtime import BLOCK, cuda, cupy, current_device


class Kernel:
    """A `cuda.jit` function, and its loaded code for each GPU and each set of argument types."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.jitted = cuda.jit(function, lto=False)
        self.constants: tuple[Hashable, ...] = ()  # what its factory specialised it for
        self._loaded: dict[tuple[object, ...], Callable[..., None]] = {}

    def launch(self, threads: int, *arguments: object, block: int = BLOCK, shared: int = 0) -> None:
        """Run at least `threads` threads, in whole blocks, on CuPy's current stream.

        An argument is an array, a number, None, or a named tuple of those. Arrays arrive as
        pointers, which have no length. Each block gets `shared` bytes of shared memory.
        """
        if not threads:
            return
        parameters: list[object] = []
        for argument in arguments:
            if isinstance(argument, tuple):  # Numba makes a parameter of each field
                parameters += argument
            else:
                parameters.append(argument)
        kinds: list[object] = [current_device()]
        for parameter in parameters:
            if not isinstance(parameter, cupy.ndarray):
                kinds.append(type(parameter))
            elif parameter._c_contiguous:  # `flags` builds an object, and takes ten times as long
                kinds.append(parameter.dtype)
            else:
                raise ValueError("an array that is not contiguous reached a CUDA kernel")
        if (loaded := self._loaded.get(tuple(kinds))) is None:
            loaded = self._loaded[tuple(kinds)] = self._load(arguments, parameters)
        loaded((-(-threads // block),), (block,), tuple(parameters), shared)

    def _load(
        self, arguments: Sequence[object], parameters: Sequence[object]
    ) -> Callable[..., None]:
        signature = [cubins.numba_type(argument) for argument in arguments]
        name, cubin = cubins.cubin_for(self.jitted.py_func, self.constants, signature)
        module = cupy.cuda.Module()
        module.load(cubin)
        loaded = module.get_function(name)
        if not any(isinstance(parameter, np.complexfloating) for parameter in parameters):
            return loaded
        return lambda grid, block, given, shared: loaded(grid, block, _split_complex(given), shared)


def _split_complex(parameters: Sequence[object]) -> tuple[object, ...]:
    """Numba makes two parameters of a complex number."""
    parts: list[object] = []
    for given in parameters:
        parts += (given.real, given.imag) if isinstance(given, np.complexfloating) else (given,)
    return tuple(parts)


def kernel_factory(build: Callable[..., Kernel]) -> Callable[..., Kernel]:
    """Cache a function that specialises a kernel. Its arguments are part of the key on disk."""

    @functools.cache
    @functools.wraps(build)
    def factory(*constants: Hashable) -> Kernel:
        kernel = build(*constants)
        kernel.constants = constants
        return kernel

    return factory
