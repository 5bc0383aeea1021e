"""The benchmarks and their options.

A new benchmark is a module with a docstring and a function `run`, named in `NAMES`. It lists its
cases, and `harness/` times them: `timing.medians` in one process, or `processes.compare` in one for
each side. See `calls.py` and `layers.py`. A new peer is a module in `libraries/`.
"""

import os
import signal
import sys
from argparse import BooleanOptionalAction
from pathlib import Path

from benchmarks.harness.command import Commands, absolute_path, at_least, option

NAMES = [
    "products", "merge", "calls", "structure", "solvers", "choosing", "jobs", "switch",
    "switch_calls", "pyg", "pytorch", "gemm", "layers", "dense", "startup", "cluster", "launch",
    "gpu_report", "multigrid", "convolution", "attention", "cores", "machines",
]  # fmt: skip

OPTIONS = {
    "only": option("cases to time, each by its name or a part of it", nargs="+", metavar="TEXT"),
    "skip": option("cases to leave out, named in the same way", nargs="+", metavar="TEXT"),
    "rounds": option("turns that each side takes", type=at_least(1)),
    "seconds": option("of samples for a case in a round", type=at_least(0.0)),
    "threads": option("for every library", type=at_least(1)),
    "device": option("where the products run", choices=["cpu", "cuda"]),
    "dtypes": option("of the values", nargs="+", choices=["float32", "float64"]),
    "output": option("where to write", type=absolute_path, metavar="PATH"),
    "matrices": option("SciPy .npz files to time on", type=absolute_path, metavar="DIR"),
    "entries": option("of the generated matrices", type=at_least(1000)),
    "sizes": option("of the generated matrices, in entries", nargs="+", type=at_least(1)),
    "side": option("of the generated square or cube", type=at_least(2)),
    "operations": option("to time, if not all", nargs="+", metavar="TEXT"),
    "peers": option("to compare with, if not all", nargs="+", metavar="TEXT"),
    "aocl": option("AOCL-Sparse's shared library", type=absolute_path, metavar="PATH"),
    "petsc": option("the Python of an environment with petsc4py", type=Path, metavar="PATH"),
    "columns": option("of the dense operand, if not the usual", nargs="+", type=at_least(1)),
    "first_calls": option("time the CPU's disk cache too", action=BooleanOptionalAction),
    "transposes": option("of a and b", nargs="+", choices=["NN", "NT", "TN", "TT"]),
    "batches": option("rows of a layer's input", nargs="+", type=at_least(1)),
    "workers": option("Dask's processes, of one thread each", type=at_least(1)),
    "via_scheduler": option("send data by Dask's default route", action="store_true"),
    "simulate": option("use the tests' driver in place of a GPU", action="store_true"),
    "graphs": option("adjacency matrices in SciPy .npz files", nargs="+", type=absolute_path),
    "folders": option("of earlier runs", nargs="+", type=absolute_path),
}

COMMANDS = Commands("benchmarks", NAMES, OPTIONS)

if __name__ == "__main__":
    # Steady speed is that of compiled kernels. What times a first run turns the stand-ins back on.
    os.environ.setdefault("MSPARSE_DEFER", "0")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave no suspended process behind
    sys.exit(COMMANDS.run(sys.argv[1:]))
