"""Refusing what cannot fit, before the operating system kills the process for it."""

import contextlib
import functools
import mmap
import os
import sys
from pathlib import Path

from msparse._base.cgroups import cgroup_limits

if sys.platform != "win32":  # Windows has no such limits, and refuses oversized requests itself
    import resource

UNCHECKED_BYTES = 1 << 22  # reading the limits takes longer than allocating this much
UNCHECKED_ELEMENTS = 1 << 24  # a dense result this small is left to NumPy's own check


@functools.cache
def host_capacity() -> int:
    """Bytes of memory in this machine, or in this container if that is less."""
    limits = [sys.maxsize]
    if sys.platform != "win32":
        limits.append(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)
    limits += map(min, cgroup_limits("memory", "memory.max", "memory.limit_in_bytes"))
    return min(limits)


def host_room() -> int:
    """`host_capacity`, or what `ulimit -v` and `ulimit -d` still leave to this process."""
    room = host_capacity()
    if sys.platform == "linux":
        for kind, field in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                with contextlib.suppress(OSError):
                    used_pages = int(Path("/proc/self/statm").read_text().split()[field])
                    limit -= used_pages * mmap.PAGESIZE
                room = min(room, max(limit, 0))
    return room


def require_memory(nbytes: int, what: str, room: int | None = None) -> None:
    """Raise MemoryError if `what` needs more than `room`, by default the host's."""
    if room is None:
        room = host_room() if nbytes > UNCHECKED_BYTES else UNCHECKED_BYTES
    if nbytes > room:
        raise MemoryError(
            f"{what} needs {nbytes:,} bytes ({nbytes / 2**30:,.1f} GiB), "
            f"but this process can have only {room / 2**30:,.1f} GiB on the device"
        )
