"""Runs the threads of a block as greenlets, in place of the OS threads of Numba's simulator.

A thread runs until it has to wait or does an atomic operation, so a lane may be far ahead of the
rest of its warp and a missing barrier shows. Memory ordering is not modelled.
"""

import contextvars
import functools
import sys
from types import SimpleNamespace

import numpy as np
from greenlet import getcurrent, greenlet
from numba import cuda

from simulator.machine import SimulationError, activity, spoil

WARP = 32
_thread_index, _block_index = SimpleNamespace(x=0), SimpleNamespace(x=0)
_block_size, _grid_size = SimpleNamespace(x=0), SimpleNamespace(x=0)
_block = None


class Memory:
    """An array as a kernel sees it, except that every subscript is checked."""

    def __init__(self, data):
        self._data = data
        self.shape, self.size, self.ndim, self.dtype = data.shape, data.size, data.ndim, data.dtype
        self._narrow = data.dtype.kind == "i" and data.itemsize < 8

    def __len__(self):
        return len(self._data)

    def __getitem__(self, key):
        found = self._data[_not_negative(key)]
        if type(found) is np.ndarray:
            return Memory(found)
        return np.int64(found) if self._narrow else found  # compiled arithmetic is 64 bits wide

    def __setitem__(self, key, value):
        try:
            self._data[_not_negative(key)] = value
        except OverflowError:
            self._data[key] = np.uint64(int(value) % 2**64).astype(self.dtype)


def _not_negative(key):
    if type(key) is tuple:
        for part in key:
            _not_negative(part)
    elif type(key) is slice:
        _not_negative((key.start or 0, key.stop or 0))
    elif key < 0:
        raise IndexError(f"negative subscript {key}")
    return key


class Block:
    def __init__(self, body, size):
        self.body = body
        self.shared = {}
        self.meetings = {}  # (operation, threads expected) -> {thread that came: its value}
        self.suspended = {}
        self.ready = [
            first + lane
            for first in _shuffled(range(0, size, WARP))
            for lane in _shuffled(range(min(WARP, size - first)))
        ]

    def run(self):
        self.scheduler = getcurrent()
        while self.ready:
            if self.ready[-1] in self.suspended:
                self.suspended.pop(self._next()).switch()
            else:
                worker = greenlet(self._start_threads)
                worker.gr_context = contextvars.copy_context()  # holds NumPy's error state
                worker.switch()
        for (operation, expected), came in self.meetings.items():
            absent = [thread for thread in expected if thread not in came]
            raise SimulationError(f"deadlock: threads {absent} never reach {operation}")

    def _start_threads(self):
        """A thread that never waits hands its greenlet on to the next one."""
        while self.ready and self.ready[-1] not in self.suspended:
            self._next()
            self.body()

    def _next(self):
        thread = _thread_index.x = self.ready.pop()
        cuda.laneid = thread % WARP
        return thread

    def _suspend(self):
        self.suspended[_thread_index.x] = getcurrent()
        self.scheduler.switch()

    def give_way(self):
        self.ready.insert(activity.order.randint(0, len(self.ready)), _thread_index.x)
        self._suspend()

    def meet(self, operation, expected, value=None):
        """Wait for the `expected` threads, and return the value that each one brought."""
        came = self.meetings.setdefault((operation, expected), {})
        came[_thread_index.x] = value
        if len(came) == len(expected):
            del self.meetings[operation, expected]
            self.ready += _shuffled(came)
        self._suspend()
        return came


def _shuffled(items):
    draw = activity.order.random
    return sorted(items, key=lambda _: draw())


def run_grid(body, blocks, block_size):
    global _block
    _grid_size.x, _block_size.x = blocks, block_size
    with np.errstate(all="ignore"):
        for _block_index.x in _shuffled(range(blocks)):
            _block = Block(body, block_size)
            try:
                _block.run()
            except Exception as error:
                error.add_note(f"in block {_block_index.x}, thread {_thread_index.x}")
                raise
            finally:
                for waiting in _block.suspended.values():
                    waiting.throw()
                _block = None


@functools.cache
def _masked_threads(first, mask):
    return frozenset(first + lane for lane in range(WARP) if mask >> lane & 1)


def _meet_in_warp(operation, mask, value=None):
    expected = _masked_threads(_thread_index.x - cuda.laneid, int(mask))
    if _thread_index.x not in expected:
        raise SimulationError(f"lane {cuda.laneid} calls {operation} outside its mask {mask:#x}")
    return _block.meet(operation, expected, value)


def _shuffle(operation, mask, value, lane):
    values = _meet_in_warp(operation, mask, value)
    if not 0 <= lane < WARP:
        return value
    try:
        return values[_thread_index.x - cuda.laneid + int(lane)]
    except KeyError:
        raise SimulationError(f"{operation} reads lane {lane}, outside mask {mask:#x}") from None


def _ballot(mask, predicate):
    votes = _meet_in_warp("ballot_sync", mask, predicate)
    bits = sum(1 << thread % WARP for thread, vote in votes.items() if vote)
    return np.uint32(bits).astype(np.int32)  # signed, as in compiled code


def _local_array(shape, dtype):
    return Memory(spoil(np.empty(shape, dtype)))


def _shared_array(shape, dtype):
    caller = sys._getframe(1)
    site = caller.f_code, caller.f_lasti
    if site not in _block.shared:
        _block.shared[site] = _local_array(shape, dtype)
    return _block.shared[site]


def _atomic(update):
    def operation(array, index, *operands):
        if array.dtype.kind not in "iu" or array.dtype.itemsize < 4:
            raise SimulationError(f"atomics are for 32-bit and 64-bit integers, not {array.dtype}")
        _block.give_way()
        old = array[index]
        array[index] = update(old, *operands)
        return old

    return operation


INTRINSICS = {
    "threadIdx": _thread_index,
    "blockIdx": _block_index,
    "blockDim": _block_size,
    "gridDim": _grid_size,
    "warpsize": WARP,
    "grid": lambda ndim: _block_index.x * _block_size.x + _thread_index.x,
    "gridsize": lambda ndim: _grid_size.x * _block_size.x,
    "local": SimpleNamespace(array=_local_array),
    "shared": SimpleNamespace(array=_shared_array),
    "syncthreads": lambda: _block.meet("syncthreads", range(_block_size.x)),
    "syncwarp": lambda mask=0xFFFFFFFF: _meet_in_warp("syncwarp", mask),
    "shfl_sync": lambda mask, value, lane: _shuffle("shfl_sync", mask, value, lane % WARP),
    "shfl_up_sync": lambda mask, value, by: _shuffle("shfl_up_sync", mask, value, cuda.laneid - by),
    "shfl_down_sync": lambda mask, value, by: _shuffle(
        "shfl_down_sync", mask, value, cuda.laneid + by
    ),
    "shfl_xor_sync": lambda mask, value, bits: _shuffle(
        "shfl_xor_sync", mask, value, cuda.laneid ^ bits
    ),
    "ballot_sync": _ballot,
    "atomic": SimpleNamespace(
        add=_atomic(lambda old, value: old + value),
        max=_atomic(max),
        min=_atomic(min),
        cas=_atomic(lambda old, expected, new: new if old == expected else old),
    ),
}
