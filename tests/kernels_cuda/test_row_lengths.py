"""Row lengths and widths that lead a GPU to each of its strategies, in small matrices."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_dense, assert_sparse, dense, whole_numbers

import msparse as ms


def with_rows(lengths, columns, dtype="float32", seed=0):
    random = np.random.default_rng(seed)
    indices = [np.sort(random.choice(columns, length, replace=False)) for length in lengths]
    values = random.integers(1, 4, sum(lengths)).astype(dtype)
    arrays = values, np.concatenate(indices), np.cumsum([0, *lengths])
    return sp.csr_array(arrays, shape=(len(lengths), columns))


def operand(shape, dtype="float32"):
    return whole_numbers(np.random.default_rng(1), shape, dtype)


SKEWED = [1, 0, 300, 2, 0, 1, 129, 3] + [1] * 90


@pytest.mark.parametrize("lengths", [[1, 3, 0], [7] * 9, [13, 17], [30, 2, 50], [100, 70], SKEWED])
def test_mv_with_each_number_of_lanes(lengths, device):
    matrix, x, y = with_rows(lengths, 300), operand(300), operand(len(lengths))
    tensor = ms.from_scipy(matrix).to(device)
    assert_dense(tensor.mv(dense(x, device)), matrix @ x)
    assert_dense(dense(y, device) @ tensor, y @ matrix)
    scaled = tensor.mv(dense(x, device), out=dense(y, device), alpha=2, beta=3)
    assert_dense(scaled, 2 * (matrix @ x) + 3 * y)
    assert_dense(tensor.sum(1, keepdims=False), matrix.sum(1))


@pytest.mark.parametrize("width", [2, 7, 9, 32, 33, 100, 131])
def test_mm_with_each_tile(width, device):
    matrix, factor = with_rows([5, 0, 37, 1], 40), operand((40, width))
    assert_dense(ms.from_scipy(matrix).to(device).mm(dense(factor, device)), matrix @ factor)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "int8"])
def test_long_rows_are_split_and_scaled_once(dtype, device):
    matrix, factor = with_rows(SKEWED[:8], 300, dtype), operand((300, 3), dtype)
    before = operand((8, 3), dtype)
    tensor = ms.from_scipy(matrix).to(device)
    result = tensor.mm(dense(factor, device), out=dense(before, device), alpha=2, beta=3)
    assert_dense(result, 2 * (matrix @ factor) + 3 * before)


def test_hundreds_of_duplicate_rows_add_up(device):
    values = operand((270, 2))
    rows = ms.RowTensor(np.r_[np.ones(269, int), 0], values, (2, 2)).to(device)
    assert_dense(rows.to_dense(), [values[-1], values[:-1].sum(0)])


@pytest.mark.parametrize(
    "right_lengths",
    [
        pytest.param([20, 30, 9], id="eight lanes"),
        pytest.param([70, 100, 50], id="a warp"),
        pytest.param([300, 10, 400], id="a block"),
        pytest.param([2100, 3, 2000], id="global memory"),
    ],
)
def test_sparse_product_with_each_team(right_lengths, device):
    left = sp.csr_array(np.array([[1, 2, 3], [0, 0, 0], [0, -1, 0], [2, 1, 1]], "float32"))
    right = with_rows(right_lengths, 2 * sum(right_lengths))
    product = ms.from_scipy(left).to(device) @ ms.from_scipy(right).to(device)
    assert_sparse(product, "csr", (left @ right).toarray(), (abs(left) @ right).toarray() != 0)


def test_global_tables_are_reused_by_rows_in_turn(gpu, monkeypatch):
    monkeypatch.setattr("msparse.kernels_cuda.sparse_product._TEAMS", ())
    monkeypatch.setattr("msparse.kernels_cuda.sparse_product._TABLE_SLOTS", 1)
    matrix = with_rows([4, 0, 9, 2, 5, 1, 3, 3, 7], 9)
    tensor = ms.from_scipy(matrix).to(gpu)
    assert_sparse(tensor @ tensor, "csr", (matrix @ matrix).toarray())


def test_64_bit_positions(device, monkeypatch):
    monkeypatch.setattr("msparse._base.arrays.INT32_MAX", -1)
    matrix, factor = with_rows([4, 0, 2, 5, 1], 5), operand((5, 3))
    tensor = ms.from_scipy(matrix).to(device)
    assert_dense(tensor @ dense(factor, device), matrix @ factor)
    assert_dense(tensor.T @ dense(factor[:, 0], device), matrix.T @ factor[:, 0])
    assert_sparse(tensor @ tensor, "csr", (matrix @ matrix).toarray())


@pytest.mark.large
def test_a_large_skewed_matrix_gives_the_same_bits_every_time(device):
    random = np.random.default_rng(2)
    ends = (20_000 * random.random((2, 300_000)) ** 3).astype(int)
    matrix = sp.coo_array((random.random(300_000), tuple(ends)), shape=(20_000,) * 2).tocsr()
    factor = random.random((20_000, 70))
    tensor, moved = ms.from_scipy(matrix).to(device), dense(factor, device)
    top = ms.from_scipy(matrix[:300]).to(device)
    expected = matrix @ factor[:, 0], matrix @ factor, matrix.sum(0)
    expected += ((matrix[:300] @ matrix).sorted_indices().data,)

    def results():
        found = tensor @ moved[:, 0], tensor @ moved, tensor.sum(0, False), (top @ tensor).values
        return [result.asnumpy() for result in found]

    for first, second, oracle in zip(results(), results(), expected, strict=True):
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose(first, oracle, rtol=1e-10)
