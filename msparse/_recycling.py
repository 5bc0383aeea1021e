"""Large blocks of host memory, kept for the next result of about their size.

The C allocator returns such blocks to the operating system, which must clear every page again
before its next use. That takes longer than most of the products that then fill them.
"""

import contextlib
import importlib
import math
import mmap
import os
import weakref

import numpy as np

from msparse._arrays import Array
from msparse._memory import host_capacity


def _may_keep_memory() -> bool:
    """Only if the system can take it back, and it counts against no limit meanwhile."""
    if not hasattr(mmap, "MADV_FREE") or os.environ.get("MSPARSE_RECYCLE") == "0":
        return False
    resource = importlib.import_module("resource")  # which Windows lacks
    limits = map(resource.getrlimit, (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return all(soft == resource.RLIM_INFINITY for soft, _ in limits)


_HUGE_PAGE = 2 << 20
LEAST_BYTES = 2 * _HUGE_PAGE if _may_keep_memory() else math.inf
_HELD_BYTES = 16 << 20  # smaller spares are not worth a system call, and malloc holds as much
_MOST_SPARES = 8
_SHARE_OF_MEMORY = 0.25

# Finalisers run in any thread, and even inside this module, so each change is one atomic `pop`.
_spares: dict[int, mmap.mmap] = {}


def take(nbytes: int) -> Array:
    """At least `nbytes` of uninitialised bytes, which are kept once no array uses them."""
    mapping = _take_spare(nbytes) or _map(nbytes)
    block = np.frombuffer(mapping, np.uint8)
    weakref.finalize(block, _keep, mapping).atexit = False
    return block


def _take_spare(nbytes: int) -> mmap.mmap | None:
    by_size = sorted(_spares.copy().values(), key=len)
    for spare in by_size:
        fits = nbytes <= len(spare) < nbytes * 1.25 + _HUGE_PAGE
        if fits and _spares.pop(id(spare), None) is spare:
            return spare
    for spare in by_size:
        if len(spare) < nbytes:  # or else results that keep growing would leave a trail
            _spares.pop(id(spare), None)
    return None


def _map(nbytes: int) -> mmap.mmap:
    try:
        mapping = mmap.mmap(-1, nbytes + -nbytes % _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        if _spares:
            _spares.clear()
            return _map(nbytes)
        raise MemoryError(f"cannot allocate {nbytes:,} bytes: {error.strerror}") from None
    with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
        mapping.madvise(mmap.MADV_HUGEPAGE, 0, nbytes - nbytes % _HUGE_PAGE)
    return mapping


def _keep(mapping: mmap.mmap) -> None:
    with contextlib.suppress(OSError):
        if len(mapping) > _HELD_BYTES:
            mapping.madvise(mmap.MADV_FREE)
        _spares[id(mapping)] = mapping
    kept = 0
    for count, spare in enumerate(reversed(_spares.copy().values()), 1):
        kept += len(spare)
        if count > _MOST_SPARES or kept > _SHARE_OF_MEMORY * host_capacity():
            _spares.pop(id(spare), None)
