"""Training a sparse tensor itself: updates in place, seeds for backward, pickles and threads."""

import copy
import operator
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import SAMPLE, any_entries, arrays, assert_dense, dense, one_cell, read, sparse

import msparse as ms
from msparse._core.autograd import backward


def test_a_loop_over_parameters_trains_a_sparse_leaf(device):
    W = ms.sparse.eye(3).to(device).requires_grad_()
    (W @ ms.ones(3, device=device)).sum().backward()
    with ms.no_grad():
        for p in [W]:
            p -= 0.25 * p.grad
    assert p is W
    assert (W.is_leaf, W.requires_grad, W.values.tolist()) == (True, True, [0.75] * 3)


@given(data=st.data(), name=st.sampled_from(["add", "sub", "mul"]))
def test_an_update_by_a_sparse_tensor_equals_the_dense_one(data, name, format, device):
    a = data.draw(any_entries(format))
    kept = data.draw(arrays((len(a.values),), "bool"))
    b = a._replace(positions=a.positions[kept], values=data.draw(arrays(a.values[kept].shape)))
    leaf = a.on(device).requires_grad_()
    with ms.no_grad():
        assert getattr(operator, f"i{name}")(leaf, b.on(device).to_coo()) is leaf
    assert_array_equal(read(leaf).positions, a.positions)
    assert_allclose(read(leaf).dense, getattr(operator, name)(a.dense, b.dense), atol=1e-13)


def test_duplicates_each_take_their_own_step(format, device):
    leaf = one_cell([1.0, 2], format, device).requires_grad_()
    leaf.backward()
    with ms.no_grad():
        leaf -= 0.5 * leaf.grad
        leaf *= 4
        leaf /= dense([2.0], device)
    assert leaf.values.reshape(-1).tolist() == [1, 3]


def test_a_mask_or_a_factor_that_adds_no_entry_updates_a_leaf(device):
    leaf = original = sparse(SAMPLE, "csr", device).requires_grad_()
    with ms.no_grad():
        leaf *= sparse(np.full((3, 4), 2.0), "coo", device)
        leaf @= sparse(np.diag([1.0, 2, 0, 1]), "csr", device)
    assert_dense(original.to_dense(), 2 * SAMPLE * [1, 2, 0, 1])


@pytest.mark.parametrize(
    ("update", "operand", "error"),
    [
        (operator.iadd, lambda device: sparse(np.ones((3, 4)), "csr", device), ValueError),
        (operator.isub, lambda device: dense(np.ones((3, 4)), device), ValueError),
        (operator.iadd, lambda device: 1, ValueError),
        (operator.itruediv, lambda device: sparse(SAMPLE, "csr", device), ValueError),
        (operator.imatmul, lambda device: sparse(np.ones((4, 2)), "csr", device), ValueError),
        (operator.iadd, lambda device: sparse(1j * SAMPLE, "csr", device), TypeError),
        (operator.imul, lambda device: 1j, TypeError),
        (operator.imul, lambda device: "2", TypeError),
    ],
)
def test_an_update_that_the_leaf_cannot_hold_changes_nothing(update, operand, error, device):
    leaf = sparse(SAMPLE, "csr", device).requires_grad_()
    with ms.no_grad(), pytest.raises(error):
        update(leaf, operand(device))
    assert_dense(leaf.to_dense(), SAMPLE)


def test_an_optimized_leaf_refuses_an_update(device):
    leaf = sparse(SAMPLE, "csr", device).optimize().requires_grad_()
    with ms.no_grad(), pytest.raises(ValueError, match="optimize"):
        leaf *= 2


def test_backward_notices_an_update(device):
    leaf = sparse(SAMPLE, "csr", device).requires_grad_()
    loss = (leaf * leaf).sum()
    with ms.no_grad():
        leaf += leaf
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_anywhere_else_the_name_is_rebound(format, device):
    plain, leaf = sparse(SAMPLE, format, device), sparse(SAMPLE, format, device).requires_grad_()
    result = leaf * 1
    for original, mode in (plain, ms.no_grad), (result, ms.no_grad), (leaf, ms.enable_grad):
        with mode():
            assert_dense(operator.iadd(original, plain).to_dense(), 2 * SAMPLE)
        assert_dense(original.to_dense(), SAMPLE)


@pytest.mark.parametrize("other", ["csr", "coo"])
def test_a_gradient_needs_only_an_equal_pattern(other, device):
    unsorted = ms.COOTensor([[2, 1], [0, 0]], np.ones(2), (3, 4)).to(device).requires_grad_()
    seed = sparse([[3.0, 0, 0, 0], [0, 0, 0, 0], [0, 5, 0, 0]], other, device)
    (2 * unsorted).backward(seed)
    assert unsorted.grad.values.tolist() == [10, 6]
    unsorted.backward(seed)
    unsorted.grad *= 0.5
    assert unsorted.grad.values.tolist() == [7.5, 4.5]
    with pytest.raises(ValueError, match="this pattern"):
        unsorted.backward(sparse(np.eye(3, 4)[:, ::-1] * [0, 0, 1, 1], other, device))


def test_backward_of_complex_values_seeds_ones(format, device):
    leaf = one_cell([1 + 2j], format, device).requires_grad_()
    (leaf * (3 + 4j)).backward()
    assert leaf.grad.values.item() == 3 - 4j  # of the real part, in PyTorch's convention


@pytest.mark.parametrize("clone", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_an_optimized_leaf_stays_one_when_copied(clone, device):
    original = sparse(SAMPLE, "csr", device).optimize().requires_grad_()
    leaf, parameter = clone((original, original.values))
    (leaf @ dense([1.0, 2, 3, 4], device)).sum().backward()
    assert leaf.is_leaf
    assert leaf.grad.values.tolist() == parameter.grad.tolist() == [1, 3, 2, 3, 4]
    with ms.no_grad(), pytest.raises(ValueError, match="read-only"):
        leaf.values.zero_()


@pytest.mark.parametrize("sparse_grad", [False, True])
def test_threads_that_share_a_leaf_lose_no_gradient(sparse_grad):
    leaf, start = ms.zeros(4, 50_000, requires_grad=True), threading.Barrier(4)

    def train(_):
        for _ in range(10):
            loss = ms.index_select(leaf, 0, [0, 1, 2, 3], sparse_grad=sparse_grad).sum()
            start.wait()
            loss.backward()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(train, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert (leaf.grad.to_dense() == 40).all()


def test_a_pass_that_frees_shared_nodes_takes_nothing_from_one_under_way(monkeypatch):
    leaf, follow = ms.ones(1, requires_grad=True), backward._follow
    shared = 3 * leaf
    first, second = 2 * shared, 5 * shared

    def overtaken(*arguments):
        monkeypatch.undo()
        second.backward()
        follow(*arguments)

    monkeypatch.setattr(backward, "_follow", overtaken)
    first.backward()
    assert leaf.grad.item() == 21
