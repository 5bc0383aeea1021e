"""Describes the machine and measures its memory bandwidth."""

import os
import platform
import re
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from timeit import repeat

import numpy as np

from benchmarks.libraries import distributions, installed_version

BANDWIDTH_BYTES = 1 << 29
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", text, re.MULTILINE))
    if len(fields) < 3:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def versions(peers: Iterable[str]) -> str:
    names = ["numpy", "numba", *(name for peer in peers for name in distributions(peer))]
    found = {f"{name} {version}": None for name in names if (version := installed_version(name))}
    return ", ".join([f"Python {platform.python_version()}", *found])


def print_machine(*peers: str) -> None:
    print(f"{processor()}; {versions(peers)}")


def memory_bandwidth(threads: int) -> float:
    """Bytes a second: the better of streaming reads and of copies, counting both directions."""
    parts = np.ones((threads, 2, BANDWIDTH_BYTES // (8 * threads)), np.float32)
    with ThreadPoolExecutor(threads) as pool:

        def best_seconds(stream: Callable[[np.ndarray], object]) -> float:
            return min(repeat(lambda: list(pool.map(stream, parts)), number=1, repeat=7))

        seconds = min(best_seconds(np.max), best_seconds(lambda halves: np.copyto(*halves)))
    return parts.nbytes / seconds
