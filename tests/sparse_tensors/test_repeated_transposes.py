"""`A.T` in a loop reuses its permuted values, and must still behave as a fresh copy."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import msparse as ms
from msparse import kernels_cpu

U = np.random.default_rng(0).random(300)


@pytest.fixture
def A():
    matrix = ms.from_scipy(sp.random_array((300, 200), density=0.3, format="csr", rng=0))
    for _ in range(3):
        _ = matrix.T
    return matrix


def test_a_loop_permutes_nothing_and_gives_the_bits_of_a_first_transpose(A, monkeypatch):
    first = ms.from_scipy(A.to_scipy()).T
    expected = first @ U, first @ np.outer(U, [1, 2])
    monkeypatch.delattr(kernels_cpu, "gather")
    monkeypatch.delattr(kernels_cpu, "cast")
    assert_array_equal(A.T @ U, expected[0])
    assert_array_equal(A.T @ np.outer(U, [1, 2]), expected[1])


@pytest.mark.parametrize("every", [1, 2, 5])
def test_each_write_is_seen_by_later_transposes_and_by_no_earlier_one(A, every):
    alias, transposes, expected = A.values.asnumpy(), [], []
    for step in range(40):
        if step % every == 0:
            alias[-step * 401] += 1
        transposes.append(A.T)
        expected.append(A.to_scipy().T @ U)
    assert_allclose([(each @ U).asnumpy() for each in transposes], expected)


def test_a_write_to_a_transpose_changes_only_that_one(A):
    written, other, expected = A.T, A.T, A.to_scipy().T @ U
    written.values.asnumpy()[:] *= 2
    assert_allclose(written @ U, 2 * expected)
    assert_allclose(other @ U, expected)
    assert_allclose(A.T @ U, expected)


def test_the_same_bytes_in_another_dtype_are_other_values(A):
    integers = A.with_values(A.values.asnumpy().view(np.int64))
    assert integers.T.dtype == ms.int64


@pytest.mark.parametrize(
    "use", [copy.copy, lambda T: pickle.loads(pickle.dumps(T)), lambda T: T.T.T, lambda T: T * 1]
)
def test_other_operations_get_the_values(A, use):
    assert_array_equal(use(A.T).to_dense(), A.to_dense().T)


def test_gradients_flow_to_the_vector_and_to_either_matrix(A):
    u, T = ms.tensor(U, requires_grad=True), A.T.requires_grad_()
    (A.T @ u).sum().backward()
    (T @ U).sum().backward()
    (A.requires_grad_().T @ U).sum().backward()
    assert_allclose(u.grad, A.detach().to_scipy().sum(axis=1))
    assert_allclose(T.grad.to_dense().T, A.grad.to_dense())
    assert_allclose(A.grad.values, U[A.detach().to_scipy().tocoo().row])
