"""The gradient engine: leaves, graphs and their lifetimes."""

import copy
import gc
import threading
import weakref

import numpy as np
import pytest
from support import assert_dense, dense

import msparse as ms


@pytest.fixture
def x(device):
    return dense([1.0, 2.0], device).requires_grad_()


def test_gradients_add_up_across_paths_and_passes(x):
    (x * x + x).sum().backward()
    first = x.grad
    x.sum().backward()
    assert x.grad is first
    assert x.grad.tolist() == [4, 6]
    x.grad = None
    x.backward([1, 5])
    assert x.grad.tolist() == [1, 5]


def test_gradients_share_memory_with_nothing(x, device):
    y, seed = dense([0.0, 0.0], device).requires_grad_(), dense([1.0, 2.0], device)
    (x + y).backward(seed)
    x.grad[0] = y.grad[1] = 9
    assert (x.grad.tolist(), y.grad.tolist(), seed.tolist()) == ([9, 2], [1, 9], [1, 2])


def test_a_graph_is_freed_unless_retained(x):
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    assert x.grad.tolist() == [4, 8]


@pytest.mark.parametrize("differentiate", [True, False])
def test_a_deep_graph_works_and_is_freed_without_the_collector(differentiate):
    leaf, factor = ms.ones(1, dtype=ms.float64).requires_grad_(), ms.Tensor(np.array([1.0001]))
    saved, result = weakref.ref(factor._array), leaf * factor
    del factor
    for _ in range(9999):
        result = result * 1.0001
    gc.disable()
    try:
        if differentiate:
            result.backward()
            assert leaf.grad.item() == pytest.approx(1.0001**10_000)
        else:
            del result
        assert saved() is None
    finally:
        gc.enable()


def test_only_leaves_and_retainers_keep_a_grad(x):
    kept, dropped = x * 2, x * 3
    kept.retain_grad()
    (kept * dropped).sum().backward()
    assert (x.is_leaf, kept.is_leaf, dropped.grad, kept.grad.tolist()) == (
        True,
        False,
        None,
        [3, 6],
    )


def test_no_grad_and_detach(x):
    with ms.no_grad():
        assert not (x * 2).requires_grad
        with ms.enable_grad():
            assert (x * 2).requires_grad
    assert not ms.no_grad(lambda: x * 2)().requires_grad
    assert not ms.no_grad()(ms.is_grad_enabled)()
    loss = (x * x).sum()
    x.detach()[0] = 7
    assert x.tolist() == [7, 2]
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_no_grad_is_for_one_thread():
    seen = []
    with ms.no_grad():
        thread = threading.Thread(target=lambda: seen.append(ms.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]


def test_misuse_is_named(x, device):
    attempts = {
        "does not require grad": lambda: x.detach().sum().backward(),
        "needs a gradient": x.backward,
        "only floats": lambda: dense([1], device).requires_grad_(),
        "only a leaf": lambda: (x * 2).requires_grad_(False),
        "no_grad": lambda: x.add_(1),
    }
    for message, attempt in attempts.items():
        with pytest.raises(RuntimeError, match=message):
            attempt()
    with pytest.raises(ValueError, match="shape"):
        x.backward([1, 2, 3])
    with pytest.raises(ValueError, match="shape"):
        x.grad = dense([1.0], device)
    assert (x.tolist(), x.grad) == ([1, 2], None)


def test_gradients_cross_devices_and_dtypes(x):
    x.to("cpu", ms.float32).sum().backward()
    assert_dense(x.grad, [1.0, 1.0])
    assert x.grad.device == x.device
    assert not x.astype(ms.int32).requires_grad


def test_a_copy_is_a_new_leaf(x):
    twin = copy.deepcopy(x)
    twin.sum().backward()
    assert (twin.grad.tolist(), x.grad, ms.Tensor(x).requires_grad) == ([1, 1], None, False)


def test_an_embedding_step_touches_only_its_rows(device):
    table = dense([[1.0, 1], [np.nan, -0.0], [3, 3]], device).requires_grad_()
    for rows in ([2, 0, 2], [2]):
        ms.index_select(table, 0, rows, sparse_grad=True).sum().backward()
    assert isinstance(table.grad, ms.RowTensor)
    with ms.no_grad():
        table -= 0.5 * table.grad
    expected = np.array([[0.5, 0.5], [np.nan, -0.0], [1.5, 1.5]])
    assert table.asnumpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize("order", [1, -1])
def test_row_gradients_and_dense_ones_add_up(order, device):
    table = ms.zeros(3, 1, device=device).requires_grad_()
    for loss in [ms.index_select(table, 0, [1, 1], sparse_grad=True).sum(), table.sum()][::order]:
        loss.backward()
    ms.index_select(table * 2, 0, [0], sparse_grad=True).sum().backward()
    assert_dense(table.grad, [[3], [3], [1]], "float32")


def test_a_row_gradient_adds_to_a_dense_one_without_a_second_table(peak_bytes):
    table = ms.zeros(100_000, 8, requires_grad=True)
    table.grad = ms.ones_like(table)
    ms.index_select(table, 0, [1], sparse_grad=True).sum().backward()  # compiles
    peak = peak_bytes(lambda: ms.index_select(table, 0, [1], sparse_grad=True).sum().backward())
    assert table.grad[:3, 0].tolist() == [1, 3, 1]
    assert peak < table.nbytes / 10


def test_a_list_of_tracked_tensors_is_refused():
    w = ms.ones(2, requires_grad=True)
    attempts = [
        lambda: ms.sum([w[0] * 2, w[1]]),
        lambda: w * [1.0, w[1]],
        lambda: ms.stack([[w[0], w[1]]]),
        lambda: ms.zeros(2).__setitem__(..., [w[0], w[1]]),
        lambda: ms.COOTensor([[0], [1]], [w[0], w[1]], (2,)),
    ]
    for attempt in attempts:
        with pytest.raises(TypeError, match="stack"):
            attempt()
    assert ms.tensor([w[0], w[1]]).tolist() == [1, 1]


def test_no_grad_can_be_reused_and_covers_generators():
    context = ms.no_grad()

    @context
    def modes():
        while (yield ms.is_grad_enabled()) != "stop":
            pass

    with context, context:
        assert not ms.is_grad_enabled()
    running = modes()
    assert (next(running), ms.is_grad_enabled(), running.send(1)) == (False, True, False)
    running.close()
    assert ms.is_grad_enabled()
