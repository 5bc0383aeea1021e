"""The largest entries of rows and of products, and products of sparse tensors under a mask."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SAMPLE,
    any_entries,
    assert_dense,
    assert_sparse,
    dense,
    entries,
    formats,
    product_shapes,
    read,
    sparse,
)

import msparse as ms

# Zachary, "An Information Flow Model for Conflict and Fission in Small Groups" (1977).
KARATE_CLUB = {
    0: [1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 17, 19, 21, 31], 1: [2, 3, 7, 13, 17, 19, 21, 30],
    2: [3, 7, 8, 9, 13, 27, 28, 32], 3: [7, 12, 13], 4: [6, 10], 5: [6, 10, 16], 6: [16],
    23: [25, 27, 29], 24: [25, 27, 31], 25: [31], 26: [29], 28: [31],
    32: [8, 14, 15, 18, 20, 22, 23, 29, 30, 31], 8: [30],
    33: [8, 9, 13, 14, 15, 18, 19, 20, 22, 23, 26, 27, 28, 29, 30, 31, 32],
}  # fmt: skip


def top(array, stored, k):
    order = np.lexsort((-array, ~stored))
    return stored & (order.argsort() < k)


@given(data=st.data(), k=st.sampled_from([0, 1, 2, 10**20]))
def test_topk(device, format, data, k):
    stored = data.draw(any_entries(format))
    tensor, kept = stored.on(device), top(stored.dense, stored.stored, min(k, 99))
    result = tensor.topk(k)
    assert_sparse(result, "coo" if tensor.dense_dim() else format, stored.dense * kept, kept)
    result.values.fill_(9)
    assert_dense(tensor.to_dense(), stored.dense)


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "bool"])
@pytest.mark.parametrize("k", [1, 7, 100])
def test_topk_of_long_rows_with_ties(device, dtype, k):
    array = np.random.default_rng(0).integers(0, 30, (4, 150)).astype(dtype)
    kept = top(array.astype(float), array != 0, k)
    assert_sparse(sparse(array, "csr", device).topk(k), "csr", array * kept, kept)


def test_nan_is_the_largest(device):
    assert sparse([[5, np.nan, np.inf, np.nan, 1]], "csr", device).topk(3).indices.tolist() == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dim", [0, 1])
def test_dense_topk_of_many_ties(largest, dim):
    random = np.random.default_rng(0)
    array = random.choice([0, 1, -1, np.nan], (600, 700), p=[0.985, 0.005, 0.005, 0.005])
    keys = np.nan_to_num(array, nan=2)
    expected = (-keys if largest else keys).argsort(dim, kind="stable").take(range(9), dim)
    assert_dense(ms.topk(array, 9, dim, largest).indices, expected)


@given(
    data=st.data(),
    other_format=formats,
    k=st.integers(0, 3),
    threshold=st.sampled_from([None, 0, 2.5]),
)
def test_topk_matmul(device, format, data, other_format, k, threshold):
    shapes = [shape[-2:] for shape in data.draw(product_shapes())]
    left, right = data.draw(entries(format, shapes[0])), data.draw(entries(other_format, shapes[1]))
    product, stored = left.dense @ right.dense, left.stored @ right.stored
    kept = top(product, stored, k) & (product > (-np.inf if threshold is None else threshold))
    result = ms.sparse.topk_matmul(left.on(device), right.on(device), k, threshold)
    assert_sparse(result, "csr" if format == "csr" else "coo", product * kept, kept)


def test_topk_matmul_never_holds_the_product(peak_bytes):
    matrix = ms.from_scipy(sp.random_array((2000, 50), density=0.2, format="csr", rng=0))
    other = matrix.T
    expected, found = read((matrix @ other).topk(3)), read(ms.sparse.topk_matmul(matrix, other, 3))
    np.testing.assert_array_equal(found.positions, expected.positions)
    np.testing.assert_array_equal(found.values, expected.values)
    assert peak_bytes(lambda: ms.sparse.topk_matmul(matrix, other, 3)) < 4e6  # the product has 4e7


@pytest.mark.parametrize("threshold", [None, 1, 99])
def test_topk_matmul_a_block_of_rows_at_a_time(device, threshold, monkeypatch):
    monkeypatch.setattr("msparse._sparse.products.partial._BLOCK_ENTRIES", 0)
    left = np.random.default_rng(0).integers(-2, 3, (20, 2)).astype("float32")
    product = left @ left.T
    kept = top(product, (left != 0) @ (left != 0).T, 15) & (product > (threshold or -np.inf))
    factors = sparse(left, "csr", device), sparse(left.T, "csr", device)
    assert_sparse(ms.sparse.topk_matmul(*factors, 15, threshold), "csr", product * kept, kept)


def test_topk_matmul_needs_room_only_for_what_it_keeps(monkeypatch):
    for module in "_base.memory", "kernels_cpu.storage", "_sparse.products.partial":
        monkeypatch.setattr(f"msparse.{module}.host_room", lambda: 20_000_000)
    column = sparse(np.ones((3000, 1)), "csr", "cpu", "float32")  # its square takes 72 MB
    assert ms.sparse.topk_matmul(column, column.T, 3000, threshold=1).nnz() == 0
    with pytest.raises(MemoryError, match="about 9,000,000 stored entries"):
        ms.sparse.topk_matmul(column, column.T, 3000, threshold=0)


@given(
    data=st.data(),
    kinds=st.tuples(formats, formats, st.sampled_from(["csr", "coo"])),
    dtype=st.sampled_from(["float32", "int8", "bool", "complex128"]),
)
def test_masked_product(device, data, kinds, dtype):
    first, second = data.draw(product_shapes(broadcast=False))
    shapes = first, second, (*first[:-1], second[-1])
    left, right, mask = (
        data.draw(entries(*each, dtype)) for each in zip(kinds, shapes, strict=True)
    )
    result = ms.sparse.masked_matmul(left.on(device), right.on(device), mask.on(device))
    assert_sparse(result, kinds[2], left.dense @ right.dense * mask.stored, mask.stored)


def test_absent_times_infinity_is_zero_and_long_columns_are_searched(device):
    left, right = np.zeros((3, 200)), np.ones((200, 2))
    left[0, [3, 150]], left[1, :199], left[2, 199], right[199] = 2, 1, 1, [np.inf, np.nan]
    operands = (sparse(each, "csr", device) for each in (left, right, np.ones((3, 2))))
    assert_dense(
        ms.sparse.masked_matmul(*operands).to_dense(), [[4, 4], [199, 199], [np.inf, np.nan]]
    )


def test_the_karate_club_has_45_triangles(device):
    pairs = np.array(
        [sorted((one, other)) for one, others in KARATE_CLUB.items() for other in others]
    )
    lower = ms.sparse.from_edge_index(dense(pairs.T, device))
    assert lower.nnz() == 78
    assert ms.sparse.masked_matmul(lower, lower, lower).sum().item() == 45


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda A: A.topk(-1), ValueError, "at least 0"),
        (lambda A: (A * 1j).topk(1), TypeError, "no order"),
        (lambda A: ms.sparse.topk_matmul(A, A, 1), ValueError, "cannot multiply shapes"),
        (lambda A: ms.sparse.topk_matmul(A, A.T, 1, "0"), TypeError, "threshold must be a number"),
        (lambda A: ms.sparse.masked_matmul(A, A.T, A), ValueError, "the mask has shape"),
        (lambda A: ms.sparse.masked_matmul(A, np.eye(4), A), TypeError, "must be dense"),
    ],
)
def test_refusals(call, error, cause):
    with pytest.raises(error, match=cause):
        call(sparse(SAMPLE, "csr", "cpu"))


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
@pytest.mark.parametrize("k", [2, 20])
def test_topk_matmul_of_long_rows_in_several_blocks(device, dtype, k, monkeypatch):
    if device != "cpu":
        monkeypatch.setattr("msparse.kernels_cuda.sparse_product._BLOCK_ENTRIES", 150)
    right = np.random.default_rng(0).integers(-2, 3, (6, 70)).astype(dtype)
    left = np.tril(right[:, :6])
    kept = top((left @ right).astype(float), (left != 0) @ (right != 0), k)
    result = ms.sparse.topk_matmul(sparse(left, "csr", device), sparse(right, "csr", device), k)
    assert_sparse(result, "csr", left @ right * kept, kept)


@pytest.mark.parametrize("k", [0, 1, 10, 31, 32, 300])
@pytest.mark.parametrize("density", [0.03, 0.5])
def test_topk_matmul_of_totals_that_float32_cannot_tell_apart(k, density):
    random = np.random.default_rng(0)
    left = random.random((60, 200)) < 0.2
    right = random.choice([1, 1 + 2.0**-40, -1, 2.0**-30], (200, 300))
    right *= random.random(right.shape) < density
    kept = top(left @ right, left @ (right != 0), k)
    result = ms.sparse.topk_matmul(sparse(1.0 * left, "csr", "cpu"), sparse(right, "csr", "cpu"), k)
    assert_sparse(result, "csr", left @ right * kept, kept)


@pytest.mark.parametrize("stored", [0, 3])
def test_a_wide_factor_costs_what_it_stores(device, stored):
    left, columns = sparse([[1.0, 2]], "csr", device), np.array([5, 2**40 - 1, 5][:stored], int)
    right = ms.CSRTensor([0, min(2, stored), stored], columns, np.ones(stored), (2, 2**40))
    right = right.to(device).requires_grad_()
    best = ms.sparse.topk_matmul(left, right, 1)
    assert (best.indices.tolist(), best.values.tolist()) == (([5], [3]) if stored else ([], []))
    mask = ms.CSRTensor([0, 2], [7, 2**40 - 1], [1, 1], (1, 2**40)).to(device)
    masked = ms.sparse.masked_matmul(left, right, mask)
    assert masked.values.tolist() == [0, bool(stored)]
    (best.values.sum() + masked.values.sum()).backward()
    assert right.grad.values.tolist() == [1, 1, 2][:stored]
