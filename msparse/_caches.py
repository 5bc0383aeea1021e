"""Giving back the memory that only makes later calls faster."""

from msparse import _cuda_loader, kernels_cpu
from msparse._plans import drop_all_plans


def empty_cache() -> None:
    """Drop every tensor's plans, and return the freed blocks that are kept for reuse.

    That includes CuPy's pool on the current GPU. No result changes, and the layouts that
    `optimize()` made stay.
    """
    drop_all_plans()
    kernels_cpu.release_memory()
    if _cuda_loader.backend is not None:
        _cuda_loader.backend.release_memory()
