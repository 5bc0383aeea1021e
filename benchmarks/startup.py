"""Time `import msparse` and the first product, each in new processes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.__main__ import positive

IMPORT_TARGET, COLD_TARGET, WARM_TARGET = 0.15, 3.0, 0.5  # seconds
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


def run_program(columns: tuple[int, ...], bytecode: str, kernels: str) -> list[float]:
    """Seconds for the import and for the product, with these folders as caches."""
    caches = {"PYTHONPYCACHEPREFIX": bytecode, "NUMBA_CACHE_DIR": kernels}
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, json.dumps(columns)],
        cwd=Path(__file__).parent.parent,
        env=os.environ | caches | {"PYTHONDONTWRITEBYTECODE": ""},
    )
    return json.loads(output)


def row(title: str, samples: list[float], target: float) -> list[str]:
    median = statistics.median(samples)
    spread = f"{report.duration(min(samples))} to {report.duration(max(samples))}"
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


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--repeats", type=positive, default=3, help="processes for each product")
    rows = measure(parser.parse_args(arguments).repeats)
    note = "A product includes constructing its float32 matrix, 5000x5000 with 100,000 entries."
    print(report.section("Start-up", note, ["Step", "Median", "Range", "Target"], rows))


if __name__ == "__main__":
    main()
