"""The stress checks and their options. A new check is a module with a function `run`."""

import os
import sys

from benchmarks.harness.command import Commands, at_least, option
from stress.promotion import DTYPES

NAMES = [
    "chains", "malformed", "guard_pages", "portability", "leaks", "interrupts", "threads",
    "huge", "growth",
]  # fmt: skip

OPTIONS = {
    "only": option("cases to run, each by its name or a part of it", nargs="+", metavar="TEXT"),
    "quick": option("a few shapes, in float32", action="store_true"),
    "count": option("how many cases to run", type=at_least(0)),
    "first_seed": option("each further case takes the next seed", type=at_least(0)),
    "device": option("where the tensors are"),
    "dtypes": option(
        "of the values; a seed gives the same case only with the same list",
        nargs="+",
        choices=DTYPES,
        metavar="DTYPE",
    ),
    "large": option(
        "repeat products on 30,000 to 300,000 entries, then dense work", action="store_true"
    ),
    "steps": option("of training, rounded up to whole rounds of graphs", type=at_least(1)),
    "cold": option("processes with an empty cache", type=at_least(0)),
    "loads": option("processes with a full cache", type=at_least(0)),
    "warm": option("interrupts of each loop", type=at_least(0)),
    "entries": option("of each matrix", type=at_least(100_000)),
    "rows": option("of the matrix", type=at_least(3)),
    "scale": option("a factor on every size", type=at_least(0.001)),
}

COMMANDS = Commands("stress", NAMES, OPTIONS)

if __name__ == "__main__":
    os.environ.setdefault("MSPARSE_DEFER", "0")  # these check the kernels, not their stand-ins
    sys.exit(COMMANDS.run(sys.argv[1:]))
