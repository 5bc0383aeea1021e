"""Sorts and merges that are planned for many threads, whatever this machine has."""

import pytest
from numpy.testing import assert_array_equal

import msparse as ms
from benchmarks import matrices
from msparse.interop.scipy import _hooks, accelerate
from msparse.kernels_cpu import parts
from msparse.kernels_cpu.compiler import deferral
from msparse.kernels_cpu.compiler.jit import planned_for

THREADS = [3, 4, 64]
PATTERNS = {
    "even": matrices.uniform_rows(3000, 12),
    "skewed": matrices.rmat(11, 16),  # its longest rows leave some parts empty
    "banded": matrices.laplacian(80, 2),
}


@pytest.fixture(params=PATTERNS)
def matrix(request):
    return matrices.with_random_values(PATTERNS[request.param], "float64")


def assert_same(found, wanted):
    for name in "indptr", "indices", "data":
        assert_array_equal(getattr(found, name), getattr(wanted, name))


@pytest.mark.parametrize("threads", THREADS)
def test_tensors(matrix, threads):
    def compute():
        a, listed = ms.from_scipy(matrix), ms.from_scipy(matrices.shuffled(matrix))
        return a.T, listed.coalesce().to_csr(), a + a.T, a.multiply(a.T)

    wanted = matrix.T.tocsr(), matrix, matrix + matrix.T, matrix * matrix.T
    for found, expected in zip(planned_for(threads, compute), wanted, strict=True):
        assert_same(found.to_scipy(), expected)


@pytest.mark.parametrize("threads", THREADS)
def test_scipys_routines(matrix, threads, monkeypatch):
    def compute():
        thinned = matrix.copy()
        thinned.data[::3] = 0
        thinned.eliminate_zeros()
        return thinned, matrix - matrix.T, matrices.shuffled(matrix).tocsr()

    wanted = compute()
    monkeypatch.setattr(_hooks, "takes_every_call", True)
    monkeypatch.setattr(_hooks, "thread_limit", lambda: threads)
    with accelerate():
        for found, expected in zip(planned_for(threads, compute), wanted, strict=True):
            assert_same(found, expected)


def test_a_kernel_that_is_not_yet_compiled_leaves_scipy_a_whole_matrix(matrix, monkeypatch):
    matrix.data[::3] = 0
    wanted = matrix.copy()
    wanted.eliminate_zeros()
    monkeypatch.setattr(_hooks, "takes_every_call", True)
    monkeypatch.setattr(_hooks, "thread_limit", lambda: 4)
    with accelerate():
        planned_for(4, matrix.copy().eliminate_zeros)
        monkeypatch.setattr(deferral, "patience", 1e9)
        monkeypatch.setattr(parts, "copy_rows", lambda *_: deferral.note_miss())
        planned_for(4, matrix.eliminate_zeros)
    assert_same(matrix, wanted)
