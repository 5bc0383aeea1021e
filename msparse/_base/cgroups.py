"""The limits that Linux's control groups put on this process, as in a container."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _MOUNTS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cgroup_limits(controller: str, v2_file: str, *v1_files: str) -> Iterator[list[int]]:
    """The numbers in these files, for the process's group and each ancestor that sets a limit.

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
