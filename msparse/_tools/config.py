"""What this process runs on, for bug reports and benchmarks."""

import importlib.metadata
import platform
from collections.abc import Callable

import numba
import numpy as np

import msparse
from msparse._base import cuda_loader
from msparse.kernels_cpu.compiler import disk_cache, layer, simd, target, threads

_NOT_IMPORTED = (
    "llvmlite", "scipy", "torch", "dask", "matplotlib",
    "numba-cuda", "cupy", "cupy-cuda12x", "cupy-cuda13x", "cuda-core", "cuda-bindings",
    "nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12",
)  # fmt: skip


def show_config() -> None:
    """Print the versions, SIMD width, threading layer, kernel cache and GPUs.

    It looks for a GPU. What fails is reported, not raised.
    """
    facts = {
        "msparse": msparse.__version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "Libraries": _libraries(),
        "Processor": target.processor()[0],
        "SIMD width": f"{8 * simd.register_bytes()} bits",
        "Threads": f"{threads.get_num_threads()} of {threads.pool.size}",
        "Threading layer": _or_failure(_threading_layer),
        "Cache folder": ", or else ".join(map(str, disk_cache.store.folders)),
        "Cached kernels": _or_failure(_cached_kernels),
        "GPU": _or_failure(_gpus),
    }
    for name, fact in facts.items():
        print(f"{name + ':':<17}{fact}")


def _libraries() -> str:
    versions = {module.__name__: module.__version__ for module in (numba, np)}
    for name in _NOT_IMPORTED:
        if installed := next(iter(importlib.metadata.distributions(name=name)), None):
            versions[name] = installed.version
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _or_failure(probe: Callable[[], str]) -> str:
    try:
        return probe()
    except Exception as error:  # a broken driver or library may raise anything
        return f"none ({type(error).__name__}: {' '.join(str(error).split())})"


def _threading_layer() -> str:
    if threads.pool.forked:
        return "none, in a forked process"
    return "omp" if layer.is_usable() else "msparse's own"


def _cached_kernels() -> str:
    """Those that this process can use, in the order in which it looks for them."""
    files = [file.name for folder in disk_cache.store.folders for file in folder.glob("*.nbc")]
    names = dict(target.with_levels(*target.processor()))
    return ", ".join(f"{sum(f'.{name}.' in file for file in files)} for {name}" for name in names)


def _gpus() -> str:
    backend = cuda_loader.load()
    described = []
    for index in range(backend.device_count()):
        card = backend.xp.cuda.runtime.getDeviceProperties(index)
        described.append(
            f"cuda:{index} {card['name'].decode()}, sm_{card['major']}{card['minor']}, "
            f"{card['totalGlobalMem'] / 2**30:.0f} GiB"
        )
    return "; ".join(described) or "none"
