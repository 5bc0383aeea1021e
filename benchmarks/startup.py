"""`import msparse`, the first product and whole programs, each in new processes.

A product includes constructing its float32 matrix, 5000x5000 with 100,000 entries. A program runs
three times on a cache that starts empty, and once after `warmup`. Each run is set against one that
finds all its kernels on disk. On x86-64 the programs also run as in an image: after
`warmup --level`, with Numba told that the processor is another model.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

from benchmarks.harness.command import ROOT, select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.tables import ABSENT, Row, duration, judged, print_table
from benchmarks.harness.timing import seconds_per_call
from msparse.kernels_cpu.compiler.target import LEVELS, lacking

IMPORT_TARGET, WARM_TARGET = 0.15, 0.5  # seconds
# The seconds that an empty cache may add to the first run of each.
PROGRAMS = {
    "examples/quickstart.py": 1.5,
    "benchmarks/programs/everyday.py": None,
    "benchmarks/programs/widths.py": None,
}
RUNS = "first run", "second run", "third run", "after warmup"
WARM_UP = ["-m", "msparse", "warmup", "--dtypes", "float32"]
ANOTHER_MODEL = {"NUMBA_CPU_NAME": "broadwell"}  # which keeps the features of this one
PRODUCTS = {"mv": (), "mm, 64 columns": (64,)}

# It runs alone, since the benchmark's own imports would do part of msparse's work beforehand.
PROGRAM = """
import json, sys
from time import perf_counter
import numba, numpy as np

start = perf_counter()
import msparse as ms
import_seconds = perf_counter() - start

rows, length = 5000, 20
indptr = np.arange(rows + 1) * length
indices = (np.arange(rows)[:, None] % 250 + np.arange(length) * 250).ravel()
values = np.ones(rows * length, np.float32)
dense = np.ones((rows, *json.loads(sys.argv[1])), np.float32)

start = perf_counter()
product = ms.CSRTensor(indptr, indices, values, (rows, rows)) @ dense
product_seconds = perf_counter() - start

if not (product.asnumpy() == length).all():
    sys.exit("the product is wrong")
print(json.dumps([import_seconds, product_seconds]))
"""


def python(arguments: list[str], bytecode: str, kernels: str, defers: bool = True) -> bytes:
    """The output of a new process, with these folders as its caches."""
    caches = {"PYTHONPYCACHEPREFIX": bytecode, "NUMBA_CACHE_DIR": kernels, "PYTHONPATH": str(ROOT)}
    settings = {"PYTHONDONTWRITEBYTECODE": "", "MSPARSE_DEFER": str(int(defers))}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=ROOT, env=os.environ | caches | settings
    )


def run_program(columns: tuple[int, ...], bytecode: str, kernels: str) -> list[float]:
    """Seconds for the import and for the product."""
    return json.loads(python(["-c", PROGRAM, json.dumps(columns)], bytecode, kernels))


class Cost(NamedTuple):
    seconds: float
    compiled: int  # kernels that are new in the cache


def cost(arguments: list[str], bytecode: str, kernels: str) -> Cost:
    before = set(Path(kernels).rglob("*.nbc"))
    seconds = seconds_per_call(lambda: python(arguments, bytecode, kernels))
    return Cost(seconds, len(set(Path(kernels).rglob("*.nbc")) - before))


def row(title: str, samples: list[float], target: float | None = None) -> list[str]:
    median = statistics.median(samples)
    spread = f"{duration(min(samples))} to {duration(max(samples))}"
    verdict = ABSENT if target is None else judged(duration(target), median <= target)
    return [title, duration(median), spread, verdict]


def product_rows(bytecode: str, rounds: int) -> Iterator[Row]:
    imports = []
    with TemporaryDirectory() as kernels:
        run_program((), bytecode, kernels)  # writes the bytecode, as installing does
    for name, columns in PRODUCTS.items():
        cold, warm = [], []
        for _ in range(rounds):
            with TemporaryDirectory() as kernels:
                for samples in (cold, warm):
                    import_seconds, product_seconds = run_program(columns, bytecode, kernels)
                    imports.append(import_seconds)
                    samples.append(product_seconds)
        yield row(f"First {name}, cold cache", cold)
        yield row(f"First {name}, warm cache", warm, WARM_TARGET)
    yield row("import msparse, after numba", imports, IMPORT_TARGET)


def added_costs(program: str, bytecode: str, full: str, warmed: str) -> list[Cost]:
    """The cost of each of the `RUNS`, less the time of a run on the `full` cache."""
    with TemporaryDirectory() as empty:
        least, *runs = [cost([program], bytecode, it) for it in (full, empty, empty, empty, warmed)]
    return [Cost(max(each.seconds - least.seconds, 0), each.compiled) for each in runs]


def program_rows(programs: list[str], bytecode: str, rounds: int) -> Iterator[Row]:
    """The kernels are those of the round that compiled the most."""
    with TemporaryDirectory() as full, TemporaryDirectory() as warmed:
        for program in programs:
            python([program], bytecode, full, defers=False)
        warming = cost(WARM_UP, bytecode, warmed)
        yield *row("warmup for float32, in all", [warming.seconds]), str(warming.compiled), ABSENT
        for program in programs:
            by_round = [added_costs(program, bytecode, full, warmed) for _ in range(rounds)]
            for name, *costs in zip(RUNS, *by_round, strict=True):
                title, added = f"{Path(program).stem}, {name}", [each.seconds for each in costs]
                times = row(title, added, PROGRAMS[program] if name == "first run" else None)
                compiled = max(each.compiled for each in costs)
                verdict = judged("0", compiled == 0) if name == "third run" else ABSENT
                yield *times, str(compiled), verdict


def image_rows(programs: list[str], level: str, bytecode: str, rounds: int) -> Iterator[Row]:
    """Whole first runs. To another model, a warmup without a level is as good as an empty cache."""
    with TemporaryDirectory() as image:
        python([*WARM_UP, "--level", level], bytecode, image)
        for program in programs:
            costs = {"no level": [], level: []}
            for _ in range(rounds):
                with TemporaryDirectory() as empty, mock.patch.dict(os.environ, ANOTHER_MODEL):
                    for name, kernels in zip(costs, (empty, image), strict=True):
                        costs[name].append(cost([program], bytecode, kernels))
            for name, runs in costs.items():
                times = row(f"{Path(program).stem}, {name}", [each.seconds for each in runs])
                compiled = max(each.compiled for each in runs)
                verdict = judged("0", compiled == 0) if name == level else ABSENT
                yield *times[:3], str(compiled), verdict


def run(*, only: Sequence[str] = (), rounds: int = 3) -> None:
    programs = select(PROGRAMS, only)
    print_machine()
    with TemporaryDirectory() as bytecode:
        print_table(["Step", "Median", "Range", "Target"], product_rows(bytecode, rounds))
        header = ["Program", "Time added", "Range", "Target", "Kernels compiled", "Target"]
        print_table(header, program_rows(programs, bytecode, rounds))
        if level := next((it for it in LEVELS if not lacking(it)), None):
            header = ["In an image", "First run", "Range", "Kernels compiled", "Target"]
            print_table(header, image_rows(programs, level, bytecode, rounds))
