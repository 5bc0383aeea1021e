"""A stand-in gives the bits of its kernels, and serves only until compiling pays."""

import logging
import math
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msparse import kernels_cpu as kernels
from msparse._base import compile_notice
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import deferral, disk_cache, driver
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.vector_product import _first_mv

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40]
DTYPES = ["float32", "float64", "complex64", "int8", "uint64", "bool"]


class Inputs:
    def __init__(self, seed, dtype):
        self.random, self.dtype = np.random.default_rng(seed), np.dtype(dtype)
        self.rows, self.columns, self.width = self.random.integers([0, 1, 1], [9, 40, 4]).tolist()
        self.matrix = self.pattern(self.rows, self.columns)
        self.order = self.random.permutation(self.matrix.nnz).astype(np.int32)
        self.values, self.blocks = (
            self.numbers(self.matrix.nnz),
            self.numbers(self.matrix.nnz, self.width),
        )

    def pattern(self, rows, columns):
        is_stored = self.random.random((rows, columns)) < self.random.random((rows, 1))
        return CSRIndex(
            np.append(0, is_stored.sum(1).cumsum()), is_stored.nonzero()[1].copy(), columns
        )

    def with_values(self, rows, columns):
        matrix = self.pattern(rows, columns)
        return matrix, self.numbers(matrix.nnz)

    def cells(self):
        if self.width == 1:
            return (range(min(self.rows, self.columns)),) * 2
        return (
            self.random.integers(it or 1, size=3 * self.rows) for it in (self.rows, self.columns)
        )

    def numbers(self, *shape):
        if self.dtype.kind not in "fc":
            return self.random.integers(-200, 200, shape).astype(self.dtype)
        numbers = self.random.normal(size=shape) * 10.0 ** self.random.integers(-9, 9, shape)
        is_special = self.random.random(shape) < self.random.choice([0, 0.01, 0.5])
        numbers[is_special] = self.random.choice(SPECIAL, is_special.sum())
        numbers = numbers.astype(self.dtype)
        if self.dtype.kind == "c":
            numbers.imag = self.random.normal(size=shape)
        return numbers


def bits(result):
    if isinstance(result, tuple):
        return [bits(part) for part in result]
    if isinstance(result, CSRIndex):
        return bits((result.indptr, result.indices, result.columns))
    if not isinstance(result, np.ndarray):
        return result
    assert result.flags.c_contiguous
    if result.dtype.kind in "fc":  # which NaN an operation gives is not defined
        parts = result.view(result.real.dtype)
        return result.dtype, result.shape, np.where(np.isnan(parts), np.nan, parts).tobytes()
    return result.dtype, result.shape, result.tobytes()


def assert_same_bits(call):
    """The second call meets no kernel that it can do without."""
    launch, refused = ParallelKernel.__call__, []

    def refuse(kernel, *arguments, **options):
        if deferral._call.has_stand_in:
            refused.append(kernel)
            deferral.note_miss()
        launch(kernel, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deferral, "patience", 0)
        expected = bits(call())
        patch.setattr(deferral, "patience", math.inf)
        patch.setattr(deferral, "spent", defaultdict(float))
        patch.setattr(ParallelKernel, "__call__", refuse)
        assert bits(call()) == expected
    assert len(refused) == 1


