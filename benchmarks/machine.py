"""Describes the machine and measures its memory bandwidth."""

import platform
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from timeit import repeat

import numpy as np

from benchmarks.libraries import PEERS, installed_version

BANDWIDTH_BYTES = 1 << 29


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", text, re.MULTILINE))
    if len(fields) < 3:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def versions(peers: list[str]) -> str:
    names = ["numpy", "numba", *(name for peer in peers for name in PEERS.get(peer, [peer]))]
    found = (f"{name} {installed_version(name)}" for name in names)
    return ", ".join([f"Python {platform.python_version()}", *found])


def describe(threads: int, rounds: int, peers: list[str]) -> dict[str, str]:
    return {
        "Processor": processor(),
        "Threads": str(threads),
        "Rounds": str(rounds),
        "Versions": versions(peers),
    }


def memory_bandwidth(threads: int) -> float:
    """Bytes a second: the better of streaming reads and of copies, counting both directions."""
    parts = np.ones((threads, 2, BANDWIDTH_BYTES // (8 * threads)), np.float32)
    with ThreadPoolExecutor(threads) as pool:

        def best_seconds(stream: Callable[[np.ndarray], object]) -> float:
            return min(repeat(lambda: list(pool.map(stream, parts)), number=1, repeat=7))

        seconds = min(best_seconds(np.max), best_seconds(lambda halves: np.copyto(*halves)))
    return parts.nbytes / seconds
