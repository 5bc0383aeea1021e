"""The losses stay finite where their formulas would not, and refuse what makes no sense."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import assert_dense, dense

import msparse as ms

scores = st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1, max_size=5)


@given(scores)
def test_values_and_gradients_are_accurate_at_any_size(device, numbers):
    wide = np.array(numbers)
    for function, value, slope in [
        (ms.logsigmoid, special.log_expit(wide), special.expit(-wide)),
        (ms.softplus, -special.log_expit(-wide), special.expit(wide)),
        (ms.logsumexp, special.logsumexp(wide), special.softmax(wide)),
    ]:
        x = dense(wide, device, "float32").requires_grad_()
        (result := function(x)).sum().backward()
        least = 1e-6 if function is ms.logsumexp else 1e-37
        np.testing.assert_allclose(result.asnumpy(), value, rtol=1e-5, atol=least)
        np.testing.assert_allclose(x.grad.asnumpy(), slope, rtol=1e-5, atol=least)


def test_logsumexp_of_infinities(device):
    x = dense([[-np.inf, -np.inf], [-np.inf, 3], [np.inf, 0]], device, "float32").requires_grad_()
    (result := ms.logsumexp(x, axis=1)).sum().backward()
    assert_dense(result, [-np.inf, 3, np.inf], "float32")
    assert_dense(x.grad[:2], [[0, 0], [0, 1]], "float32")


def test_a_float16_mean_of_many_losses_does_not_overflow(device):
    x, classes = ms.zeros(100_000, 3, dtype=ms.float16), ms.zeros(100_000, dtype=ms.uint8)
    assert_dense(ms.cross_entropy(x.to(device), classes.to(device)), np.log(3), "float16")


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda x: ms.cross_entropy(x, [0, 3]), IndexError, "class that input lacks: index 3"),
        (lambda x: ms.cross_entropy(x, [0, -1]), IndexError, "index -1"),
        (lambda x: ms.cross_entropy(x, [0]), ValueError, r"class numbers of shape \(2,\)"),
        (lambda x: ms.cross_entropy(x, [0.0, 1.0]), TypeError, "must be integers"),
        (lambda x: ms.cross_entropy(x > 0, [0, 1]), TypeError, "real floats"),
        (lambda x: ms.cross_entropy(x[0, 0], 0), ValueError, "input must have shape"),
        (lambda x: ms.cross_entropy(x, [0, 1], [1.0]), ValueError, "weight must have shape"),
        (lambda x: ms.cross_entropy(x, [0, 1], reduction="max"), ValueError, "reduction"),
        (lambda x: ms.cross_entropy(x, [0, 1], label_smoothing=2), ValueError, "from 0 to 1"),
        (lambda x: ms.logsigmoid(x * 1j), TypeError, "not defined for complex"),
        (lambda x: ms.softplus(x, beta=1j), TypeError, "beta must be real"),
        (lambda x: ms.softplus(x, beta=x), TypeError, "beta must be a number"),
        (lambda x: ms.index_add(x, 0, [0, 2], x), IndexError, "index 2"),
        (lambda x: ms.index_add(x, 0, [0], x), ValueError, r"shape \(1, 3\)"),
        (lambda x: ms.index_add(x, 0, [[0, 1]], x), ValueError, "one axis"),
        (lambda x: ms.index_add(x, 0, [0, 1], x.to(ms.float64)), TypeError, "dtype float32"),
        (lambda x: ms.index_add(x, 0, [0, 1], x, alpha=1j), TypeError, "cannot scale"),
    ],
)
def test_bad_arguments(device, attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(ms.ones(2, 3, device=device))
