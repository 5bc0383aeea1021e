"""The simulated GPUs and their streams, and an account of what the current test did with them."""

import itertools
import math
import random
import threading
from typing import NamedTuple

import numpy as np

DEVICE_COUNT = 2
CAPACITY = 2**32  # the bytes on each GPU


class SimulationError(AssertionError):
    """Something that a real GPU would answer with a hang, a crash or a wrong result."""


class OutOfMemoryError(MemoryError):
    pass


class Launch(NamedTuple):
    name: str  # of the kernel's factory, or else of the kernel
    constants: tuple  # the factory's arguments
    blocks: int
    block_size: int
    device: int
    stream: int  # the `ptr` of the stream, 0 for the default one


class Activity:
    """What the `simulator` fixture gives. It is reset before each test."""

    def __init__(self):
        self.order = random.Random(0)  # decides which block and which thread runs next
        self.reset()

    def reset(self):
        self.launches = []
        self.transferred = 0  # elements copied from a device to the host


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]
        self.streams = [[Stream.null] for _ in range(DEVICE_COUNT)]


class Device:
    def __init__(self, device=None):
        self.id = current_device() if device is None else int(device)

    def __enter__(self):
        if not 0 <= self.id < DEVICE_COUNT:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        _current.devices.append(self.id)
        return self

    def __exit__(self, *_):
        _current.devices.pop()

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def use(self):
        with self:
            _current.devices[-2] = self.id
        return self

    def synchronize(self):
        with self:
            pass

    @property
    def mem_info(self):
        with self:
            return CAPACITY, CAPACITY


class Stream:
    _addresses = itertools.count(0x1000, 0x10)

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(self._addresses)
        self.device_id = -1 if null else current_device()

    def __enter__(self):
        if self.device_id not in (-1, current_device()):
            raise RuntimeError(f"this stream belongs to device {self.device_id}")
        _current.streams[current_device()].append(self)
        return self

    def __exit__(self, *_):
        _current.streams[current_device()].pop()

    def synchronize(self):
        pass


Stream.null = Stream(null=True)
_current = _Current()
activity = Activity()


def current_device():
    return _current.devices[-1]


def get_current_stream(device_id=-1):
    return _current.streams[current_device() if device_id == -1 else device_id][-1]


def require_current(arrays):
    for array in arrays:
        if array.device.id != current_device():
            raise SimulationError(
                f"the array is on device {array.device.id}, "
                f"but the current device is {current_device()}"
            )


def require_room(shape, dtype):
    extents = shape if np.iterable(shape) else [shape]
    if (nbytes := math.prod(map(int, extents)) * np.dtype(dtype).itemsize) > CAPACITY:
        raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes")


def spoil(array):
    """Fill fresh memory with values that cannot pass for a result, an index or a free slot."""
    kind = array.dtype.kind
    array[...] = np.nan if kind in "fc" else np.uint64(0xA5A5A5A5A5A5A5A5).astype(array.dtype)
    return array
