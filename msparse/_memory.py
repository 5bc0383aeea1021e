"""Refusing what cannot fit, before the operating system kills the process for it."""

import contextlib
import functools
import os
import sys
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def host_capacity() -> int:
    """Bytes of memory in this machine, or in this container if that is less."""
    limits = [sys.maxsize]
    if hasattr(os, "sysconf"):  # Windows lacks it, but refuses oversized requests itself
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(nbytes: int, what: str, capacity: int | None = None) -> None:
    """Raise MemoryError if `what` needs more than `capacity`, by default the host's."""
    if capacity is None:
        capacity = host_capacity()
    if nbytes > capacity:
        raise MemoryError(
            f"{what} needs {nbytes:,} bytes ({nbytes / 2**30:,.1f} GiB), "
            f"but the device has {capacity / 2**30:,.1f} GiB of memory"
        )
