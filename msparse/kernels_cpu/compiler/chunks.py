"""A launch as its threads see it: a *job* of chunks of equal cost, which any of them may take.

A job is a record of 64-bit words on the stack of the thread that launched it.
"""

from typing import Any

from numba.extending import register_jitable

from msparse.kernels_cpu.compiler.intrinsics import fetch_add, read_word
from msparse.kernels_cpu.compiler.tasks import call_address, read_integer

LINE_WORDS = 16  # keeps the words of different threads on cache lines of their own
_CHUNK_WORK = 12_000
_CHUNKS_PER_WORKER = 16

# The first line of a job. Each worker's cursor follows, on a line of its own.
_TASK, _CLOSURE, _WORKERS, _SHARE, _COUNT, _OFFSETS, _ITEMSIZE = range(7)
FAILURES, LATECOMERS, _CHUNKS_DONE = range(8, 11)

in_driver = register_jitable(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


@in_driver
def describe(job: int, launch: Any) -> None:
    """Fill a zeroed job of `workers + 1` lines."""
    task, closure, workers, work, count, offsets, itemsize = launch
    share = max(1, min(work // (workers * _CHUNK_WORK), _CHUNKS_PER_WORKER))
    words = task, closure, workers, share, count, offsets, itemsize
    for word in range(len(words)):
        fetch_add(job, word, words[word])


@in_driver
def take_chunks(job: int, worker: int) -> None:
    """A worker's own chunks first, which are still in its cache; then what the others have left."""
    task, closure = read_word(job, _TASK), read_word(job, _CLOSURE)
    workers, share, done = read_word(job, _WORKERS), read_word(job, _SHARE), 0
    items = read_word(job, _COUNT), read_word(job, _OFFSETS), read_word(job, _ITEMSIZE)
    for neighbour in range(workers):
        owner = (worker + neighbour) % workers
        cursor = (owner + 1) * LINE_WORDS
        turn = fetch_add(job, cursor, 1)
        while turn < share:
            start = _chunk_start(owner * share + turn, workers * share, items)
            stop = _chunk_start(owner * share + turn + 1, workers * share, items)
            if call_address(task, (closure, worker, start, stop)):
                fetch_add(job, FAILURES, 1)
            turn, done = fetch_add(job, cursor, 1), done + 1
    if fetch_add(job, _CHUNKS_DONE, done) == workers * share:
        fetch_add(job, LATECOMERS, 1)


@in_driver
def run_alone(launch: Any) -> int:
    """For a launch that finds the threads taken by another. The result is that of a driver."""
    task, closure, workers, _, count, _, _ = launch
    return 0 if call_address(task, (closure, 0, 0, count)) else workers


@in_driver
def _chunk_start(chunk: int, chunks: int, items: Any) -> int:
    """The first item of a chunk, where an item costs its entries plus one."""
    count, offsets, itemsize = items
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
