"""Machine code for a kernel, from the disk cache or else through Numba, NVVM and nvJitLink."""

import re
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter

import numpy as np

from msparse._base.compile_notice import note_compiled
from msparse._base.kernel_store import KernelStore, digest
from msparse.kernels_cuda.runtime import BLOCK, cuda, cupy, current_device, require_supported
from msparse.kernels_cuda.toolchain import releases

# isort: split
import numba_cuda
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype
from numba.misc.appdirs import user_cache_dir

store = KernelStore(
    "msparse.kernels_cuda", user_cache_dir("msparse", False), numba_cuda.__version__
)


def stored_type(element: types.Type) -> types.Type:
    """The type of an element in memory. Numba's pointers cannot load a boolean."""
    return types.uint8 if element == types.boolean else element


def numba_type(argument: object) -> types.Type:
    """An array goes as a bare pointer: one parameter where Numba's arrays have seven."""
    if argument is None:
        return types.none
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types(list(map(numba_type, argument)), type(argument))
    if isinstance(argument, cupy.ndarray):
        return types.CPointer(stored_type(from_dtype(argument.dtype)))
    if isinstance(argument, int | np.generic):
        return from_dtype(np.dtype(type(argument)))
    raise TypeError(f"a kernel takes device arrays, ints and NumPy scalars, not {type(argument)}")


def cubin_for(
    function: Callable[..., None], constants: tuple[Hashable, ...], signature: Sequence[types.Type]
) -> tuple[str, bytes]:
    """The name and the code, for the current GPU, of a kernel specialised for `constants`."""
    require_supported(current_device())  # borrowed arrays come here without naming a device
    architecture = cupy.cuda.Device().compute_capability
    source = function.__module__, function.__qualname__
    identity = digest(source, constants, signature, architecture, releases())
    name = f"msparse_{function.__name__}_{identity[:16]}"
    if (cubin := store.read(f"{name}.cubin")) is None:
        started = perf_counter()
        cubin = assemble(compile_ptx(function, signature, name, architecture), architecture)
        note_compiled(function.__name__, perf_counter() - started)
        store.write(f"{name}.cubin", cubin)
    return name, cubin


def compile_ptx(
    function: Callable[..., None], signature: Sequence[types.Type], name: str, architecture: str
) -> str:
    # With no bounds, the assembler saves registers by making each load wait for the one before.
    options = {"cc": divmod(int(architecture), 10), "launch_bounds": (BLOCK, 1)}
    ptx, _ = cuda.compile_ptx(function, tuple(signature), **options)
    (mangled,) = re.findall(r"\.entry\s+(\w+)", ptx)
    return ptx.replace(mangled, name)


def assemble(ptx: str, architecture: str) -> bytes:
    """nvJitLink does this, since the driver refuses PTX that is newer than itself."""
    options = LinkerOptions(arch=f"sm_{architecture}")
    return bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)
