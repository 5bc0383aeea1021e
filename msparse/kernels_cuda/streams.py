"""Plans on several streams. Users order their own arrays, but they cannot see these.

A stream waits for the one that wrote a plan. And since a pool gives freed memory straight back to
the stream that asked for it, memory that another stream has read is freed only on an idle GPU.
"""

import functools
import gc
import threading
import weakref
from collections.abc import Hashable, Iterator, MutableMapping
from typing import Any, TypeAlias

from msparse._base.arrays import Array
from msparse._base.plans import STORES
from msparse.kernels_cuda.runtime import cupy, on_device, synchronize

Stream: TypeAlias = Any

_PER_THREAD = cupy.cuda.runtime.streamPerThread  # one handle for a different stream in each thread
_WAIT_EXTERNAL = 1  # lets a stream that is being captured wait for work outside its graph

# By the identity of a block of memory: that block, and a weak reference to the array that owns it.
_held: dict[int, tuple[Any, weakref.ref[Array]]] = {}
_abandoned: dict[int, object] = {}  # has the keys of those whose array has died


def identity_of(stream: Stream) -> Hashable:
    return (stream.ptr, threading.get_ident()) if stream.ptr == _PER_THREAD else stream.ptr


class _Written:
    """A plan, and the point in a stream at which it is complete."""

    __slots__ = ("event", "is_held", "plan", "stream", "writer")

    def __init__(self, plan: object, stream: Stream) -> None:
        self.plan, self.writer, self.is_held = plan, identity_of(stream), False
        self.stream = stream  # while it lives, no other stream can get its handle
        self.event = stream.record(cupy.cuda.Event(disable_timing=True))


class OrderedPlans(MutableMapping[Hashable, Any]):
    """The plans of a GPU's indices. A plan that is looked up is safe on the current stream."""

    __slots__ = ("_device", "_written")

    def __init__(self, indices: Array) -> None:
        self._device = indices.data.device_id
        self._written: dict[Hashable, _Written] = {}

    def __getitem__(self, key: Hashable) -> Any:
        written, stream = self._written[key], cupy.cuda.get_current_stream(self._device)
        if identity_of(stream) != written.writer:
            with on_device(self._device):
                flags = _WAIT_EXTERNAL if stream.is_capturing() else 0
                cupy.cuda.runtime.streamWaitEvent(stream.ptr, written.event.ptr, flags)
            if not written.is_held:
                hold_memory_of(written.plan)
                written.is_held = True
        return written.plan

    def __setitem__(self, key: Hashable, plan: object) -> None:
        with on_device(self._device):
            stream = cupy.cuda.get_current_stream()
            if not stream.is_capturing():  # or the plan is not written until its graph runs
                self._written[key] = _Written(plan, stream)

    def __delitem__(self, key: Hashable) -> None:
        del self._written[key]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._written)

    def __len__(self) -> int:
        return len(self._written)

    def clear(self) -> None:
        self._written.clear()


STORES[cupy.ndarray] = OrderedPlans


def hold_memory_of(shared: object) -> None:
    """Keep its arrays' memory from the pool until they have died and their GPU is idle.

    Each array is watched by itself, since a result or a gradient's rule may outlive a plan.
    """
    for array in _arrays_in(shared, set()):
        owner, memory = array if array.base is None else array.base, array.data.mem
        # A callback written in Python could swallow a Ctrl-C.
        abandon = functools.partial(_abandoned.__setitem__, id(memory))
        _held.setdefault(id(memory), (memory, weakref.ref(owner, abandon)))


def _arrays_in(part: object, seen: set[int]) -> Iterator[Array]:
    """The arrays in `part`, without those of its plans, which are found when they are looked up."""
    if isinstance(part, weakref.ref):
        part = part()
    if id(part) in seen or isinstance(part, OrderedPlans):
        return
    seen.add(id(part))
    if isinstance(part, cupy.ndarray):
        yield part
    elif isinstance(part, tuple | list | dict) or type(part).__module__.startswith("msparse."):
        for inner in gc.get_referents(part):
            yield from _arrays_in(inner, seen)


def free_abandoned() -> None:
    """Give up the memory of shared arrays that have died. If there is any, it waits for its GPU."""
    if not _abandoned or cupy.cuda.get_current_stream().is_capturing():
        return
    keys = [key for key in list(_abandoned) if _abandoned.pop(key, None) is not None]
    for device in {_held[key][0].device_id for key in keys}:
        synchronize(device)
    for key in keys:
        del _held[key]
