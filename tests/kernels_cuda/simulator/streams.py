"""Which work on the GPUs happens before which.

Work runs when it is enqueued, but counts as unfinished until the host waits for it. Work on two
streams is ordered only by an event, by such a wait, or by a GPU's legacy default stream, which
takes turns with that GPU's blocking streams.

A clock maps each stream to the tick of its last work that lies in the past. Clocks never change.
"""

import itertools
import threading
from typing import NamedTuple

from simulator.native import driver

_LEGACY, _PER_THREAD, _NON_BLOCKING = 1, 2, 1


class Stream(NamedTuple):
    handle: int
    device: int
    flags: int


class Work(NamedTuple):
    name: str
    stream: Stream
    clock: dict[Stream, int]  # includes this work

    @property
    def tick(self):
        return self.clock[self.stream]


_ticks, _handles = itertools.count(1), itertools.count(0x1000, 0x10)
_created = {}  # by handle
_clocks = {}  # of each stream's last work
_events = {}  # the clock that each one recorded
_host = {}  # what the host has waited for
_lock = threading.RLock()  # or two host threads could lose each other's work
_settled = 0  # all work before this tick is over


def _joined(*clocks):
    joined = {}
    for clock in clocks:
        for stream, tick in clock.items():
            joined[stream] = max(tick, joined.get(stream, 0))
    return joined


def new_handle(*_):
    return next(_handles)


def create(flags=0, priority=0):
    stream = Stream(new_handle(), driver.get_device(), flags)
    _created[stream.handle] = stream
    return stream.handle


def named(handle):
    """The stream with that `ptr`. The default ones are the current GPU's."""
    if handle in (None, 0, _LEGACY):
        return Stream(_LEGACY, driver.get_device(), 0)
    if handle == _PER_THREAD:
        return Stream(threading.get_ident(), driver.get_device(), 0)
    return _created.get(handle) or Stream(handle, driver.get_device(), _NON_BLOCKING)


def _takes_turns(one, other):
    is_blocking = not (one.flags | other.flags) & _NON_BLOCKING
    return is_blocking and one.device == other.device and _LEGACY in (one.handle, other.handle)


def past_of(stream):
    """The clock of all that happens before the stream's next work."""
    clocks = _clocks.copy().items()
    return _joined(
        _host, *(it for other, it in clocks if other == stream or _takes_turns(stream, other))
    )


def is_past(stream, tick, clock):
    return tick <= max(_settled, clock.get(stream, 0))


def enqueue(name, handle):
    stream = named(handle)
    with _lock:
        _clocks[stream] = clock = past_of(stream) | {stream: next(_ticks)}
    return Work(name, stream, clock)


def record_event(event, handle):
    _events[event] = enqueue("an event", handle).clock


def destroy_event(event):
    _events.pop(event, None)


def wait_for_event(handle, event):
    stream = named(handle)
    with _lock:
        _clocks[stream] = _joined(past_of(stream), clock_of_event(event))


def clock_of_event(event):
    return _events.get(event, {})


def clock_of_stream(handle):
    return past_of(named(handle))


def clock_of_device():
    device = driver.get_device()
    return _joined(*(it for stream, it in _clocks.copy().items() if stream.device == device))


def is_finished(clock):
    return all(is_past(stream, tick, _host) for stream, tick in clock.items())


def finish(clock):
    global _host
    with _lock:
        _host = _joined(_host, clock)


def finish_all():
    global _host, _settled
    _host, _settled = {}, next(_ticks)
    _clocks.clear()
