"""How many threads a kernel may use, and when it must use one."""

import contextlib
import operator
import os
import sys
import threading
from pathlib import Path
from time import perf_counter, thread_time

import numba

from msparse._base.memory import cgroup_limits

_FORKED_WITHOUT_EXEC = 0x40  # Linux's process flag PF_FORKNOEXEC
_WAKING_SECONDS = 5e-4  # a thread that takes longer to arrive has no core to run on
_CROWDED_SECONDS = 2.0
_PAUSE_PER_WAIT = 100  # so that finding out again costs a small share of the time


def _default_count(available: int) -> int:
    if "NUMBA_NUM_THREADS" in os.environ:
        return available
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested):
        return min(int(requested), available)
    # Threads beyond a container's quota use it up early, and then all wait for the next period.
    quotas = cgroup_limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([available, *(max(int(quota / period + 0.5), 1) for quota, period in quotas)])


def _was_forked() -> bool:
    """Whether the fork came before msparse was imported, where no fork handler could see it."""
    with contextlib.suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


class Pool:
    """This process's use of threads."""

    def __init__(self) -> None:
        self.size = numba.config.NUMBA_NUM_THREADS  # which changes with the environment
        # A forked process has none of its parent's threads, and its siblings need the other cores.
        self.forked = _was_forked()
        self.count = 1 if self.forked else _default_count(self.size)
        self.crowded_until = self.gil_busy_until = 0.0

    def expect_crowding(self) -> None:
        """Leave the next launches to volunteers, as other threads are about to hold the cores.

        BLAS's threads do, by spinning for a tenth of a second after each call.
        """
        self.crowded_until = perf_counter() + _CROWDED_SECONDS

    def note_latecomers(self, started: float) -> None:
        """Expect crowding if a launch waited long for a thread that came too late to work."""
        if perf_counter() - started > _WAKING_SECONDS:
            self.expect_crowding()

    def note_waiting(self, started: float, thread_started: float) -> bool:
        """Whether this thread has mostly waited since those times, as if for a busy Python thread.

        If there is another Python thread, NumPy's work is then not shared for a while.
        """
        worked = thread_time() - thread_started
        waited = perf_counter() - started - worked
        has_waited = waited > max(sys.getswitchinterval() / 2, worked)
        if has_waited and threading.active_count() > 1:
            self.gil_busy_until = perf_counter() + min(_PAUSE_PER_WAIT * waited, _CROWDED_SECONDS)
        return has_waited

    def after_fork(self) -> None:
        self.forked = True
        self.count = 1


pool = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.after_fork)


def get_num_threads() -> int:
    """The number of threads that msparse's CPU kernels use. A forked process uses one."""
    return pool.count


def set_num_threads(count: int) -> None:
    """Let CPU kernels use `count` threads, or as many as there are if that is fewer.

    The setting covers the whole process. It changes neither results nor other libraries.
    """
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {count!r}")
    if count < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    if not pool.forked:
        pool.count = min(operator.index(count), pool.size)
