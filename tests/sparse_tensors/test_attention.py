"""Attention agrees with dense attention in NumPy and in PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_dense, batch_extents, dense, entries, extents, generators, sparse

import msparse as ms
from msparse.sparse.nn.functional import attention
from stress.formulas import dense_attention


def operands(batch, heads, queries, keys, width=4, value_width=2, dtype="float64"):
    random = np.random.default_rng(0)
    shapes = (queries, width), (keys, width), (keys, value_width)
    return [random.standard_normal((batch, heads, *shape)).astype(dtype) for shape in shapes]


@pytest.fixture(params=["at once", "in turn"])
def either_way(request, monkeypatch):
    if request.param == "in turn":
        monkeypatch.setattr("msparse._sparse.attention._ENTRIES_FOR_TURNS", 0)


@given(st.data(), st.sampled_from(["csr", "coo"]), st.booleans(), generators)
def test_any_masks_agree_with_numpy(device, data, format, is_stacked, random):
    batch, heads, queries, keys = data.draw(st.tuples(*[batch_extents] * 2, extents, extents))
    arrays = operands(batch, heads, queries, keys, *data.draw(st.tuples(*[batch_extents] * 2)))
    shape = (batch * heads, queries, keys) if is_stacked else (queries, keys)
    mask = data.draw(entries(format, shape, data.draw(st.sampled_from(["bool", "float32"]))))
    seen = mask.stored.reshape(batch, heads, queries, keys) if is_stacked else mask.stored
    padding = pairs = None
    if data.draw(st.booleans()):
        flags = random.integers(-1, 3, (batch, keys)) / 2
        seen, padding = seen & (flags != 0)[:, None, None], dense(flags, device)
    if data.draw(st.booleans()):
        flags = random.random((queries, keys)) < 0.7
        seen, pairs = seen & flags, dense(flags, device)
    leaves = [dense(array, device).requires_grad_() for array in arrays]
    result = attention(*leaves, mask.on(device), padding, pairs)
    assert_allclose(result.asnumpy(), dense_attention(*arrays, seen), atol=1e-12, strict=True)
    result.sum().backward()
    assert all(np.isfinite(leaf.grad.asnumpy()).all() for leaf in leaves)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("stacked", [(), (4,)])
def test_results_and_gradients_agree_with_pytorch(device, either_way, stacked, dtype):
    from support.pytorch_oracle import assert_like_pytorch, torch

    stored = np.random.default_rng(1).random((*stacked, 4, 5)) < 0.7
    stored[..., 1, :] = False
    padding, pairs = np.array([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]]), np.tri(4, 5, dtype=bool)
    seen = stored.reshape(*(2, 2) * len(stacked), 4, 5) & (padding != 0)[:, None, None] & pairs

    def attended(library, *leaves):
        if library is ms:
            masks = sparse(stored, "csr", device), dense(padding, device), dense(pairs, device)
            return attention(*leaves, *masks)
        return torch.nn.functional.scaled_dot_product_attention(*leaves, torch.from_numpy(seen))

    assert_like_pytorch(attended, *operands(2, 2, 4, 5, dtype=dtype), device=device)


def test_hidden_keys_and_values_are_never_read(device, either_way):
    query, key, value = operands(1, 2, 2, 3)
    expected = dense_attention(query, key, value, np.array([True, True, False]))
    key[:, :, 2] = value[:, :, 2] = np.nan
    leaves = [dense(array, device).requires_grad_() for array in (query, key, value)]
    result = attention(*leaves, sparse(np.ones((2, 3)), "csr", device), [[1, 1, 0]])
    assert_allclose(result.asnumpy(), expected)
    result.sum().backward()
    assert all(np.isfinite(leaf.grad.asnumpy()).all() for leaf in leaves)


def test_a_row_whose_scores_overflow_to_minus_infinity_gives_zeros(device, either_way):
    arrays = [1e30, 1e30], [-1e30, 1], [2, 3]
    leaves = [dense(it, device, "float32").reshape(1, 1, 2, 1).requires_grad_() for it in arrays]
    result = attention(*leaves, sparse(np.tri(2), "csr", device))
    assert result.flatten().tolist() == [0, 3]
    result.sum().backward()
    assert [leaf.grad.flatten().tolist() for leaf in leaves] == [[0, 0], [0, 0], [0, 1]]


def test_float16_scores_do_not_overflow(device):
    x = dense(np.full((1, 1, 2, 4), 300), device, "float16")
    assert_dense(attention(x, x, x, sparse(np.tri(2), "coo", device)), x.asnumpy())


@pytest.mark.parametrize("batch", [0, 1])
def test_an_empty_mask_gives_zeros(device, either_way, batch):
    leaves = [dense(array, device).requires_grad_() for array in operands(batch, 2, 2, 3)]
    result = attention(*leaves, sparse(np.zeros((2, 3)), "csr", device))
    assert_dense(result, np.zeros((batch, 2, 2, 2)))
    result.sum().backward()
    for leaf in leaves:
        assert_dense(leaf.grad, np.zeros(leaf.shape))


def test_lists_take_the_dtype_of_the_other_operands():
    query, key, value = operands(1, 1, 2, 2)
    result = attention(query.tolist(), key, value.tolist(), ms.tensor(np.tri(2)).to_csr())
    assert_allclose(result.asnumpy(), dense_attention(query, key, value, np.tri(2) > 0), 1e-12)


@pytest.mark.parametrize("narrow", ["int64", "float16", "float32"])
def test_a_list_is_not_rounded_to_a_narrower_query(narrow):
    query, key, value = operands(1, 1, 2, 2)
    query, mask = query.astype(narrow), np.tri(2) > 0
    result = attention(query, key, value.tolist(), ms.tensor(mask).to_csr())
    assert_allclose(result.asnumpy(), dense_attention(query.astype(float), key, value, mask), 1e-12)


def test_a_later_write_to_an_array_changes_no_gradient(either_way):
    query, key, value = operands(1, 2, 2, 2)
    leaves = [ms.tensor(query).requires_grad_() for _ in range(2)]
    results = [attention(leaf, key, value, ms.tensor(np.tri(2)).to_csr()) for leaf in leaves]
    results[0].sum().backward()
    key[...] = value[...] = 0
    results[1].sum().backward()
    assert_array_equal(*(leaf.grad.asnumpy() for leaf in leaves))


@pytest.mark.parametrize(
    ("name", "wrong", "error", "message"),
    [
        ("query", np.ones((2, 3, 4)), ValueError, r"query must have shape \(batch, heads"),
        ("key", np.ones((1, 2, 5, 3)), ValueError, "key has shape"),
        ("key", np.ones((2, 1, 5, 4)), ValueError, "key has shape"),
        ("value", np.ones((1, 2, 3, 2)), ValueError, "value has shape"),
        ("value", np.ones((1, 2, 5, 2), complex), TypeError, "real floats"),
        ("sparse_mask", np.ones((3, 5)), TypeError, "sparse_mask must be a CSRTensor"),
        ("sparse_mask", ms.ones(1, 3, 5).to_coo(), ValueError, r"\(3, 5\) or \(2, 3, 5\)"),
        ("sparse_mask", ms.ones(2, 3, 5).to_sparse_coo(2), ValueError, "no dense axes"),
        ("key_padding_mask", np.ones((1, 3)), ValueError, r"key_padding_mask .* \(1, 5\)"),
        ("attn_mask", np.ones((5, 3)), ValueError, r"attn_mask must have shape \(3, 5\)"),
    ],
)
def test_a_wrong_argument_is_named(name, wrong, error, message):
    arguments = dict(zip(["query", "key", "value"], operands(1, 2, 3, 5), strict=True))
    arguments["sparse_mask"] = ms.ones(3, 5).to_csr()
    with pytest.raises(error, match=message):
        attention(**arguments | {name: wrong})
