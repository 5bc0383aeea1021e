"""Importing the CUDA back end on demand, so that nothing else has to load any of CUDA."""

from typing import TYPE_CHECKING

from msparse._base.backend import GPUBackend
from msparse._base.imports import import_whole

if TYPE_CHECKING:  # so that mypy holds the package to the protocol
    from msparse import kernels_cuda

    _checked: GPUBackend = kernels_cuda

backend: GPUBackend | None = None  # msparse.kernels_cuda, once it is known to work


def load() -> GPUBackend:
    """The back end, or a RuntimeError that says what is missing or mismatched."""
    global backend
    if backend is None:
        try:
            module = import_whole("msparse.kernels_cuda")
            toolchain = import_whole("msparse.kernels_cuda.toolchain")
        except (ImportError, OSError) as error:
            raise RuntimeError(
                "a GPU needs CuPy and numba-cuda. Install msparse with the extra for your driver's "
                f'CUDA version: pip install ".[cuda13]" or ".[cuda12]" in its checkout ({error})'
            ) from error
        try:
            module.device_count()
        except RuntimeError as error:
            raise RuntimeError(
                "no usable GPU. Install an NVIDIA driver, and the extra of msparse that matches "
                f"the CUDA version shown by nvidia-smi: cuda13 or cuda12 ({error})"
            ) from error
        toolchain.check()
        backend = module
    return backend
