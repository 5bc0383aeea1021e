"""`python -m benchmarks.launch`: the time that the host spends on a call that launches kernels.

With `--simulate` it runs on the tests' driver, which then executes nothing. A real driver adds its
own few microseconds to each launch.
"""

import argparse
import importlib
import statistics
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import msparse as ms
from benchmarks.matrices import uniform_rows

TARGET_MICROSECONDS = 30
_CALLS, _ROUNDS = 200, 51  # few enough calls that a real GPU's queue never fills


def microseconds(call: Callable[[], object]) -> float:
    rounds = timeit.repeat(call, lambda: ms.synchronize("cuda"), number=_CALLS, repeat=_ROUNDS)
    return statistics.median(rounds) / _CALLS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulate", action="store_true")
    if is_simulated := parser.parse_args().simulate:
        sys.path.append(str(Path(__file__).parents[1] / "tests" / "kernels_cuda"))
        importlib.import_module("simulator").install()
    matrix = ms.from_scipy(uniform_rows(20_000, 4).astype(np.float32)).to("cuda")
    vector, dense = ms.ones(20_000, device="cuda"), ms.ones(20_000, 64, device="cuda")
    calls = {"A @ x": lambda: matrix @ vector, "A @ X": lambda: matrix @ dense}
    for call in calls.values():
        call()
    if is_simulated:
        importlib.import_module("simulator").run_nothing()
    for name, call in calls.items():
        print(f"{name}: {microseconds(call):.1f} microseconds")
    print(f"The target for A @ x is {TARGET_MICROSECONDS}.")


if __name__ == "__main__":
    main()
