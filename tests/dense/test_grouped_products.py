"""grouped_mm, bmm and segment_mm against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LAYOUTS, arrays, assert_dense, dense, extents

import msparse as ms
from msparse._core.backends import kernels_of
from msparse._core.handles import wrap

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


@pytest.mark.parametrize("counts", [(1, 3), (3, 1), (1, 1)])
def test_bmm_of_batches_that_repeat_one_matrix(counts, device):
    left, right = (np.arange(4.0 * count).reshape(count, 2, 2) for count in counts)
    batches = (dense(batch, device)._array for batch in (left, right))
    found = ms.bmm(*(wrap(kernels_of(it).xp.broadcast_to(it, (3, 2, 2))) for it in batches))
    found[0] += 1  # which must not reach the other results
    assert_dense(found, left @ right + [[[1]], [[0]], [[0]]])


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


def test_the_backward_of_grouped_mm_is_two_launches(device, monkeypatch):
    lefts = [ms.ones(rows, 2, device=device, requires_grad=True) for rows in range(1, 6)]
    rights = [ms.ones(2, 3, dtype=ms.float64, device=device, requires_grad=True) for _ in lefts]
    unused, *products = ms.grouped_mm(lefts, rights)
    kernels, launches = kernels_of(unused._array), []
    bind = kernels.bind_gemm
    monkeypatch.setattr(kernels, "bind_gemm", lambda *given: launches.append(1) or bind(*given))
    sum(product.relu().sum() for product in products).backward()
    assert len(launches) == 2
    assert lefts[0].grad is rights[0].grad is None
    unused.sum().backward()
    for left, right in zip(lefts, rights, strict=True):
        assert_dense(left.grad, np.full(left.shape, 3), "float32")
        assert_dense(right.grad, np.full(right.shape, len(left)), "float64")


def test_the_gradients_of_a_shared_operand_are_not_all_held_at_once(peak_bytes):
    weights = ms.ones(500, 500, requires_grad=True)
    loss = ms.cat(ms.grouped_mm([ms.ones(1, 500)] * 200, [weights] * 200)).sum()
    assert peak_bytes(loss.backward) < 200 * weights.nbytes / 3
    assert (weights.grad == 200).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(131, 259), (1030, 135)])
def test_few_tokens_through_large_experts(dtype, shape):
    random, lengths = np.random.default_rng(0), [1, 0, 8, 3, 9]
    x, weights, seed = (
        random.integers(-3, 4, size).astype(dtype)
        for size in [(21, shape[0]), (5, *shape), (21, shape[1])]
    )
    leaves = [ms.tensor(array, requires_grad=True) for array in (x, weights)]
    result = ms.segment_mm(leaves[0], np.cumsum([0, *lengths]), leaves[1])
    result.backward(seed)
    chosen, is_own = weights.repeat(lengths, 0), np.eye(5, dtype=dtype).repeat(lengths, 0)
    assert_dense(result, np.einsum("ik,ikn->in", x, chosen))
    assert_dense(leaves[0].grad, np.einsum("in,ikn->ik", seed, chosen))
    assert_dense(leaves[1].grad, np.einsum("ig,ik,in->gkn", is_own, x, seed))


@pytest.mark.parametrize("transa", "NT")
@pytest.mark.parametrize(("m", "n", "k"), [(1100, 2, 301), (1100, 1025, 3), (1100, 40, 0)])
def test_thin_products_scale_and_keep_their_bits_on_any_threads(transa, m, n, k):
    random, threads, results = np.random.default_rng(0), ms.get_num_threads(), []
    a, b, c = (random.random(size, np.float32) for size in (m * k, k * n, m * n))
    lda = m if transa == "N" else max(k, 1)
    for count in 1, threads:
        ms.set_num_threads(count)
        results.append(c.copy())
        arguments = transa, "N", m, n, k, 2.0, a, lda, b, max(k, 1), 0.5, results[-1], m, 1
        ms.blas.gemm_grouped_batched(*([each] for each in arguments))
    np.testing.assert_array_equal(*results)
    a_transposed = a.reshape(k, m) if transa == "N" else a.reshape(m, k).T
    expected = 2 * (b.reshape(n, k) @ a_transposed).ravel() + 0.5 * c
    np.testing.assert_allclose(results[0], expected, rtol=1e-5)
