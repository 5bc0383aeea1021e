"""Running Python on the kernels' threads. It pays if NumPy does the work, which frees the GIL.

A pool of Python's own threads would compete with OpenMP's, which spin after every kernel.
"""

import atexit
import contextvars
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

from msparse._base.interrupts import uninterrupted
from msparse.kernels_cpu.compiler.deferral import afford, deferring
from msparse.kernels_cpu.compiler.intrinsics import read_word
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.compiler.tasks import call_address
from msparse.kernels_cpu.compiler.threads import pool

_STAGGER_POLLS = 25_000  # about 7 µs, for which a thread holds the GIL before NumPy frees it
_SECONDS_AT_EXIT = 10

_launching = threading.Lock()
_thread = threading.local()


@uninterrupted  # ctypes would swallow Ctrl-C, and an update in place would be left half done
def call_each(function: Callable[[int], None], count: int, work: int) -> None:
    """`function(item)` for `count` items, shared among the threads, in the caller's context."""
    if not _launching.acquire(blocking=False):
        return _in_turn(function, count)
    try:
        return _on_threads(function, count, work)
    finally:
        _launching.release()


def _in_turn(function: Callable[[int], None], count: int) -> None:
    for item in range(count):
        function(item)


def _without_threads(function: Callable[[int], None], count: int, work: int) -> None:
    afford(work / 2)
    _in_turn(function, count)


@deferring(_without_threads)
def _on_threads(function: Callable[[int], None], count: int, work: int) -> None:
    context, begun, errors = contextvars.copy_context(), set(), []
    keeps_state = threading.current_thread() is threading.main_thread()  # other teams may end

    def attempt(item: int) -> None:
        try:
            begun.add(item)
            if keeps_state and not vars(_thread):  # or Python would make and free it in every call
                _thread.state = ctypes.pythonapi.PyGILState_Ensure()
            context.copy().run(function, item)
        except BaseException as error:
            errors.append(error)

    _call_back(count, None, work, ctypes.c_void_p.from_buffer(_callback()).value, id(attempt))
    if errors:
        raise errors.pop()
    if len(begun) < count:  # ctypes swallows an exception that another thread sends to this one
        raise RuntimeError("an exception interrupted the threads' work")


@ParallelKernel
def _call_back(items: range, worker: int, callback: int, function: int) -> None:
    """Call the Python function at the second address through the C function at the first."""
    for item in items:
        # The threads start one after another, since one that finds the GIL taken goes to sleep.
        for _ in range(worker * _STAGGER_POLLS):
            read_word(function, 0)
        call_address(callback, (function, item))


@functools.cache
def _callback() -> Any:
    @ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.py_object, ctypes.c_ssize_t)
    def call(function: Callable[[int], None], item: int) -> int:
        function(item)
        return 0

    return call


@atexit.register
def _end_launches() -> None:
    """Python ends a thread that wants the GIL while it exits, and OpenMP would then abort."""
    if not pool.forked:
        _launching.acquire(timeout=_SECONDS_AT_EXIT)
