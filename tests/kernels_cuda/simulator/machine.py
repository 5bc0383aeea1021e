"""The CUDA runtime over host memory, and an account of what the current test did with it.

CuPy has the runtime linked in, so its wrappers are replaced before its other modules bind them.
"""

import ctypes
import dataclasses
import itertools
import random
import re
import threading
import time
from typing import NamedTuple

import numpy as np
from cupy_backends.cuda.api import runtime

from simulator import streams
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
        self.checks_streams = True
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
    first_work = last_work = None

    def note_launch(self, work):
        if not self.has_launched:
            self.first_work = work
        self.has_launched, self.last_work = True, work


@dataclasses.dataclass
class Allocation:
    size: int
    device: int | None  # None for pinned host memory
    owner: np.ndarray
    stream: streams.Stream | None = None  # the one that allocated it
    uses: dict = dataclasses.field(default_factory=dict)  # by stream, and then by what was done


activity, cupy_call = Activity(), CuPyCall()
allocations = {}  # by address
_unread = []  # copies from pinned memory, which are made as late as a stream may make them


def catch_up():
    while _unread:
        target, source, size, _owners = _unread.pop(0)
        ctypes.memmove(target, source, size)


def wait(clock):
    catch_up()
    streams.finish(clock)
    activity.waits += 1


def _status(clock):
    """Work is as slow as it may be: it is not done until the host has waited for it."""
    return 0 if streams.is_finished(clock) else _NOT_READY


def _require_order(name, stream, clock, allocation, low, high, writes):
    for other, uses in allocation.uses.copy().items():
        if other == stream:
            continue
        for (start, stop, wrote), work in uses.copy().items():
            conflicts = (writes or wrote) and start < high and low < stop
            if conflicts and not streams.is_past(other, work.tick, clock):
                activity.faults.append(
                    f"a race between streams: {name} on {stream} {'writes' if writes else 'reads'} "
                    f"what {work.name} on {other} {'wrote' if wrote else 'read'}"
                )
                return


def note_use(work, allocation, low, high, writes):
    """`work` reads or writes some of the bytes from `low` to `high`."""
    _require_order(*work, allocation, low, high, writes)
    allocation.uses.setdefault(work.stream, {})[low, high, writes] = work


def note_bytes(work, low, high, writes):
    if activity.checks_streams and (holder := _holder(low)) and holder.device is not None:
        note_use(work, holder, low, high, writes)


def _allocate(size, device):
    owner = np.full((size + _ALIGNMENT) // 4 + 1, POISON, np.uint32)
    address = -(-owner.ctypes.data // _ALIGNMENT) * _ALIGNMENT
    allocations[address] = Allocation(size, device, owner)
    return address


def _free(address):
    """A pool hands the memory at once to the next work on the stream that allocated it."""
    freed = allocations.pop(address, None)
    if freed and freed.stream and freed.uses.keys() - {freed.stream}:
        reuse = "the next owner of freed memory", freed.stream, streams.past_of(freed.stream)
        _require_order(*reuse, freed, address, address + freed.size, True)


def _holder(address):
    if address in allocations:
        return allocations[address]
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
    work = streams.enqueue("a copy", stream)
    if kind != runtime.memcpyHostToDevice:
        note_bytes(work, source, source + size, False)
    if kind != runtime.memcpyDeviceToHost:
        note_bytes(work, target, target + size, True)
    if kind == runtime.memcpyHostToDevice and stream is not None and (pinned := _holder(source)):
        _unread.append((target, source, size, (pinned, _holder(target))))
        return
    catch_up()
    if 0 < abs(target - source) < size:
        activity.faults.append("the source and the target of a memcpy overlap")
    ctypes.memmove(target, source, size)
    if kind == runtime.memcpyDeviceToHost:
        activity.transferred += size
        if stream is None:
            wait(work.clock)
        if cupy_call.is_open and cupy_call.has_launched:  # it reads what no kernel wrote
            cupy_call.has_read = True
            ctypes.memset(target, 0, size)


def _set(address, byte, size, stream=None):
    catch_up()
    note_bytes(streams.enqueue("a memset", stream), address, address + size, True)
    ctypes.memset(address, byte, size)


def _record(event, stream):
    streams.record_event(event, stream)
    _recorded[event] = time.perf_counter()


def _destroy(event):
    streams.destroy_event(event)
    _recorded.pop(event, None)


def _nothing(*_):
    pass


_recorded = {}  # the time of each event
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
    "streamGetFlags": lambda stream: streams.named(stream).flags,
    "streamQuery": lambda stream: _status(streams.clock_of_stream(stream)),
    "streamWaitEvent": lambda stream, event, flags=0: streams.wait_for_event(stream, event),
    "streamSynchronize": lambda stream: wait(streams.clock_of_stream(stream)),
    "streamDestroy": _nothing,
    "deviceSynchronize": lambda: wait(streams.clock_of_device()),
    "eventCreateWithFlags": streams.new_handle,
    "eventQuery": lambda event: _status(streams.clock_of_event(event)),
    "eventSynchronize": lambda event: wait(streams.clock_of_event(event)),
    "eventRecord": _record,
    "eventDestroy": _destroy,
    "eventElapsedTime": lambda start, end: 1000 * (_recorded[end] - _recorded[start]),
    **dict.fromkeys(["free", "freeHost"], _free),
    **dict.fromkeys(["memcpy", "memcpyAsync"], _copy),
    **dict.fromkeys(["memset", "memsetAsync"], _set),
    **dict.fromkeys(
        ["streamCreate", "streamCreateWithFlags", "streamCreateWithPriority"], streams.create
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
