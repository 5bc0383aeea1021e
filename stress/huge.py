"""Take a matrix of more than 2**31 stored int8 values through construction, mv and sum.

It needs Linux and about 17 GB of free memory. Entry k of row i lies in column 3 k + i % 3, and its
value is a term of i plus a term of k, so every result has a closed form.
"""

import contextlib
import time
from collections.abc import Iterator

import numpy as np

import msparse as ms
from benchmarks.harness.tables import duration, line, print_table
from stress import footprint

ROW_LENGTH = 1001
PHASES = 3
COLUMNS = PHASES * ROW_LENGTH
ROWS = 2**31 // ROW_LENGTH + 10_000
PRODUCTS = 4  # a pattern that is used again gets other kernels


@contextlib.contextmanager
def step(name: str) -> Iterator[None]:
    footprint.reset_peak()
    start = time.perf_counter()
    yield
    seconds, peak = time.perf_counter() - start, footprint.peak_bytes()
    print(line([name, duration(seconds), f"{peak / 1e9:.1f} GB"]), flush=True)


def build(of_row: np.ndarray, of_entry: np.ndarray) -> ms.CSRTensor:
    rows = len(of_row)
    with step("The input arrays"):
        indptr = ROW_LENGTH * np.arange(rows + 1)
        indices = np.empty((rows, ROW_LENGTH), np.int16)
        for phase in range(PHASES):
            indices[phase::PHASES] = np.arange(phase, COLUMNS, PHASES, np.int16)
        values = np.add.outer(of_row.astype(np.int8), of_entry.astype(np.int8))
    with step("Construction"):
        shared = ms.from_numpy(values.reshape(-1))
        return ms.CSRTensor(indptr, indices.reshape(-1), shared, (rows, COLUMNS))


def run(*, rows: int = ROWS) -> None:
    random = np.random.default_rng(0)
    of_row, of_entry, x = (random.integers(-20, 40, size) for size in (rows, ROW_LENGTH, COLUMNS))
    phase, x_by_phase = np.arange(rows) % PHASES, x.reshape(ROW_LENGTH, PHASES)
    product = of_row * x_by_phase.sum(0)[phase] + (of_entry @ x_by_phase)[phase]
    row_sums = ROW_LENGTH * of_row + of_entry.sum()
    column_sums = np.bincount(phase, of_row) + np.outer(of_entry, np.bincount(phase))

    print(f"{rows * ROW_LENGTH:,} entries")
    print_table(["Step", "Time", "Peak memory"], [])  # to which each step adds a row
    matrix = build(of_row, of_entry)
    np.testing.assert_equal(matrix.nnz(), rows * ROW_LENGTH)
    for count in range(1, PRODUCTS + 1):
        with step(f"mv {count}"):
            found = matrix.mv(x.astype(np.int8))
        np.testing.assert_array_equal(found, product.astype(np.int8))  # which wraps
    for axis, expected in ((1, row_sums), (0, column_sums.ravel()), (None, row_sums.sum())):
        with step(f"sum({axis})"):
            found = matrix.sum(axis, keepdims=False)
        np.testing.assert_array_equal(found, expected)
    print("\nEvery result is right.")