ARGUMENTS = {
    "expand_rows": lambda x: (x.matrix,),
    "compress_rows": lambda x: (kernels.expand_rows(x.matrix), x.rows),
    "sort_by_key": lambda x: (x.matrix.indices, x.columns),
    "transpose": lambda x: (x.matrix, x.values if x.width > 1 else None),
    "has_increasing_rows": lambda x: (CSRIndex(x.matrix.indptr, x.matrix.indices // x.width, 40),),
    "gather": lambda x: (x.values, x.order[: x.columns]),
    "scatter": lambda x: (x.values, x.order, x.matrix.nnz + x.width - 1),
    "to_dense": lambda x: (x.matrix, x.blocks),
    "from_dense": lambda x: (x.numbers(x.rows, x.columns),),
    "take_rows": lambda x: (x.matrix, x.blocks, x.random.integers(x.rows or 1, size=2 * x.rows)),
    "true_positions": lambda x: (x.random.random(x.rows * x.columns) < 0.5,),
    "trues_before": lambda x: (x.random.random(64 * x.width) < 0.5, np.arange(64 * x.width + 1)),
    "look_up": lambda x: (x.matrix, x.values, *x.cells()),
    "top_mask": lambda x: (x.matrix.indptr, x.values.real.copy(), x.width, x.rows % 2 == 0),
    "merge": lambda x: (x.matrix, x.values, *x.with_values(x.rows, x.columns)),
    "row_sums": lambda x: (x.matrix, x.blocks, x.order if x.rows % 2 else None, x.dtype),
    "column_sums": lambda x: (x.matrix, x.blocks, x.dtype),
    "spgemm": lambda x: (x.matrix, x.values, *x.with_values(x.columns, 10**x.width), 8),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ARGUMENTS)
@given(seed=st.integers(0, 999))
def test_same_bits(name, dtype, seed):
    arguments = ARGUMENTS[name](Inputs(seed, dtype))
    assert_same_bits(lambda: getattr(kernels, name)(*arguments))


@pytest.mark.parametrize("dtype", DTYPES)
@given(seed=st.integers(0, 999))
def test_same_bits_in_mv(dtype, seed):
    x = Inputs(seed, dtype)
    matrix, values = x.with_values(x.rows, columns := 4 * x.width)
    order = x.random.permutation(matrix.nnz).astype(np.int32) if x.rows % 2 else None
    vector = x.numbers(columns)

    def multiply():
        _first_mv(matrix, values, order, vector, out := np.empty(x.rows, dtype), None)
        return out

    assert_same_bits(multiply)


@pytest.mark.parametrize("dtypes", [("float64", "float64"), ("int8", "int64"), ("bool", "int64")])
def test_same_bits_in_column_sums_of_several_parts(dtypes):
    inputs = Inputs(0, dtypes[0])
    matrix, values = inputs.with_values(3000, 50)
    assert_same_bits(lambda: kernels.column_sums(matrix, values[:, None], np.dtype(dtypes[1])))
    assert_same_bits(lambda: kernels.row_sums(matrix, values[:, None], None, np.dtype(dtypes[1])))


@pytest.mark.parametrize("dtype", [it for it in DTYPES if it != "complex64"])
def test_same_bits_in_a_large_cast(dtype):
    values = Inputs(0, dtype).numbers(300_000)
    assert_same_bits(lambda: kernels.cast(values, np.dtype("float32")))


@pytest.mark.parametrize("dtype", DTYPES[:4])
@pytest.mark.parametrize("width", [2, 3, 4, 7, 8, 9, 16, 23, 32, 33, 41, 64, 100, 150])
def test_same_bits_at_each_width(dtype, width):
    for seed in range(12):
        x = Inputs(seed, dtype)
        left, right = x.numbers(x.rows, width), x.numbers(x.columns, width)

        def multiply(x=x, right=right):
            out = np.empty((x.rows, width), dtype)
            kernels.mm(x.matrix, x.values, right, out, None)
            return out

        assert_same_bits(multiply)
        if x.dtype.kind == "f":
            assert_same_bits(lambda operands=(x.matrix, left, right): kernels.sddmm(*operands))


@pytest.fixture
def new_launcher(tmp_path, monkeypatch):
    """Makes a launcher, as a new process would. Its result says which way it took."""
    monkeypatch.setattr(disk_cache.store, "folders", [tmp_path / "kernels"])
    monkeypatch.setattr(deferral, "patience", 0.02)
    monkeypatch.setattr(deferral, "spent", defaultdict(float))

    def make():
        def mark(items, out):
            out[0] = 1

        kernel = ParallelKernel(mark)

        @deferral.deferring(lambda seconds: deferral.afford(seconds * 1e9) or "stand-in")
        def launcher(seconds):
            kernel(1, None, 0, np.zeros(1))
            return "kernel"

        return launcher

    return make


def test_a_kernel_is_compiled_once_it_pays_and_then_serves_every_process(new_launcher):
    launcher = new_launcher()
    assert [launcher(0.008) for _ in range(3)] == ["stand-in", "stand-in", "kernel"]
    deferral.spent.clear()
    assert launcher(0) == new_launcher()(0) == "kernel"


PROGRAM = """
import msparse as ms
for _ in range(60):
    ms.eye(2).to_csr()
for _ in range(110):
    ms.CSRTensor([0, 1], [0], [1.0], (1, 1)).sum(1)
"""


def test_a_program_compiles_only_in_its_first_run(tmp_path):
    settings = os.environ | {"MSPARSE_DEFER": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    root, compiled = Path(kernels.__file__).parents[2], []
    for _ in range(3):
        subprocess.run([sys.executable, "-c", PROGRAM], cwd=root, env=settings, check=True)
        compiled.append({it.name for it in tmp_path.rglob("*.nbc")})
    assert compiled[0] == compiled[1] == compiled[2] != set()
    assert not any(name.startswith("convert") for name in compiled[0])


def test_a_loop_of_tiny_calls_is_compiled_too(new_launcher):
    launcher = new_launcher()
    ways = [launcher(0) for _ in range(110)]
    assert (ways[0], ways[-1]) == ("stand-in", "kernel")


def test_a_large_job_is_compiled_at_once_and_a_long_compile_is_logged(
    new_launcher, monkeypatch, caplog
):
    monkeypatch.setattr(compile_notice, "_LOGGED_SECONDS", 0)
    with caplog.at_level(logging.INFO, "msparse"):
        assert new_launcher()(1) == "kernel"
    assert [message.partition(" in ")[0].endswith("_mark") for message in caplog.messages] == [True]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_terminal_is_told_once_of_a_long_wait(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(compile_notice, "_total_seconds", 0.0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    lines = []
    for _ in range(5):
        compile_notice.note_compiled("kernel", 0.9)
        lines.append(capsys.readouterr().err.count("compiling kernels"))
    assert lines == [0, 0, is_terminal, 0, 0]


def test_threads_wait_until_they_pay(new_launcher, monkeypatch):
    monkeypatch.setattr(driver, "_team", lambda: deferral.note_miss() or 7)
    assert [driver.driver_address(3 * 10**7, False) for _ in range(2)] == [0, 7]


def test_one_kernel_serves_read_only_and_writable_arrays():
    def copy(items, source, out):
        out[0] = source[0]

    kernel, source, out = ParallelKernel(copy), np.ones(1), np.zeros(1)
    for each in (kernels.read_only(source), 2 * source, kernels.read_only(3 * source)):
        kernel(1, None, 0, each, out)
        assert out == each
    assert len(kernel.compiled.overloads) == 1


def test_threads_that_all_miss_leave_later_calls_on_the_fast_path():
    def clear(items, source, out):
        out[0] = 0

    dispatcher, arrays = ParallelKernel(clear).compiled, (kernels.read_only(np.ones(1)), np.ones(1))
    for _ in range(2):
        dispatcher._compile_for_args(0, 1, 1, 0, 1, None, arrays)
    dispatcher._compile_for_args = None
    assert dispatcher(0, 1, 1, 0, 1, None, *arrays) == 1
