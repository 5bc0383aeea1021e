"""The limit that a program has set through threadpoolctl."""

import functools
import sys
from typing import Any


def thread_limit() -> int:
    """OpenMP's, or else that of BLAS, which is often limited for the sake of other threads."""
    controller = getattr(sys.modules.get("threadpoolctl"), "ThreadpoolController", None)
    libraries = _libraries(controller) if controller else []
    return min([library.num_threads or 1 for library in libraries], default=sys.maxsize)


@functools.cache  # since finding them takes milliseconds
def _libraries(controller: Any) -> list[Any]:
    found = controller()
    return found.select(user_api="openmp").lib_controllers or found.lib_controllers
