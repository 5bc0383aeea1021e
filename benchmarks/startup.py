"""Time `import msparse`, the first product and whole programs, each in new processes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks import report
from benchmarks.__main__ import positive

IMPORT_TARGET, COLD_TARGET, WARM_TARGET = 0.15, 3.0, 0.5  # seconds
ROOT = Path(__file__).parent.parent
# The seconds that an empty cache may add to each.
PROGRAMS = {
    "examples/quickstart.py": 1.5,
    "benchmarks/programs/everyday.py": 6.0,
    "benchmarks/programs/widths.py": 8.0,
}
WARMUP_TARGET = 90.0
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


def seconds(arguments: list[str], bytecode: str, kernels: str) -> float:
    start = perf_counter()
    python(arguments, bytecode, kernels)
    return perf_counter() - start


def row(title: str, samples: list[float], target: float | None) -> list[str]:
    median = statistics.median(samples)
    spread = f"{report.duration(min(samples))} to {report.duration(max(samples))}"
    if target is None:
        return [title, report.duration(median), spread, "-"]
    verdict = "met" if median <= target else "missed"
    return [title, report.duration(median), spread, f"{report.duration(target)}, {verdict}"]


def measure(repeats: int) -> list[list[str]]:
    imports, rows = [], []
    with TemporaryDirectory() as bytecode:
        with TemporaryDirectory() as kernels:
            run_program((), bytecode, kernels)  # writes the bytecode, as installing does
        for name, columns in PRODUCTS.items():
            cold, warm = [], []
            for _ in range(repeats):
                with TemporaryDirectory() as kernels:
                    for samples in (cold, warm):
                        import_seconds, product_seconds = run_program(columns, bytecode, kernels)
                        imports.append(import_seconds)
                        samples.append(product_seconds)
            rows.append(row(f"First {name}, cold cache", cold, COLD_TARGET))
            rows.append(row(f"First {name}, warm cache", warm, WARM_TARGET))
    return [row("import msparse, after numba", imports, IMPORT_TARGET), *rows]


def measure_programs(repeats: int) -> list[list[str]]:
    """Each run is set against one that finds all its kernels on disk."""
    with (
        TemporaryDirectory() as bytecode,
        TemporaryDirectory() as full,
        TemporaryDirectory() as warmed,
    ):
        for program in PROGRAMS:
            python([program], bytecode, full, defers=False)
        warming = seconds(["-m", "msparse", "warmup", "--dtypes", "float32"], bytecode, warmed)
        rows = [row("warmup, float32", [warming], WARMUP_TARGET)]
        for program, target in PROGRAMS.items():
            rounds = []
            for _ in range(repeats):
                with TemporaryDirectory() as empty:
                    times = [
                        seconds([program], bytecode, it) for it in (full, empty, empty, warmed)
                    ]
                rounds.append([max(each - times[0], 0) for each in times[1:]])
            first, second, after_warmup = map(list, zip(*rounds, strict=True))
            name = Path(program).stem
            rows.append(row(f"{name}, added by an empty cache", first, target))
            rows.append(row(f"{name}, added to the second run", second, None))
            rows.append(row(f"{name}, added after warmup", after_warmup, None))
    return rows


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--repeats", type=positive, default=3, help="rounds of each measurement")
    repeats = parser.parse_args(arguments).repeats
    rows = measure(repeats) + measure_programs(repeats)
    note = "A product includes constructing its float32 matrix, 5000x5000 with 100,000 entries."
    print(report.section("Start-up", note, ["Step", "Median", "Range", "Target"], rows))


if __name__ == "__main__":
    main()
