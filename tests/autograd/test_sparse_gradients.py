"""Gradients of sparse tensors, against literal values and dense NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SAMPLE,
    arrays,
    assert_dense,
    dense,
    entries,
    formats,
    one_cell,
    product_shapes,
    read,
    sparse,
    whole_numbers,
)

import msparse as ms


def summed_to(array, shape):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(axis for axis, n in enumerate(shape) if n == 1), keepdims=True)


def assert_grad(tensor, stored, dense_gradient):
    """The gradient has the tensor's format and pattern, and samples the dense one."""
    found = read(tensor.grad)
    assert (found.format, found.shape) == (stored.format, stored.shape)
    np.testing.assert_array_equal(found.positions, stored.positions)
    expected = summed_to(dense_gradient, stored.shape)[tuple(stored.positions.T)]
    np.testing.assert_array_equal(found.values, expected, strict=True)


@given(st.data(), formats, product_shapes())
def test_sparse_times_dense(device, data, format, shapes):
    stored, factor = data.draw(entries(format, shapes[0])), data.draw(arrays(shapes[1]))
    A, B = stored.on(device).requires_grad_(), dense(factor, device).requires_grad_()
    seed = data.draw(arrays((stored.dense @ factor).shape))
    (A @ B).backward(dense(seed, device))
    assert_grad(A, stored, seed @ factor.mT)
    assert_dense(B.grad, summed_to(stored.dense.mT @ seed, factor.shape))


@given(st.data(), formats, formats, product_shapes())
def test_sparse_times_sparse(device, data, left_format, right_format, shapes):
    left = data.draw(entries(left_format, shapes[0]))
    right = data.draw(entries(right_format, shapes[1]))
    A, B = left.on(device).requires_grad_(), right.on(device).requires_grad_()
    seed = data.draw(arrays((left.dense @ right.dense).shape))
    (A @ B).to_dense().backward(dense(seed, device))
    assert_grad(A, left, seed @ right.dense.mT)
    assert_grad(B, right, left.dense.mT @ seed)


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_sparse_product_keeps_its_gradients_in_the_patterns(format, device):
    A = sparse([[2.0, 0], [0, 3]], format, device).requires_grad_()
    B = sparse([[1.0, 4], [0, 7]], format, device).requires_grad_()
    ms.sparse.matmul(A, B).sum().backward()
    assert (A.grad.values.tolist(), B.grad.values.tolist()) == ([5, 7], [2, 2, 3])


def test_each_duplicate_gets_the_whole_gradient(format, device):
    A = one_cell([2.0, -5.0], format, device).requires_grad_()
    A.sum().backward()
    assert A.grad.values.asnumpy().ravel().tolist() == [1, 1]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_gradients_have_their_operands_dtypes(dtype, device):
    A = sparse(SAMPLE, "csr", device, dtype).requires_grad_()
    B = ms.ones(4, 3, dtype=ms.float16, device=device).requires_grad_()
    for product in (A.mm(B), (A @ A.T).values):
        product.backward(ms.ones(product.shape, device=device))
    assert_dense(A.grad.values, 3 + 2 * SAMPLE.sum(0)[SAMPLE.nonzero()[1]], dtype)
    assert_dense(B.grad, np.tile(SAMPLE.sum(0)[:, None], 3), "float16")


@pytest.mark.parametrize("width", [1, 2, 7, 16, 41, 64, 139])
def test_the_sampled_product_at_every_kind_of_width(width, device):
    random = np.random.default_rng(width)
    seed, factor = (whole_numbers(random, (rows, width), "float32") for rows in SAMPLE.shape)
    A = sparse(SAMPLE, "csr", device, "float32").requires_grad_()
    A.mm(dense(factor, device)).backward(dense(seed, device))
    assert_dense(A.grad.values, (seed @ factor.T)[SAMPLE.nonzero()])


def test_an_absent_entry_keeps_nan_out_of_the_gradients(device):
    A = sparse([[2.0, 0]], "csr", device).requires_grad_()
    x = dense([3.0, np.nan], device).requires_grad_()
    A.mv(x).backward([np.inf])
    assert (A.grad.values.tolist(), x.grad.tolist()) == ([np.inf], [np.inf, 0])


