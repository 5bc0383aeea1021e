"""This process's resident memory, as Linux counts it. tracemalloc misses mapped blocks."""

import ctypes
import re
from pathlib import Path


def _status(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def resident_bytes() -> int:
    return _status("VmRSS")


def peak_bytes() -> int:
    """The most that has been resident since `reset_peak`."""
    return _status("VmHWM")


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def release_free_pages() -> None:
    """Or else the next allocations would fill them unseen. Only glibc has the function."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
