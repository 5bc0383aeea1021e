"""Using Numba's threading layer without changing the user's process.

Only OpenMP allows that. Workqueue aborts if two threads launch at once, and TBB prints warnings
when a process with several Python threads forks. TBB is no dependency either, as Numba does not
find pip's in a virtual environment, and there is no wheel for Arm.
"""

import contextlib
import ctypes
import functools
import importlib
import os
from collections.abc import Iterator
from types import ModuleType

import numba
from numba.np.ufunc import parallel

_EXTENSIONS = {"tbb": "tbbpool", "omp": "omppool", "workqueue": "workqueue"}
_SOFT_PAUSE = 1  # omp_pause_soft, which keeps OpenMP's settings


def is_usable() -> bool:
    """Whether the layer is an OpenMP whose threads can be ended. This starts nothing."""
    return _name() == "omp" and all(hasattr(it, "omp_pause_resource_all") for it in _runtimes())


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """Start the layer to link a parallel loop, then leave Numba as if it had not been started.

    So the user can still choose a layer, Numba's number of threads and how processes start.
    """
    with contextlib.ExitStack() as undo:
        for runtime in _runtimes():  # Numba changes these two settings, and PyTorch reads them
            undo.callback(runtime.omp_set_num_threads, runtime.omp_get_max_threads())
            undo.callback(runtime.omp_set_max_active_levels, runtime.omp_get_max_active_levels())
        if not parallel._is_initialized:
            for name in "_is_initialized", "_backend_init_process_lock":
                undo.callback(setattr, parallel, name, getattr(parallel, name))
            # Making the real lock would fix multiprocessing's start method.
            parallel._backend_init_process_lock = contextlib.nullcontext()
            parallel._launch_threads()
        if hasattr(os, "register_at_fork"):
            _make_fork_safe()
        yield


@functools.cache
def _make_fork_safe() -> None:
    """A child of GNU OpenMP would wait for ever for its parent's threads, so they end first.

    Numba kills any child of the process that last started the layer, so the child starts it anew.
    """
    for runtime in _runtimes():
        os.register_at_fork(before=functools.partial(runtime.omp_pause_resource_all, _SOFT_PAUSE))
    start = ctypes.CFUNCTYPE(None, ctypes.c_int)(_extension("omp").launch_threads)
    os.register_at_fork(after_in_child=functools.partial(start, 0))  # 0 changes no setting


def _name() -> str | None:
    """The layer that is running, or else the one that Numba would start."""
    if parallel._is_initialized:
        return numba.threading_layer()
    chosen = str(numba.config.THREADING_LAYER).lower()
    for name in numba.config.THREADING_LAYER_PRIORITY if chosen == "default" else [chosen]:
        with contextlib.suppress(ImportError, KeyError):
            _extension(name)
            return name
    return None


def _extension(layer: str) -> ModuleType:
    return importlib.import_module(f"numba.np.ufunc.{_EXTENSIONS[layer]}")


def _runtimes() -> list[ctypes.CDLL]:
    """The OpenMP that Numba links to, and any that takes its place, as PyTorch's does."""
    paths = [_extension("omp").__file__, None] if os.name == "posix" else []
    return [it for it in map(ctypes.CDLL, paths) if hasattr(it, "omp_get_max_threads")]
