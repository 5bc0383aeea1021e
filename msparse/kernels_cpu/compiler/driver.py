"""The parallel loop behind every CPU kernel: it cuts the work into chunks and shares them out."""

import functools
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable

from msparse.kernels_cpu.compiler.access import uses_compiler
from msparse.kernels_cpu.compiler.deferral import afford, deferring
from msparse.kernels_cpu.compiler.disk_cache import DiskCache
from msparse.kernels_cpu.compiler.intrinsics import fetch_add, stack_counters, static_counter
from msparse.kernels_cpu.compiler.tasks import call_address, read_integer
from msparse.kernels_cpu.compiler.threads import start_numba_threads

_CHUNK_WORK = 12_000
_CHUNKS_PER_WORKER = 16
_CURSOR_STRIDE = 16  # keeps each worker's cursor on a cache line of its own
_FAILURES, _CHUNKS_DONE, _LATECOMERS = range(3)  # the counters before the cursors

# numba.set_num_threads goes through a ctypes pointer, which cannot be cached on disk.
_get_team_size = types.ExternalFunction("get_num_threads", types.intp())
_set_team_size = types.ExternalFunction("set_num_threads", types.void(types.intc))


def _without_threads(work: int) -> int:
    afford(work / 2)
    return 0


@deferring(_without_threads)
def driver_address(work: int) -> int:
    """The address of `_drive` as a C function, or 0 until threads are worth compiling for."""
    return _address()


@functools.cache
@uses_compiler
def _address() -> int:
    (compiled,) = _compile_driver().overloads.values()
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


@functools.cache  # which also keeps the machine code alive
def _compile_driver() -> Any:
    start_numba_threads()
    dispatcher = numba.njit(_drive, parallel=True, no_cpython_wrapper=True, error_model="numpy")
    dispatcher._cache = DiskCache("driver")
    dispatcher.compile((types.intp,) * 7)
    return dispatcher


def _drive(
    task: int, closure: int, workers: int, work: int, count: int, offsets: int, itemsize: int
) -> int:
    """Run a task over items 0 to `count`. Return how many threads came in time; 0 on error."""
    # Numba's workqueue layer aborts on concurrent launches, and the others oversubscribe.
    # The pool is claimed here because in Python, Ctrl-C could come before its release.
    claims = static_counter()
    if fetch_add(claims, 0, 1):
        fetch_add(claims, 0, -1)
        return 0 if call_address(task, (closure, 0, 0, count)) else workers
    share = max(1, min(work // (workers * _CHUNK_WORK), _CHUNKS_PER_WORKER))
    chunks = share * workers
    counters = stack_counters((workers + 1) * _CURSOR_STRIDE)
    team_size = _get_team_size()
    _set_team_size(workers)
    for thread in numba.prange(workers):
        worker, done = np.int64(thread), 0
        # Its own chunks first, which are still in its cache; then what the others have left.
        for neighbour in range(workers):
            owner = (worker + neighbour) % workers
            cursor = (owner + 1) * _CURSOR_STRIDE
            turn = fetch_add(counters, cursor, 1)
            while turn < share:
                start = _chunk_start(owner * share + turn, chunks, count, offsets, itemsize)
                stop = _chunk_start(owner * share + turn + 1, chunks, count, offsets, itemsize)
                if call_address(task, (closure, worker, start, stop)):
                    fetch_add(counters, _FAILURES, 1)
                turn, done = fetch_add(counters, cursor, 1), done + 1
        if fetch_add(counters, _CHUNKS_DONE, done) == chunks:
            fetch_add(counters, _LATECOMERS, 1)
    _set_team_size(team_size)
    fetch_add(claims, 0, -1)
    return 0 if fetch_add(counters, _FAILURES, 0) else workers - fetch_add(counters, _LATECOMERS, 0)


@register_jitable(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
def _chunk_start(chunk: int, chunks: int, count: int, offsets: int, itemsize: int) -> int:
    """The first item of a chunk, where an item costs its entries plus one."""
    if offsets == 0:
        return count * chunk // chunks
    target = (read_integer(offsets, itemsize, count) + count) * chunk // chunks
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if read_integer(offsets, itemsize, middle) + middle < target:
            low = middle + 1
        else:
            high = middle
    return low
