"""The limit that a program has set through threadpoolctl."""

import functools
import sys
import threading
from typing import Any


def thread_limit() -> int:
    """OpenMP's limit, since that of BLAS is often lowered only for the sake of other threads.

    OpenMP's holds in the thread that set it, so elsewhere the limit of BLAS counts too.
    """
    controller = getattr(sys.modules.get("threadpoolctl"), "ThreadpoolController", None)
    libraries = _libraries(controller, len(sys.modules)) if controller else []
    if threading.current_thread() is threading.main_thread():
        libraries = [it for it in libraries if it.user_api == "openmp"] or libraries
    return min([library.num_threads or 1 for library in libraries], default=sys.maxsize)


@functools.lru_cache(1)
def _libraries(controller: Any, module_count: int) -> list[Any]:
    """Finding them takes milliseconds, so it is done again only after an import."""
    return controller().lib_controllers