def test_a_huge_shape_costs_only_what_it_stores(device):
    far = 10**12 - 1
    A = ms.COOTensor([[0, far], [far, 5]], [2.0, 3.0], (10**12,) * 2).to(device).requires_grad_()
    (A @ A).T.sum().backward()
    assert A.grad.values.tolist() == [3, 2]


@pytest.mark.large
def test_large_products(device):
    matrix = sp.random_array((9000, 8000), density=1e-3, format="csr", rng=0)
    seed, factor = np.random.default_rng(0).random((9000, 64)), np.linspace(0, 1, 8000 * 64)
    factor, (rows, columns) = factor.reshape(8000, 64), matrix.tocoo().coords
    A, B = ms.from_scipy(matrix).to(device).requires_grad_(), dense(factor, device).requires_grad_()
    A.mm(B).backward(dense(seed, device))
    np.testing.assert_allclose(A.grad.values.asnumpy(), (seed[rows] * factor[columns]).sum(1))
    np.testing.assert_allclose(B.grad.asnumpy(), matrix.T @ seed)
    A.grad = None
    (A @ A.T).backward()
    np.testing.assert_allclose(A.grad.values.asnumpy(), 2 * matrix.sum(0)[columns])


def test_paddles_stop_gradient(device):
    parts = [0, 1, 2], [1, 0], [2.0, 3.0]
    assert ms.sparse.sparse_csr_tensor(*parts, place=device).stop_gradient
    A = ms.sparse.sparse_csr_tensor(*parts, place=device, stop_gradient=False)
    ms.sparse.matmul(A, [[1.0], [5.0]]).sum().backward()
    assert A.grad.values.tolist() == [5, 1]
    assert "requires_grad=True" in repr(A)
    A.stop_gradient = True
    assert not (A @ A).requires_grad


def test_values_that_require_grad_get_their_own(device):
    values = dense([2.0, 3.0], device).requires_grad_()
    A = ms.CSRTensor([0, 1, 2], [1, 0], values, (2, 2))
    A.mv([1, 5]).sum().backward()
    assert values.grad.tolist() == A.grad.values.tolist() == [5, 1]


def test_requiring_grad_leaves_a_tensor_with_the_same_values_alone(device):
    A = sparse(SAMPLE, "csr", device)
    assert A.with_values(A.values).requires_grad_().requires_grad
    assert not A.requires_grad


def test_a_training_step_on_the_values(format, device):
    A = sparse([[1.0, 2.0]], format, device).requires_grad_()
    A.mv([3, 4]).backward()
    with ms.no_grad():
        A.values -= 0.5 * A.grad.values
    assert A.to_dense().tolist() == [[-0.5, 0]]


@pytest.mark.parametrize("changed", ["values", "dense"])
def test_changing_a_factor_before_backward_raises(format, changed, device):
    A = sparse(SAMPLE, format, device).requires_grad_()
    B = ms.ones(4, 2, device=device).requires_grad_()
    loss = A.mm(B).sum()
    with ms.no_grad():
        (A.values if changed == "values" else B)[0] = 5
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()
    assert (A.grad, B.grad) == (None, None)


def test_out_and_gradients_exclude_each_other(device):
    A, out = sparse(SAMPLE, "csr", device), ms.zeros(3, dtype=ms.float64, device=device)
    weights = ms.ones(3, device=device).requires_grad_()
    loss = (weights * out).sum()
    A.mv([1, 1, 1, 1], out=out)
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()
    with pytest.raises(RuntimeError, match="out="):
        A.requires_grad_().mv([1, 1, 1, 1], out=out)


def test_a_sum_and_another_use_share_a_leaf(device):
    matrix = sparse(SAMPLE, "csr", device).requires_grad_()
    ((2 * matrix).sum(0).sum() + matrix.sum(1).sum() + matrix.sum(0).sum()).backward()
    assert matrix.grad.values.tolist() == [4] * 5
