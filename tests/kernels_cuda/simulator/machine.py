"""The CUDA runtime over host memory, and an account of what the current test did with it.

CuPy has the runtime linked in, so its wrappers are replaced before its other modules bind them.
"""

import ctypes
import itertools
import random
import re
import threading
import time
from typing import NamedTuple

import numpy as np
from cupy_backends.cuda.api import runtime

from simulator.native import driver

DEVICE_COUNT = 2
CAPACITY = 2**32  # the bytes on each GPU
POISON = 0xFFF5A5A5  # fills fresh memory: NaN as a float, and far below zero as an index
_ALIGNMENT, _NOT_READY = 256, 600


class SimulationError(AssertionError):
    """Something that a real GPU would answer with a hang, a crash or a wrong result."""


class Launch(NamedTuple):
    name: str
    blocks: int
    block_size: int
    device: int
    stream: int  # its `ptr`


class Activity:
    """What the `simulator` fixture gives. It is reset before each test."""

    def __init__(self):
        self.order = random.Random(0)  # decides which block and which thread runs next
        self.faults = []  # they arise where no exception can pass
        self.reset()

    def reset(self):
        self.launches, self.cupy_launches = [], []
        self.transferred = 0  # bytes copied from a device to the host
        self.waits = 0  # times that the host stood still for a device

    def raise_faults(self):
        faults, self.faults = self.faults, []
        if faults:
            raise SimulationError("; ".join(faults))


class CuPyCall(threading.local):
    """The outermost call into CuPy that is under way in this thread."""

    is_open = has_launched = has_read = False


class Allocation(NamedTuple):
    size: int
    device: int | None  # None for pinned host memory
    owner: np.ndarray


activity, cupy_call = Activity(), CuPyCall()
allocations = {}  # by address
_unread = []  # copies from pinned memory, which are made as late as a stream may make them


def catch_up():
    while _unread:
        target, source, size, _owners = _unread.pop(0)
        ctypes.memmove(target, source, size)


def wait(*_):
    catch_up()
    activity.waits += 1


def _allocate(size, device):
    owner = np.full((size + _ALIGNMENT) // 4 + 1, POISON, np.uint32)
    address = -(-owner.ctypes.data // _ALIGNMENT) * _ALIGNMENT
    allocations[address] = Allocation(size, device, owner)
    return address


def _free(address):
    allocations.pop(address, None)


def _holder(address):
    found = (it for start, it in allocations.copy().items() if 0 <= address - start < it.size)
    return next(found, None)


def _memory_type(address):
    if (holder := _holder(address)) is None:
        return runtime.memoryTypeUnregistered
    return runtime.memoryTypeHost if holder.device is None else runtime.memoryTypeDevice


def _attributes(address):
    device = getattr(_holder(address), "device", None)
    return runtime.PointerAttributes(device or 0, address, address, _memory_type(address))


def _copy(target, source, size, kind, stream=None):
    if kind == runtime.memcpyHostToDevice and stream is not None and (pinned := _holder(source)):
        _unread.append((target, source, size, (pinned, _holder(target))))
        return
    catch_up()
    if 0 < abs(target - source) < size:
        activity.faults.append("the source and the target of a memcpy overlap")
    ctypes.memmove(target, source, size)
    if kind == runtime.memcpyDeviceToHost:
        activity.transferred += size
        activity.waits += stream is None
        if cupy_call.is_open and cupy_call.has_launched:  # it reads what no kernel wrote
            cupy_call.has_read = True
            ctypes.memset(target, 0, size)


def _set(address, byte, size, stream=None):
    catch_up()
    ctypes.memset(address, byte, size)


def _nothing(*_):
    pass


_handles, _recorded = itertools.count(0x1000, 0x10), {}
_RUNTIME = {
    "_ensure_context": _nothing,
    "driverGetVersion": lambda: 13000,
    "runtimeGetVersion": lambda: 13000,
    "getDeviceCount": lambda: DEVICE_COUNT,
    "getDevice": driver.get_device,
    "setDevice": lambda device: _nothing(driver.set_device(device)),
    "deviceGetAttribute": driver.get_attribute,
    "deviceCanAccessPeer": lambda device, peer: 0,
    "getDeviceProperties": lambda device: {
        "name": b"Simulated",
        "major": 8 + device,
        "minor": 0,
        "warpSize": 32,
        "totalGlobalMem": CAPACITY,
        "l2CacheSize": 50 << 20,
    },
    "memGetInfo": lambda: (CAPACITY, CAPACITY),
    "malloc": lambda size: _allocate(size, driver.get_device()),
    "hostAlloc": lambda size, flags: _allocate(size, None),
    "pointerGetMemoryType": _memory_type,
    "pointerGetAttributes": _attributes,
    "streamIsCapturing": lambda stream: 0,
    "eventQuery": lambda event: _NOT_READY if _unread else 0,
    "eventRecord": lambda event, stream: _recorded.update({event: time.perf_counter()}),
    "eventDestroy": lambda event: _nothing(_recorded.pop(event, None)),
    "eventElapsedTime": lambda start, end: 1000 * (_recorded[end] - _recorded[start]),
    **dict.fromkeys(["free", "freeHost"], _free),
    **dict.fromkeys(["memcpy", "memcpyAsync"], _copy),
    **dict.fromkeys(["memset", "memsetAsync"], _set),
    **dict.fromkeys(["deviceSynchronize", "streamSynchronize", "eventSynchronize"], wait),
    **dict.fromkeys(["streamDestroy", "streamWaitEvent"], _nothing),
    **dict.fromkeys(
        [
            "eventCreateWithFlags",
            "streamCreate",
            "streamCreateWithFlags",
            "streamCreateWithPriority",
        ],
        lambda *_: next(_handles),
    ),
}


def _c_type(declared):
    if "*" in declared:
        return ctypes.py_object
    return (
        ctypes.c_ssize_t
        if "_t" in declared
        else ctypes.c_float
        if "float" in declared
        else ctypes.c_int
    )


def _replace(name, function):
    """Python looks a wrapper up in the module, and Cython in a capsule named by its C signature."""
    setattr(runtime, name, function)
    capsule = runtime.__pyx_capi__[name]
    result, parameters = re.fullmatch(r"(.*?)\((.*)\)", repr(capsule).split('"')[1]).groups()
    if not hasattr(function, "argtypes"):
        taken = itertools.takewhile(
            lambda it: not re.search("void|__pyx", it), parameters.split(",")
        )
        function = ctypes.PYFUNCTYPE(_c_type(result), *map(_c_type, taken))(function)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))  # arrays are freed until the very end
    ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), function)


for _name, _function in _RUNTIME.items():
    _replace(_name, _function)
