"""The driver for crowded cores, and wherever Numba's threading layer is not OpenMP.

A parallel loop waits for all its threads, which takes milliseconds when BLAS's hold the cores.
These threads join a launch if they can, and only a chunk that has begun is waited for. The
launching thread offers its job at each volunteer's *seat*, works, and takes back the offers that
are left. Volunteers that yield or take turns are no faster. Locks are Python's own, which are
portable and need no GIL.
"""

import sys

from numba import types

from msparse.kernels_cpu.compiler.chunks import (
    COUNT,
    FAILURES,
    LINE_WORDS,
    WORK,
    WORKERS,
    describe,
    in_driver,
    run_alone,
    take_chunks,
)
from msparse.kernels_cpu.compiler.intrinsics import fetch_add, read_word, stack_counters, swap_word
from msparse.kernels_cpu.compiler.team import CLAIMED

# Line `worker` of the driver's record is that worker's seat. Every line has a lock to sleep on.
WORKER, LOCK, THREAD, _OFFER, _HAS_JOB, _IS_ASLEEP, _LAUNCHER_CORE, _RESTS = range(2, 10)
_POLLS = 300_000  # about a tenth of a millisecond. Yielding instead would lose a whole time slice
_LONG_POLLS = 50 * _POLLS
_RESTS_AFTER_A_MISS = 64
_NAP_MICROSECONDS, _FOR_EVER = 50, -1
_MASK_WORDS = 16
_IS_LINUX = sys.platform == "linux"

_int, _word = types.intc, types.intp
_acquire = types.ExternalFunction("PyThread_acquire_lock_timed", _int(_word, types.int64, _int))
_release = types.ExternalFunction("PyThread_release_lock", types.void(_word))
_get_core = types.ExternalFunction("sched_getcpu", _int())
_get_process = types.ExternalFunction("getpid", _int())
_get_cores = types.ExternalFunction("sched_getaffinity", _int(_int, _word, _word))
_set_cores_of = types.ExternalFunction("pthread_setaffinity_np", _int(_word, _word, _word))
_set_cores = types.ExternalFunction("sched_setaffinity", _int(_int, _word, _word))


def drive_volunteers(driver: int, launch: int) -> int:
    """Run a launch. Return its number of workers, or 0 on error."""
    if swap_word(driver, CLAIMED, 1):
        return run_alone(launch)
    workers = read_word(launch, WORKERS)
    job = stack_counters((workers + 1) * LINE_WORDS)
    describe(job, launch)
    for worker in range(1, workers):
        _offer(job, seat_of(driver, worker))
    take_chunks(job, 0)
    for worker in range(1, workers):
        if swap_word(seat_of(driver, worker), _OFFER, 0):
            swap_word(seat_of(driver, worker), _HAS_JOB, 0)
            swap_word(seat_of(driver, worker), _RESTS, _RESTS_AFTER_A_MISS)
    chunk_work = read_word(launch, WORK) // max(min(read_word(launch, COUNT), 8 * workers), 1)
    patience = _POLLS + 2 * chunk_work
    for worker in range(1, workers):
        _await_last_chunk(seat_of(driver, worker), patience, read_word(driver, LOCK))
    swap_word(driver, CLAIMED, 0)
    return 0 if read_word(job, FAILURES) else workers


def serve(seat: int) -> int:
    """Run in a volunteer's thread: take each job that is offered at its seat."""
    worker, mask = read_word(seat, WORKER), stack_counters(_MASK_WORDS)
    while worker:  # for ever, but Numba needs a way out
        _keep_off(read_word(seat, _LAUNCHER_CORE), mask)
        _await_offer(seat)
        _keep_off(read_word(seat, _LAUNCHER_CORE), mask)
        job = swap_word(seat, _OFFER, 0)
        if job:
            take_chunks(job, worker)
            swap_word(seat, _HAS_JOB, 0)
    return 0


@in_driver
def seat_of(driver: int, worker: int) -> int:
    return driver + 8 * LINE_WORDS * worker


@in_driver
def _offer(job: int, seat: int) -> None:
    if _IS_LINUX:
        swap_word(seat, _LAUNCHER_CORE, _get_core())
    swap_word(seat, _HAS_JOB, 1)
    swap_word(seat, _OFFER, job)
    if swap_word(seat, _IS_ASLEEP, 0):
        _release(read_word(seat, LOCK))


@in_driver
def _await_offer(seat: int) -> None:
    """Poll for an offer, and then sleep until one comes.

    Waking is slow, so it polls for long, unless a missed job shows that others need the core.
    """
    is_contested = fetch_add(seat, _RESTS, -1) > 0
    for _ in range(_POLLS if is_contested else _LONG_POLLS):
        if read_word(seat, _OFFER):
            return
    swap_word(seat, _IS_ASLEEP, 1)
    # If the launcher has cleared the mark first, it releases the lock, which must then be taken.
    if not (read_word(seat, _OFFER) and swap_word(seat, _IS_ASLEEP, 0)):
        _acquire(read_word(seat, LOCK), _FOR_EVER, 0)


@in_driver
def _await_last_chunk(seat: int, polls: int, lock: int) -> None:
    """Wait for a volunteer. One that takes long may have lost its core, and is lent this one."""
    for _ in range(polls):
        if not read_word(seat, _HAS_JOB):
            return
    if _IS_LINUX:
        _lend_core(seat)
    while read_word(seat, _HAS_JOB):
        _acquire(lock, _NAP_MICROSECONDS, 0)


@in_driver
def _lend_core(seat: int) -> None:
    core, mask = _get_core(), stack_counters(_MASK_WORDS)
    if 0 <= core < 64 * _MASK_WORDS:
        swap_word(mask, core >> 6, 1 << (core & 63))
        swap_word(seat, _LAUNCHER_CORE, core)
        _set_cores_of(read_word(seat, THREAD), 8 * _MASK_WORDS, mask)


@in_driver
def _keep_off(core: int, mask: int) -> None:
    """Move this thread off the launcher's core, where Linux wakes it if no other is idle."""
    if (
        _IS_LINUX
        and _get_core() == core >= 0
        and not _get_cores(_get_process(), 8 * _MASK_WORDS, mask)
    ):
        swap_word(mask, core >> 6, read_word(mask, core >> 6) & ~(1 << (core & 63)))
        _set_cores(0, 8 * _MASK_WORDS, mask)
