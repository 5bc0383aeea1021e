"""A process's limits, and refusing what cannot fit before the system kills the process for it."""

import contextlib
import functools
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":  # Windows has no such limits, and refuses oversized requests itself
    import resource

UNCHECKED_BYTES = 1 << 22  # reading the limits takes longer than allocating this much
UNCHECKED_ELEMENTS = 1 << 24  # a dense result this small is left to NumPy's own check
_MEMBERSHIP, _MOUNTS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cgroup_limits(controller: str, v2_file: str, *v1_files: str) -> Iterator[list[int]]:
    """The numbers in these files, for the process's cgroup and each ancestor that sets a limit.

    A container may be told its group's path on the host, but have that group mounted as the root.
    """
    groups = {}
    with contextlib.suppress(OSError, ValueError):
        for line in os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            groups.update(dict.fromkeys(controllers.split(","), path.lstrip("/")))
    for mount, files in ("", [v2_file]), (controller, v1_files):
        group = Path(groups.get(mount, ""))
        for folder in group, *group.parents:
            with contextlib.suppress(OSError, ValueError):  # no limit is "max" in v2, and -1 in v1
                text = " ".join((_MOUNTS / mount / folder / file).read_text() for file in files)
                if min(numbers := list(map(int, text.split()))) > 0:
                    yield numbers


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
