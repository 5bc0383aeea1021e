"""Starting the two *drivers*, which share any kernel's chunks among threads.

A driver is known by the address of its record, whose first word is that of its C function.
"""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numba
from numba import types

from msparse.kernels_cpu.compiler import layer, volunteers
from msparse.kernels_cpu.compiler.access import uses_compiler
from msparse.kernels_cpu.compiler.chunks import LINE_WORDS
from msparse.kernels_cpu.compiler.deferral import afford, deferring
from msparse.kernels_cpu.compiler.disk_cache import DiskCache
from msparse.kernels_cpu.compiler.team import drive_team
from msparse.kernels_cpu.compiler.threads import pool


def _without_threads(work: int, is_crowded: bool) -> int:
    afford(work / 2)
    return 0


@deferring(_without_threads)
def driver_address(work: int, is_crowded: bool) -> int:
    """The driver for this state of the cores, or 0 until threads are worth compiling for."""
    return _volunteers() if is_crowded else _team()


def _once(start: Callable[[], int]) -> Callable[[], int]:
    """The inner cache is filled under the lock, and the outer one spares later calls the lock."""
    return functools.cache(uses_compiler(functools.cache(start)))


@_once
def _team() -> int:
    if not layer.is_usable():
        return _volunteers()
    # Whether the cores get crowded is chance, which must not make a later run compile.
    for function in volunteers.serve, volunteers.drive_volunteers:
        _address(function)
    with layer.borrowed():
        return _record(_address(drive_team, parallel=True), lines=1)


@_once
def _volunteers() -> int:
    serve, count = _address(volunteers.serve), pool.size
    driver = _record(_address(volunteers.drive_volunteers), lines=count)
    for worker in range(count):
        seat, lock = volunteers.seat_of(driver, worker), _call_python("PyThread_allocate_lock")
        _call_python("PyThread_acquire_lock", lock, 1)
        words = (ctypes.c_int64 * LINE_WORDS).from_address(seat)
        words[volunteers.WORKER], words[volunteers.LOCK] = worker, lock
        if worker:  # if the system refuses the thread, its offers are merely never taken
            words[volunteers.THREAD] = _call_python("PyThread_start_new_thread", serve, seat)
    return driver


def _record(function: int, lines: int) -> int:
    """It is never freed, since volunteers still read it while Python exits."""
    record = _call_python("PyMem_RawCalloc", lines * LINE_WORDS, 8)
    ctypes.c_int64.from_address(record).value = function
    return record


def _call_python(name: str, *words: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *[ctypes.c_ssize_t] * len(words))
    return prototype((name, ctypes.pythonapi))(*words)


def _address(function: Callable[..., int], parallel: bool = False) -> int:
    (compiled,) = _compile(function, parallel).overloads.values()
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


@functools.cache  # which also keeps the machine code alive
def _compile(function: Callable[..., int], parallel: bool) -> Any:
    dispatcher = numba.njit(
        function, parallel=parallel, no_cpython_wrapper=True, error_model="numpy"
    )
    dispatcher._cache = DiskCache(function.__name__)
    dispatcher.compile((types.intp,) * len(inspect.signature(function).parameters))
    return dispatcher
