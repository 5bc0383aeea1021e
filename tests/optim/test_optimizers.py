"""What the optimizers do where PyTorch's are no guide, and what they refuse."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_dense
from support.gradients import numbers

import msparse as ms
from msparse.optim import SGD, Adagrad, Adam

MAKERS = [partial(SGD, lr=0.1), partial(SGD, lr=0.1, momentum=0.5), Adagrad, partial(Adam, lr=0.1)]


def leaf(array, device="cpu"):
    return ms.Tensor(array, device=device).requires_grad_()


def step_on_rows(optimizer, table, ids):
    optimizer.zero_grad()
    table.index_select(0, ids, sparse_grad=True).square().sum().backward()
    optimizer.step()


@given(st.lists(st.none() | st.lists(st.integers(0, 5), max_size=6), max_size=5))
def test_momentum_and_decay_reach_only_the_rows_of_each_gradient(device, steps):
    """None stands for a dense gradient."""
    expected, velocity = numbers(6, 2), np.zeros((6, 2))
    table = leaf(expected, device)
    optimizer = SGD([table], lr=0.1, momentum=0.5, weight_decay=0.2)
    for ids in steps:
        if ids is None:
            table.grad, ids = 2 * table.detach(), range(6)
            optimizer.step()
        else:
            step_on_rows(optimizer, table, ids)
        for row in set(ids):
            velocity[row] = 0.5 * velocity[row] + (2 * ids.count(row) + 0.2) * expected[row]
            expected[row] -= 0.1 * velocity[row]
        np.testing.assert_allclose(table.asnumpy(), expected)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("kind", ["transposed", "float16", "vector", "complex"])
def test_any_layout_and_dtype(device, make, kind):
    plain = leaf(numbers(4, 2), device)
    other = {
        "transposed": lambda x: x.T.contiguous().T,
        "float16": lambda x: x.to(ms.float16),
        "vector": lambda x: x[:, 0],
        "complex": lambda x: x + 0j,
    }[kind](plain.detach().clone()).requires_grad_()
    for table in plain, other:
        optimizer = make([table])
        for ids in [3, 1, 3], [1], None:
            optimizer.zero_grad()
            rows = table if ids is None else table.index_select(0, ids, sparse_grad=True)
            rows.abs().square().sum().backward()
            optimizer.step()
    expected = plain.asnumpy()[:, 0] if kind == "vector" else plain.asnumpy()
    np.testing.assert_allclose(other.asnumpy(), expected, atol=5e-3 if kind == "float16" else 1e-12)


def test_moments_lie_in_the_order_in_which_rows_came():
    table = ms.zeros(100_000, 2, requires_grad=True)
    optimizer = Adam([table])
    table.index_select(0, [99_999, 50_000], sparse_grad=True).sum().backward()
    optimizer.step()
    assert ms.where(optimizer._states[table].moments["mean"].any(1))[0].tolist() == [1, 2]


def test_a_later_step_allocates_nothing_for_other_rows(peak_bytes):
    table = ms.ones(100_000, 8, requires_grad=True)
    step = partial(step_on_rows, Adam([table]), table, [7, 99_999, 7])
    step()
    assert peak_bytes(step) < len(table)


def test_threads_change_no_bit():
    results, threads = [], ms.get_num_threads()
    for count in 1, threads:
        ms.set_num_threads(count)
        table = leaf(numbers(3000, 37).astype("float32"))
        step_on_rows(Adam([table]), table, np.arange(6000) ** 2 % 2999)
        results.append(table.asnumpy())
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_resumes(device, duplicate):
    table = leaf(numbers(4, 2), device)
    original = table, Adam([table], lr=0.1)
    step_on_rows(original[1], table, [3, 1])
    twin = duplicate(original)
    for table, optimizer in original, twin:
        step_on_rows(optimizer, table, [0, 3])
    assert ms.equal(original[0], twin[0])
    assert b"msparse._" not in pickle.dumps(original)


def test_a_closure_records_and_a_step_counts_as_a_write():
    w = leaf([1.0, 2.0])
    optimizer, stale = SGD([w, ms.ones(2)], lr=0.25), (w * w).sum()

    def closure():
        (loss := (w * w).sum()).backward()
        return loss

    with ms.no_grad():
        assert optimizer.step(closure).item() == 5
    assert (w.tolist(), w.grad.tolist()) == ([0.5, 1], [2, 4])
    with pytest.raises(RuntimeError, match="changed in place"):
        stale.backward()


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda w: SGD(w), TypeError, "list of tensors"),
        (lambda w: SGD([]), ValueError, "no parameter"),
        (lambda w: SGD([w, np.ones(2)]), TypeError, "parameter 1 must be a tensor"),
        (lambda w: SGD([w * 2]), ValueError, "parameter 0 is no leaf"),
        (lambda w: SGD([{"params": [w]}, {"params": w}]), ValueError, "0 and 1 are the same"),
        (lambda w: SGD([{"lr": 1}]), TypeError, '"params"'),
        (lambda w: SGD([{"params": w, "lr": -1}]), ValueError, "lr must be"),
        (lambda w: SGD([w], lr="1"), TypeError, "lr must be a number"),
        (lambda w: SGD([w], nesterov=True), ValueError, "nesterov needs"),
        (lambda w: Adagrad([w], eps=np.nan), ValueError, "eps must be"),
        (lambda w: Adam([w], betas=(0.9, 1)), ValueError, "below 1"),
        (lambda w: Adam([w], betas=0.9), TypeError, "pair"),
    ],
)
def test_bad_arguments(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(leaf([1.0, 2.0]))


def test_a_refused_step_changes_nothing(device):
    w, frozen = leaf([1.0, 2.0], device), ms.eye(2, device=device).to_csr().optimize()
    optimizer = SGD([{"params": w}, {"params": frozen.requires_grad_(), "lr": 1}])
    (frozen @ w).sum().backward()
    with pytest.raises(ValueError, match=r"parameter 1 cannot be changed.*read-only"):
        optimizer.step()
    optimizer.param_groups[1]["lr"] = -1
    with pytest.raises(ValueError, match="lr must be"):
        optimizer.step()
    assert_dense(w, [1, 2], "float32")
