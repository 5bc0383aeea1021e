"""A launch as its threads see it: a *job* of chunks of equal cost, which any of them may take.

A launch and its job are records of 64-bit words on the stack of the launching thread.
"""

from numba.extending import register_jitable

from msparse.kernels_cpu.compiler.intrinsics import fetch_add, read_integer, read_word
from msparse.kernels_cpu.compiler.tasks import call_address

LINE_WORDS = 16  # keeps the words of different threads on cache lines of their own
_CHUNK_WORK = 12_000
_CHUNKS_PER_WORKER = 16

# The words of a launch, with which the first line of its job begins.
_TASK, _CLOSURE, WORKERS, WORK, COUNT, _OFFSETS, _ITEMSIZE, TEAM = range(8)
# More words of that line. Each worker's cursor follows, on a line of its own.
FAILURES, LATECOMERS, _CHUNKS_DONE = range(8, 11)

in_driver = register_jitable(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


@in_driver
def describe(job: int, launch: int) -> None:
    """Fill a zeroed job, which has a line for the launch and one for each worker."""
    for word in range(TEAM + 1):
        fetch_add(job, word, read_word(launch, word))


@in_driver
def take_chunks(job: int, worker: int) -> None:
    """Run a worker's own chunks, which are still in its cache, and then those that others left."""
    task, closure = read_word(job, _TASK), read_word(job, _CLOSURE)
    workers, work, done = read_word(job, WORKERS), read_word(job, WORK), 0
    share = max(1, min(work // (workers * _CHUNK_WORK), _CHUNKS_PER_WORKER))
    for neighbour in range(workers):
        owner = (worker + neighbour) % workers
        cursor = (owner + 1) * LINE_WORDS
        # Reading first keeps many threads from fighting over the lines of finished workers.
        while read_word(job, cursor) < share:
            turn = fetch_add(job, cursor, 1)
            if turn >= share:
                break
            start = _chunk_start(job, owner * share + turn, workers * share)
            stop = _chunk_start(job, owner * share + turn + 1, workers * share)
            if start < stop and call_address(task, (closure, worker, start, stop)):
                fetch_add(job, FAILURES, 1)
            done += 1
    if fetch_add(job, _CHUNKS_DONE, done) == workers * share:
        fetch_add(job, LATECOMERS, 1)


@in_driver
def run_alone(launch: int) -> int:
    """Run a launch that finds the threads taken by another. The result is that of a driver."""
    task, closure = read_word(launch, _TASK), read_word(launch, _CLOSURE)
    has_failed = call_address(task, (closure, 0, 0, read_word(launch, COUNT)))
    return 0 if has_failed else read_word(launch, WORKERS)


@in_driver
def _chunk_start(job: int, chunk: int, chunks: int) -> int:
    """The first item of a chunk, where an item costs its entries plus one."""
    count, offsets = read_word(job, COUNT), read_word(job, _OFFSETS)
    if offsets == 0:
        return count * chunk // chunks
    itemsize = read_word(job, _ITEMSIZE)
    target = (read_integer(offsets, itemsize, count) + count) * chunk // chunks
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if read_integer(offsets, itemsize, middle) + middle < target:
            low = middle + 1
        else:
            high = middle
    return low
