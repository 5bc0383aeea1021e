"""Run the vector kernels with every array against a guard page, where an overrun is fatal.

SIMD loads and stores bypass NUMBA_BOUNDSCHECK. This covers operands, results, plans and scratch.
"""

import faulthandler
import itertools
import multiprocessing
import resource
import signal
import sys
from collections.abc import Iterator

import numba
import numpy as np

import msparse as ms
from msparse.kernels_cpu import storage
from msparse.kernels_cpu.compiler import simd
from stress import vector_calls as calls
from stress.guarded_memory import Side, guard_allocations
from stress.scipy_calls import scipy_calls
from stress.toolbox_calls import convolution_calls, shared_dense_calls, solver_calls, toolbox_calls

# Each count of lanes and of registers that a tile can have with AVX2, then several tiles.
WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 23, 25, 31, 33, 41, 49, 63, 64, 65, 100, 257)
LARGE_WIDTHS = (2, 3, 7, 16, 41, 64, 100)


def quick_calls() -> Iterator[calls.Call]:
    dtype = "float32"
    for last in (0, 1, 7, 8, 15):
        yield from calls.vector_products(calls.with_row_lengths([9, 0, last], 20, dtype))
    stencil = calls.banded(6003, [-9, -1, 0, 1, 9], dtype)
    for matrix in (stencil, calls.pruned(50, 101, dtype), calls.uneven(13_000, 5000, dtype)):
        yield from calls.vector_products(matrix, are_scaled=False)
    yield from calls.dense_products(calls.with_row_lengths([3, 0, 9], 20, dtype), 3)
    yield from calls.matrix_products(calls.with_row_lengths([3, 0, 9], 20, dtype), 13)
    yield from calls.sparse_products(calls.uneven(5000, 5000, dtype))
    yield from calls.grouped_products(itertools.product((1, 27), (1, 7, 27), (5,)), dtype)
    yield from calls.grouped_gradients([3, 0, 1], 259, 131, dtype)
    yield from calls.mixed_sparse_products(dtype)
    yield from calls.transposed_operands(317, 13, dtype)
    yield from toolbox_calls(45, dtype)


