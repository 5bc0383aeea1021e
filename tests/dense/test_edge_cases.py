"""Cases in which dense operations meet outputs, sparse tensors and memory."""

import numpy as np
import pytest
from support import assert_dense, dense

import msparse as ms


def test_the_older_form_of_add(device):
    one, two, three = (ms.tensor(number, device=device) for number in (1, 2, 3))
    assert ms.add(one, two, three).item() == one.add(2, three).item() == 7
    with pytest.raises(TypeError, match="add takes"):
        ms.add(one, 2, three, alpha=5)


def test_a_sum_is_computed_in_the_dtype_of_its_output(device):
    out = ms.empty((), dtype=ms.float64, device=device)
    assert ms.sum(dense([1e8, 1, -1e8], device, "float32"), 0, out=out).item() == 1


def test_an_empty_output_that_others_rely_on_is_not_resized():
    values = ms.empty(0)
    matrix = ms.CSRTensor([0, 0, 0], [], values, (2, 2))
    for out in (values, matrix.T.values, ms.empty(0, requires_grad=True)):
        with ms.no_grad(), pytest.raises(ValueError, match="out has shape"):
            ms.ones(3, out=out)


def test_topk_of_long_lanes_with_nan(device):
    lanes = np.random.default_rng(0).permuted(np.tile(np.arange(1000.0), (64, 1)), axis=1)
    lanes[3, lanes[3].argmax()] = np.nan
    assert_dense(dense(lanes, device).topk(2, largest=False).values, [[0.0, 1.0]] * 64)


@pytest.mark.parametrize("flip", [False, True])
def test_a_broadcast_factor_gets_its_gradient_without_a_copy_for_each_use(flip, peak_bytes):
    shared, batch = ms.ones(1, 100, 100, requires_grad=True), ms.ones(500, 100, 1)
    loss = (batch.T @ shared if flip else shared @ batch).sum()
    peak = peak_bytes(loss.backward)
    assert_dense(shared.grad, np.full((1, 100, 100), 500), "float32")
    assert peak < 500 * shared.nbytes / 10
