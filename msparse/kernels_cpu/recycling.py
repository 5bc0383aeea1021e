"""Large blocks of host memory, kept for the next result of about their size.

The C allocator returns such blocks to the operating system, which must clear every page again
before its next use. That takes longer than most of the products that then fill them.
"""

import importlib
import math
import mmap
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.interrupts import indivisible
from msparse._base.memory import host_capacity


def _may_keep_memory() -> bool:
    """Whether the system can take kept memory back, and it counts against no limit meanwhile."""
    if not hasattr(mmap, "MADV_FREE") or os.environ.get("MSPARSE_RECYCLE") == "0":
        return False
    resource = importlib.import_module("resource")  # which Windows lacks
    limits = map(resource.getrlimit, (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return all(soft == resource.RLIM_INFINITY for soft, _ in limits)


_HUGE_PAGE = 2 << 20
LEAST_BYTES = 2 * _HUGE_PAGE if _may_keep_memory() else math.inf
_HELD_BYTES = 16 << 20  # smaller spares are not worth a system call, and malloc holds as much
_PLACES = 8
_SHARE_OF_MEMORY = 0.25

# Oldest first. A spare too large for one place is followed by empty ones, so that `maxlen` limits
# both number and size. Blocks come back in any thread at any time, so each change is one C call.
_spares: deque[mmap.mmap | None] = deque(maxlen=_PLACES)
_loans: dict[int, weakref.ref[Array]] = {}


def take(nbytes: int, dtype: DType) -> Array:
    """At least `nbytes` of uninitialised memory, which is kept once no array uses it.

    It has the dtype of its user, as SciPy copies an array with fewer elements than half its base.
    """
    spare = _take_spare(nbytes)
    mapping = spare or _map(nbytes)
    block = np.frombuffer(mapping, dtype)
    if spare or _accepts(mapping, mmap.MADV_FREE):
        _loans[id(mapping)] = weakref.ref(block, _keeper(mapping))
    return block


def release_spares() -> None:
    """Return every kept block to the system."""
    _spares.clear()


def _take_spare(nbytes: int) -> mmap.mmap | None:
    by_size = sorted(filter(None, _spares.copy()), key=len)
    for spare in by_size:
        if nbytes <= len(spare) < nbytes * 1.25 + _HUGE_PAGE and _withdraw(spare):
            return spare
    for spare in by_size:
        if len(spare) < nbytes:  # or results that keep growing would each leave a spare
            _withdraw(spare)
    return None


def _withdraw(spare: mmap.mmap) -> bool:
    try:
        _spares.remove(spare)
    except ValueError:  # another thread was first
        return False
    return True


def _map(nbytes: int) -> mmap.mmap:
    try:
        mapping = mmap.mmap(-1, nbytes + -nbytes % _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        if _spares:
            release_spares()
            return _map(nbytes)
        raise MemoryError(f"cannot allocate {nbytes:,} bytes: {error.strerror}") from None
    if hasattr(mmap, "MADV_HUGEPAGE"):
        _accepts(mapping, mmap.MADV_HUGEPAGE, 0, nbytes - nbytes % _HUGE_PAGE)
    return mapping


def _accepts(mapping: mmap.mmap, *advice: int) -> bool:
    try:
        mapping.madvise(*advice)
    except OSError:
        return False
    return True


def _keeper(mapping: mmap.mmap) -> Callable[..., None]:
    """The finaliser that makes `mapping` a spare."""
    places = math.ceil(_PLACES * len(mapping) / (_SHARE_OF_MEMORY * host_capacity()))
    steps: list[Iterator[object]] = [map(_loans.pop, [id(mapping)])]
    if len(mapping) > _HELD_BYTES:
        steps.append(map(mapping.madvise, [mmap.MADV_FREE]))
    return indivisible(*steps, map(_spares.extend, [[mapping] + [None] * (places - 1)]))
