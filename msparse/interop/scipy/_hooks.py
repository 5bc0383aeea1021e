"""Deciding, call by call, whether a routine runs in msparse or in SciPy."""

import functools
import sys
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

from msparse.interop._switch import SMALL, TAKEN, Tallies
from msparse.interop.scipy._routines import NEED_THREADS, Routine
from msparse.kernels_cpu.compiler.deferral import afford, deferring
from msparse.kernels_cpu.compiler.jit import PARALLEL_WORK, planned_for, worker_count
from msparse.kernels_cpu.compiler.threads import pool
from msparse.kernels_cpu.scipy_routines.arguments import UnsuitableError

takes_every_call = False  # whether it gains or not, for the warm-up and for tests
# What a call of the least size counts towards compiling its twin. That is a fifth of its possible
# saving, since a program is no slower for the wait than it would be without msparse.
_LEAST_SIZE_NANOSECONDS = 50_000


def hook(
    name: str, routine: Routine, original: Callable[..., Any], tallies: Tallies
) -> Callable[..., Any]:
    """What stands in for one of SciPy's routines."""
    twin, size, least_size, _ = routine
    small = tallies[name, SMALL]

    def uncompiled(arguments: Any, keywords: Any) -> tuple[str, Any]:
        afford(_LEAST_SIZE_NANOSECONDS * size(arguments, keywords) / least_size)
        return "not yet worth compiling", original(*arguments, **keywords)

    @deferring(uncompiled)
    def compiled(arguments: Any, keywords: Any) -> tuple[str, Any]:
        return TAKEN, twin(*arguments, **keywords)

    def run_large(arguments: Any, keywords: Any) -> tuple[str, Any]:
        threads = min(thread_limit(), worker_count(PARALLEL_WORK))
        try:  # a twin raises these before it changes anything
            if threads == 1 and name in NEED_THREADS and not takes_every_call:
                raise UnsuitableError("nothing to gain on one thread")
            pool.expect_crowding()
            return planned_for(threads, compiled, arguments, keywords)
        except UnsuitableError as error:
            reason = str(error)
        except MemoryError:
            reason = "no room for scratch space"
        return reason, original(*arguments, **keywords)

    @functools.wraps(original)
    def run(*arguments: Any, **keywords: Any) -> Any:
        started = perf_counter()
        if size(arguments, keywords) <= (0 if takes_every_call else least_size):
            tally, result = small, original(*arguments, **keywords)
        else:
            outcome, result = run_large(arguments, keywords)
            tally = tallies[name, outcome]
        tally.add(started)
        return result

    return run


def thread_limit() -> int:
    """The limit that a program has set through threadpoolctl.

    It is OpenMP's, since that of BLAS is often lowered only for the sake of other threads. But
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
