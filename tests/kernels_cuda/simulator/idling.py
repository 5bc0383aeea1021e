"""Calls whose launches do nothing, so that what they cost the host can be timed and counted."""

import ctypes
from unittest import mock

import cupy
from cupy_backends.cuda import libs

import simulator
from simulator.machine import SimulationError, activity
from simulator.native import launch_hook

_get = cupy.ndarray.get
_answers = []  # the bytes that the coming reads of device memory will find, the first one last
_launches = []


class _IdleCublas:
    """Its constants are 0, and its routines do nothing. A GEMM counts as one launch."""

    def __getattr__(self, name):
        if name.isupper():
            return 0
        return lambda *_: _count() if "gemm" in name.lower() and launch_hook.value else 0


def _count():
    _launches.append(1)
    return 0


_counting_hook = ctypes.CFUNCTYPE(ctypes.c_int)(_count)


def rehearsed(call):
    """Run `call`, and return a version for after `start`, which reads the same from the device.

    A solver steers by the norms that it reads, and would stop at once if they were garbage.
    """
    seen = []

    def get_and_keep(array, *arguments, **options):
        if array._c_contiguous:
            cupy.cuda.runtime.deviceSynchronize()
            seen.append(ctypes.string_at(array.data.ptr, array.nbytes))
        return _get(array, *arguments, **options)

    with mock.patch.object(cupy.ndarray, "get", get_and_keep):
        call()

    def replay():
        _answers[:] = reversed(seen)
        call()
        if _answers:
            raise SimulationError("the call read less than in its rehearsal")

    return replay


def _get_answer(array, *arguments, **options):
    if _answers and array._c_contiguous:
        if len(answer := _answers.pop()) != array.nbytes:
            raise SimulationError("the call read another array than in its rehearsal")
        ctypes.memmove(array.data.ptr, answer, len(answer))
    return _get(array, *arguments, **options)


def start():
    """From now on no kernel runs. CuPy's own `matmul` does, as far as its call of cuBLAS."""
    simulator.run_nothing()
    cupy.ndarray.get = _get_answer
    cupy.matmul, libs.cublas = cupy.matmul.__wrapped__, _IdleCublas()


def launches_and_waits(call):
    """The launches include those of CuPy's own kernels."""
    activity.reset()
    _launches.clear()
    launch_hook.value = ctypes.cast(_counting_hook, ctypes.c_void_p).value
    try:
        call()
    finally:
        launch_hook.value = None
    return len(_launches), activity.waits
