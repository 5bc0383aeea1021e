"""The time that the host spends on a call that launches CUDA kernels.

With `--simulate` it runs on the tests' driver, which then executes nothing. A real driver adds its
own few microseconds to each launch.
"""

import sys
from collections.abc import Callable
from importlib import import_module

import numpy as np

import msparse as ms
from benchmarks.harness import timing
from benchmarks.harness.command import ROOT
from benchmarks.harness.tables import ABSENT, duration, judged, print_table
from benchmarks.matrices import uniform_rows

MV_TARGET = 30e-6  # seconds
CALLS, SAMPLES = 200, 51  # few enough calls that a real GPU's queue never fills


def host_seconds(call: Callable[[], object]) -> float:
    def stopwatch(calls: int) -> float:
        ms.synchronize("cuda")
        return timing.seconds_per_call(call, CALLS * calls)

    return timing.median(stopwatch, 0, warm_up_calls=0, fewest_samples=SAMPLES)


def run(*, simulate: bool = False) -> None:
    if simulate:
        sys.path.append(str(ROOT / "tests" / "kernels_cuda"))
        import_module("simulator").install()
    matrix = ms.from_scipy(uniform_rows(20_000, 4).astype(np.float32)).to("cuda")
    vector, dense = ms.ones(20_000, device="cuda"), ms.ones(20_000, 64, device="cuda")
    calls = [lambda: matrix @ vector, lambda: matrix @ dense]
    for call in calls:
        call()
    if simulate:
        import_module("simulator").run_nothing()
    mv, mm = map(host_seconds, calls)
    rows = [
        ["`A @ x`", duration(mv), judged(duration(MV_TARGET), mv <= MV_TARGET)],
        ["`A @ X`", duration(mm), ABSENT],
    ]
    print_table(["Call", "Host time", "Target"], rows)
