"""The kernels that scatter rows, and those for complex numbers, at sizes that reach each branch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import whole_numbers

import msparse as ms
from benchmarks.matrices import word_counts

COUNTS = word_counts(300_000)


def operands(dtype, *width):
    random, matrix = np.random.default_rng(0), COUNTS.astype(dtype)
    matrix.data = whole_numbers(random, matrix.nnz, dtype)
    return matrix, *(whole_numbers(random, (extent, *width), dtype) for extent in matrix.shape)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int8", "bool"])
def test_a_vector_in_several_parts(dtype):
    matrix, vector, _ = operands(dtype)
    assert_array_equal((vector @ ms.from_scipy(matrix)).asnumpy(), vector @ matrix, strict=True)


def test_the_thread_count_changes_no_bit(monkeypatch):
    matrix, vector = ms.from_scipy(COUNTS / 7), np.random.default_rng(0).random(COUNTS.shape[0])
    expected = (vector @ matrix).asnumpy()
    monkeypatch.setattr("msparse.kernels_cpu.compiler.threads.pool.count", 1)
    assert_array_equal((vector @ matrix).asnumpy(), expected)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("width", [(), (2,), (3,), (5,), (8,), (19,)])
def test_complex_products(dtype, width):
    matrix, _, dense = operands(dtype, *width)
    listed = matrix.tocoo()
    unsorted = ms.COOTensor(np.stack(listed.coords, 1)[::-1], listed.data[::-1], matrix.shape)
    for tensor in ms.from_scipy(matrix), unsorted:
        for _ in range(3):  # the third product is tuned
            assert_array_equal((tensor @ dense).asnumpy(), matrix @ dense, strict=True)