def all_calls() -> Iterator[calls.Call]:
    for dtype in ("float32", "float64"):
        for first, last in itertools.product((0, 1, 8, 9), range(36)):
            yield from calls.vector_products(calls.with_row_lengths([first, 2, last], 40, dtype))
        for size in (*range(1, 50), *range(210, 226), *range(6000, 6016), 480_001):
            yield from calls.vector_products(calls.banded(size, [-9, -1, 0, 1, 9], dtype))
        for rows, columns in itertools.product((48, 49, 63, 3001), (91, 97, 101, 128)):
            yield from calls.vector_products(calls.pruned(rows, columns, dtype))
        for length in range(1, 19):
            yield from calls.vector_products(calls.banded(30_000 + length, range(length), dtype))
            grouped = calls.in_groups(length, 1 + length % 4, dtype)
            yield from calls.vector_products(grouped)
            yield from calls.sparse_products(grouped, calls.uneven(1201, 1201, dtype))
        for columns in (30_000, 70_001):  # either side of what 16 bits can index
            yield from calls.vector_products(calls.uneven(30_000, columns, dtype))
            yield from calls.vector_products(calls.with_row_lengths(range(400), columns, dtype))
        for size in (*range(1, 50), 5000, 30_000):
            yield from calls.sparse_products(calls.uneven(size, size, dtype))
        yield from calls.sparse_products(calls.with_row_lengths(range(400), 400, dtype))
        yield from calls.mixed_sparse_products(dtype)
        for last in range(36):  # the last row of B ends anywhere in a block of keys
            right = calls.with_row_lengths([3, 0, 17, last], 5003, dtype, gap=101)
            yield from calls.sparse_products(calls.with_row_lengths([1, 4, 2], 4, dtype), right)
        for width, last in itertools.product(WIDTHS, range(6)):
            yield from calls.dense_products(calls.with_row_lengths([3, 0, last], 20, dtype), width)
        for width in LARGE_WIDTHS:
            yield from calls.dense_products(calls.uneven(30_000, 30_000, dtype), width)
            yield from calls.dense_products(calls.banded(6003, [-9, -1, 0, 1, 9], dtype), width)
            yield from calls.dense_products(calls.with_long_rows(dtype), width)
            yield from calls.matrix_products(calls.in_groups(9, 1 + width % 3, dtype), width)
            layer = calls.with_row_lengths([150] * 257, 521, dtype, gap=3)
            yield from calls.matrix_products(layer, width + 64)
        extents = (*range(1, 27), 41, 67)
        for m in extents:
            yield from calls.grouped_products(itertools.product([m], extents, (1, 4, 7)), dtype)
        yield from calls.grouped_products([(131, 67, 1101), (67, 1031, 131)], dtype)
        yield from calls.grouped_products([(3, 259, 131), (259, 131, 3)], dtype)
        for k, n in ((5, 7), (259, 131), (131, 263)):  # all but the first are thin
            yield from calls.grouped_gradients([3, 0, 9, 8, 1], k, n, dtype)
        for rows, width in (
            (1367, 3),
            (587, 7),
            (457, 9),
            (101, 41),
            (65, 65),
            (17, 257),
            (5, 1025),
        ):
            yield from calls.transposed_operands(rows, width, dtype)
        for size in (1, 2, 7, 8, 15, 16, 17, 31, 32, 33, 63, 65, 1025, 13_001):
            yield from toolbox_calls(size, dtype)
        for width, size in itertools.product(WIDTHS, (1, 6, 7, 3001)):
            yield from convolution_calls(size, 1 + width % 11, width, dtype)
        for size in (*range(1, 50), 30_000):
            yield from scipy_calls(calls.uneven(size, size, dtype))
            yield from scipy_calls(calls.with_row_lengths([3, 0, 70, size], 70_001, dtype))
        yield from shared_dense_calls(dtype)
    for dtype in ("complex64", "complex128"):
        for last in range(18):
            matrix = calls.with_row_lengths([3, 0, last], 20, dtype)
            yield from calls.vector_products(matrix)
            yield from calls.matrix_products(matrix, (1, 3, 9, 41)[last % 4])
            yield from solver_calls(10 + last, dtype)


def drop_padding() -> None:
    """msparse pads arrays to align or reuse them, which would hide a short overrun."""
    modules = [module for name, module in sys.modules.items() if name.startswith("msparse.")]
    for padded, module in itertools.product((storage.empty, storage.aligned_empty), modules):
        if vars(module).get(padded.__name__) is padded:
            setattr(module, padded.__name__, np.empty)


@numba.njit
def _load_register(array: np.ndarray, offset: int) -> float:
    return simd.add_lanes(simd.load(simd.zeros(array, 4, 1), array, offset, 4))


def overrun_is_fatal(array: np.ndarray, side: Side) -> bool:
    """The control: load the outermost register, then in a child, one element further out."""
    offset, step = (array.size - 4, 1) if side is Side.END else (0, -1)
    _load_register(array, offset)
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=_load_register, args=(array, offset + step))
    child.start()
    child.join()
    return -child.exitcode in (signal.SIGSEGV, signal.SIGBUS)


def run(*, quick: bool = False) -> None:
    workload = quick_calls if quick else all_calls
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    drop_padding()
    for side in Side:
        guard_allocations(side)
        operand = calls.integers("float32", 20, 3)
        result = ms.from_scipy(calls.uneven(4501, 20, "float32")).mm(operand).asnumpy()
        if not (overrun_is_fatal(operand, side) and overrun_is_fatal(result, side)):
            sys.exit(f"{side.name.lower()}: an overrun went unnoticed")
        faulthandler.enable()
        count = calls.verify(workload())
        faulthandler.disable()
        print(f"{side.name.lower()}: an overrun is fatal, and {count:,} results are right")
