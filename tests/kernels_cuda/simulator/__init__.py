"""Two GPUs, simulated below the real CuPy and numba-cuda.

`machine` is their driver and runtime. msparse's kernels are compiled as for a real GPU, and
`launches` runs their optimised PTX. CuPy's own kernels do nothing, and `values` fills in their
results. A race is a fault, both within a launch and between `streams`.
"""

import importlib
import os


def install():
    """Call this before anything imports CuPy."""
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB is compiled against the real runtime
    for module in ("machine", "values", "launches"):
        importlib.import_module(f"simulator.{module}")


def run_nothing():
    """From now on launches return at once and CuPy's pool allocates, so host time can be taken."""
    cupy, native = map(importlib.import_module, ("cupy", "simulator.native"))
    native.launch_hook.value = None
    importlib.import_module("simulator.machine").activity.checks_streams = False
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
