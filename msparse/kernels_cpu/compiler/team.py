"""The usual driver: Numba's parallel loop, which ends only when all its threads have come."""

import numba
import numpy as np
from numba import types

from msparse.kernels_cpu.compiler.chunks import (
    FAILURES,
    LATECOMERS,
    LINE_WORDS,
    TEAM,
    WORKERS,
    describe,
    run_alone,
    take_chunks,
)
from msparse.kernels_cpu.compiler.intrinsics import read_word, stack_counters, swap_word

CLAIMED = 1  # the word of a driver's record that says whether a launch has its threads

# numba.set_num_threads goes through a ctypes pointer, which cannot be cached on disk.
_get_team_size = types.ExternalFunction("get_num_threads", types.intp())
_set_team_size = types.ExternalFunction("set_num_threads", types.void(types.intc))


def drive_team(driver: int, launch: int) -> int:
    """Run a launch. Return how many threads came in time, or 0 on error."""
    # Concurrent launches would have more threads than cores. The threads are claimed here because
    # in Python, Ctrl-C could come before their release.
    if swap_word(driver, CLAIMED, 1):
        return run_alone(launch)
    workers = read_word(launch, WORKERS)
    job = stack_counters((workers + 1) * LINE_WORDS)
    describe(job, launch)
    team_size = _get_team_size()
    # OpenMP ends the threads that a smaller team leaves out, so all come, even with nothing to do.
    _set_team_size(read_word(launch, TEAM))
    for worker in numba.prange(read_word(launch, TEAM)):
        if np.int64(worker) < workers:
            take_chunks(job, np.int64(worker))
    _set_team_size(team_size)
    swap_word(driver, CLAIMED, 0)
    return 0 if read_word(job, FAILURES) else workers - read_word(job, LATECOMERS)
