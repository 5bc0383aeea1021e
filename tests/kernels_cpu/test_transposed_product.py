"""The kernels that scatter rows, and those for complex numbers, at sizes that reach each branch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import whole_numbers

import msparse as ms
from benchmarks.matrices import uniform_rows, with_random_values, word_counts
from msparse.kernels_cpu.compiler.jit import planned_for
from msparse.kernels_cpu.sums import part_count

COUNTS = word_counts(300_000)


def operands(dtype, *width):
    random, matrix = np.random.default_rng(0), COUNTS.astype(dtype)
    matrix.data = whole_numbers(random, matrix.nnz, dtype)
    return matrix, *(whole_numbers(random, (extent, *width), dtype) for extent in matrix.shape)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int8", "bool"])
def test_a_vector_in_several_parts(dtype):
    matrix, vector, _ = operands(dtype)
    assert_array_equal((vector @ ms.from_scipy(matrix)).asnumpy(), vector @ matrix, strict=True)


@pytest.mark.parametrize(("rows", "parts"), [(20_000, 2), (150_000, 4)])
def test_the_thread_count_changes_no_bit(rows, parts):
    source = with_random_values(uniform_rows(rows, 15), "float64")
    matrix, vector = ms.from_scipy(source), np.random.default_rng(0).random(rows)
    assert part_count(matrix._pattern.csr) == parts
    for compute, wanted in (
        (lambda: vector @ matrix, vector @ source),
        (lambda: matrix.sum(0)[0], source.sum(0)),
    ):
        alone, shared = (planned_for(threads, compute).asnumpy() for threads in (1, 16))
        assert_array_equal(shared, alone)
        assert_allclose(shared, wanted, atol=1e-12)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("width", [(), (2,), (3,), (5,), (8,), (19,)])
def test_complex_products(dtype, width):
    matrix, _, dense = operands(dtype, *width)
    listed = matrix.tocoo()
    unsorted = ms.COOTensor(np.stack(listed.coords, 1)[::-1], listed.data[::-1], matrix.shape)
    for tensor in ms.from_scipy(matrix), unsorted:
        for _ in range(3):  # the third product is tuned
            assert_array_equal((tensor @ dense).asnumpy(), matrix @ dense, strict=True)
