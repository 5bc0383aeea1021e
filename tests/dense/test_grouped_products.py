"""grouped_mm, bmm and segment_mm against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LAYOUTS, arrays, assert_dense, dense, extents

import msparse as ms

floats = st.sampled_from(["float32", "float64", "float16"])


def either_order(data, array, device):
    if data.draw(st.booleans()):
        return dense(array, device)
    return dense(array.mT.copy(), device).transpose(-1, -2)


@given(st.data(), st.lists(st.tuples(extents, extents, extents), max_size=3), floats)
def test_grouped_mm(device, data, sizes, dtype):
    lefts = [data.draw(arrays((m, k), dtype)) for m, k, _ in sizes]
    rights = [data.draw(arrays((k, n), dtype)) for _, k, n in sizes]
    sides = ([either_order(data, array, device) for array in side] for side in (lefts, rights))
    for found, left, right in zip(ms.grouped_mm(*sides), lefts, rights, strict=True):
        assert_dense(found, left @ right)


@given(st.data(), st.tuples(extents, extents, extents, extents), floats | st.just("int32"))
def test_bmm(device, data, sizes, dtype):
    batch, m, k, n = sizes
    left, right = data.draw(arrays((batch, m, k), dtype)), data.draw(arrays((batch, k, n), dtype))
    found = either_order(data, left, device).bmm(either_order(data, right, device))
    assert_dense(found, left @ right)


@given(st.data(), st.lists(extents, max_size=4), extents, extents, floats)
def test_segment_mm(device, data, lengths, k, n, dtype):
    x = data.draw(arrays((sum(lengths), k), dtype))
    weights, offsets = data.draw(arrays((len(lengths), k, n), dtype)), np.cumsum([0, *lengths])
    operands = either_order(data, x, device), dense(offsets, device)
    found = ms.segment_mm(*operands, either_order(data, weights, device))
    assert_dense(found, np.einsum("ik,ikn->in", x, np.repeat(weights, lengths, axis=0)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_and_mixed_dtypes(layout):
    left, right = np.arange(24.0).reshape(2, 3, 4), np.arange(16, dtype="int16").reshape(2, 4, 2)
    assert_dense(ms.bmm(LAYOUTS[layout](left), LAYOUTS[layout](right)), left @ right)
    assert_dense(ms.grouped_mm([LAYOUTS[layout](np.eye(2))], [[[0.1], [0.2]]])[0], [[0.1], [0.2]])


def test_an_empty_segment_has_a_zero_gradient_even_in_dirty_memory(device):
    weights = ms.ones(3, 2, 2, device=device, requires_grad=True)
    result = ms.segment_mm(ms.ones(3, 2, device=device), [0, 2, 2, 3], weights)
    ms.full((3, 2, 2), np.nan, device=device)  # freed at once, for the gradient to be put in
    result.sum().backward()
    assert_dense(weights.grad, np.repeat([2, 0, 1], 4).reshape(3, 2, 2), "float32")


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        ([0, 3], ValueError, "need 3 offsets"),
        ([1, 2, 3], ValueError, "from 0 to 3"),
        ([0, 2, 2], ValueError, "from 0 to 3"),
        ([0, 4, 3], ValueError, r"offsets\[2\] is 3"),
        ([0.0, 1.0, 3.0], TypeError, "integers"),
    ],
)
def test_bad_offsets(offsets, error, message):
    with pytest.raises(error, match=message):
        ms.segment_mm(ms.ones(3, 2), offsets, ms.ones(2, 2, 2))


def test_bad_operands():
    square, batch = ms.ones(2, 2), ms.ones(2, 2, 2)
    attempts = {
        "has 2 matrices": lambda: ms.grouped_mm([square, square], [square]),
        "pair 1": lambda: ms.grouped_mm([square, square], [square, ms.ones(3, 2)]),
        "bmm takes": lambda: ms.bmm(batch, batch[:1]),
        "x must have": lambda: ms.segment_mm(ms.ones(2, 3), [0, 1, 2], batch),
    }
    for message, attempt in attempts.items():
        with pytest.raises(ValueError, match=message):
            attempt()
    with pytest.raises(TypeError, match="int64"):
        ms.grouped_mm([[[1]]], [[[1]]])


def test_each_pair_has_its_own_dtype(device):
    factors = [dense([[300]], device, dtype) for dtype in ("float32", "float64", "float32")]
    for found, factor in zip(ms.grouped_mm(factors, factors), factors, strict=True):
        assert_dense(found, [[90_000]], factor.dtype)
    with pytest.raises(TypeError, match="int64"):
        ms.grouped_mm(*[[factors[0], dense([[300]], device)]] * 2)


def test_a_shared_operand_is_not_copied_for_each_use(peak_bytes):
    weights, x = np.ones((200, 400))[:, ::2], np.ones((300, 1, 200))
    repeated = np.broadcast_to(weights, (300, 200, 200))
    calls = [
        lambda: ms.bmm(x, repeated),
        lambda: ms.segment_mm(x[:, 0], np.arange(301), repeated),
        lambda: ms.grouped_mm(list(x), [weights] * 300)[-1],
    ]
    for call in calls:
        assert (call().asnumpy() == 200).all()
        assert peak_bytes(call) < repeated.nbytes / 10
