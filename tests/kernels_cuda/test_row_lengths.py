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


@pytest.mark.parametrize(
    "lengths", [[1, 3, 0], [7] * 600, [16] * 99, [256] * 20, [0] * 4000 + [257], SKEWED]
)
def test_mv_with_each_tile(lengths, device):
    matrix, x, y = with_rows(lengths, 300), operand(300), operand(len(lengths))
    tensor = ms.from_scipy(matrix).to(device)
    assert_dense(tensor.mv(dense(x, device)), matrix @ x)
    assert_dense(dense(y, device) @ tensor, y @ matrix)
    scaled = tensor.mv(dense(x, device), out=dense(y, device), alpha=2, beta=3)
    assert_dense(scaled, 2 * (matrix @ x) + 3 * y)
    assert_dense(tensor.sum(1, keepdims=False), matrix.sum(1))


@pytest.mark.parametrize("width", [2, 7, 16, 18, 32, 64, 100, 131, 260])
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


@pytest.mark.parametrize(("width", "is_shared"), [(1, False), (4, True)])
def test_heads_of_long_rows_and_their_gradients(width, is_shared, device):
    pattern = with_rows([1, 0, 300, 2, 129], 300)
    values, weights = operand((pattern.nnz, 3)), operand((3, 5, width))
    factor = operand((300, width) if is_shared else (3, 300, width))
    rows, columns = pattern.nonzero()
    matrices = np.zeros((3, 5, 300), "float32")
    matrices[:, rows, columns] = values.T
    tensor = ms.CSRTensor(pattern.indptr, pattern.indices, values, (5, 300, 3)).to(device)
    tensor, moved = tensor.requires_grad_(), dense(factor, device).requires_grad_()
    result = tensor.mm(moved)
    result.backward(dense(weights, device))
    assert_dense(result.detach(), matrices @ factor)
    assert_dense(tensor.values.grad, (weights @ factor.mT)[:, rows, columns].T)
    assert_dense(moved.grad, (matrices.mT @ weights).sum(0 if is_shared else ()))


def test_real_heads_times_complex_columns(device):
    values, factor = operand((2, 3)), operand((3, 1, 2), "complex64")
    tensor = ms.COOTensor([[1, 0], [0, 0]], values, (2, 1, 3)).to(device)
    assert_dense(tensor.mm(dense(factor, device)), values[::-1].T[..., None] * factor)


def test_hundreds_of_duplicate_rows_add_up(device):
    values = operand((270, 2))
    rows = ms.RowTensor(np.r_[np.ones(269, int), 0], values, (2, 2)).to(device)
    assert_dense(rows.to_dense(), [values[-1], values[:-1].sum(0)])


@pytest.mark.parametrize("shift", [1, 2])
def test_mm_on_memory_that_is_not_aligned_for_vectors(shift, device):
    matrix, factor = with_rows([5, 0, 37, 1], 40), operand(40 * 8 + shift)
    tensor, shifted = ms.from_scipy(matrix).to(device), dense(factor, device)[shift:].reshape(40, 8)
    expected = matrix @ factor[shift:].reshape(40, 8)
    assert_dense(tensor @ shifted, expected)
    out = ms.zeros(32 + shift, device=device)[shift:].reshape(4, 8)
    assert_dense(tensor.mm(shifted.clone(), out=out), expected)


@pytest.mark.parametrize("length", [1, 2, 3, 5])
def test_mm_does_not_add_what_it_loads_to_fill_a_batch(length, device):
    matrix = ms.from_scipy(with_rows([length], length)).to(device)
    assert_dense(
        matrix @ ms.full((length, 4), np.inf, device=device), np.full((1, 4), np.inf, "float32")
    )


@pytest.mark.parametrize("width", [1, 4])
def test_a_row_so_long_that_its_partial_sums_are_split_again(width, device):
    matrix, factor = with_rows([3, 70_000, 0, 300], 70_000), operand((70_000, width))
    assert_dense(ms.from_scipy(matrix).to(device) @ dense(factor, device), matrix @ factor)


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_the_first_winner_of_a_long_row_gets_the_gradient(reduce, device):
    matrix, factor = with_rows([2, 17_000, 0, 200] + [1] * 200, 17_000), operand((17_000, 3))
    matrix.indices[-200:] = 5  # a long column too
    tensor, moved = ms.from_scipy(matrix).to(device), dense(factor, device).requires_grad_()
    result = tensor.mm(moved, reduce=reduce)
    result.sum().backward()
    expected, gradient = np.zeros(result.shape, "float32"), np.zeros_like(factor)
    for row in np.flatnonzero(np.diff(matrix.indptr)):
        own = matrix[[row]]
        terms = own.data[:, None] * factor[own.indices]
        winners = getattr(terms, f"arg{reduce}")(0)
        expected[row] = terms[winners, range(3)]
        gradient[own.indices[winners], range(3)] += own.data[winners]
    assert_dense(result.detach(), expected)
    assert_dense(moved.grad, gradient)


def assert_product(left, right, device):
    factors = [ms.from_scipy(factor).to(device) for factor in (left, right)]
    pattern = ((left != 0).astype(int) @ (right != 0).astype(int)).sorted_indices()
    expected = (left @ right).toarray()[pattern.nonzero()]
    products = [factors[0] @ factors[1] for _ in range(3)]  # the later ones know their pattern
    for product in (each.to_scipy() for each in products):
        np.testing.assert_array_equal(product.indptr, pattern.indptr)
        np.testing.assert_array_equal(product.indices, pattern.indices)
        np.testing.assert_array_equal(product.data, expected)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int8"])
@pytest.mark.parametrize(
    ("right_lengths", "columns"),
    [
        pytest.param([2, 3, 1], 9, id="four lanes"),
        pytest.param([32, 33, 9], 64, id="full tables"),
        pytest.param([200, 512, 70], 600, id="a warp"),
        pytest.param([2100, 3, 2000], 5000, id="a bitmap"),
        pytest.param([30_000, 40, 9000], 31_000, id="several chunks for each warp"),
        pytest.param([70_000, 0, 600], 280_000, id="several windows"),
    ],
)
def test_sparse_product_with_each_accumulator(right_lengths, columns, dtype, device):
    left = sp.csr_array(np.array([[1, 2, 3], [0, 0, 0], [0, -1, 0], [2, 0, 1]], dtype))
    assert_product(left, with_rows(right_lengths, columns, dtype), device)


def test_sparse_product_with_long_left_rows_in_many_blocks(device):
    left = with_rows([700, 40, 0, 300] + [2, 9, 20] * 100, 700)
    assert_product(left, with_rows([0, 1, 30, 5] * 175, 3000), device)


def test_64_bit_positions(device, monkeypatch):
    monkeypatch.setattr("msparse._base.arrays.INT32_MAX", -1)
    matrix, factor = with_rows([4, 0, 2, 5, 1], 5), operand((5, 3))
    tensor = ms.from_scipy(matrix).to(device)
    assert_dense(tensor @ dense(factor, device), matrix @ factor)
    assert_dense(tensor.T @ dense(factor[:, 0], device), matrix.T @ factor[:, 0])
    assert_sparse(tensor @ tensor, "csr", (matrix @ matrix).toarray())
    assert_product(matrix, with_rows([3000] * 5, 4000), device)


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
