"""The results of each strategy of the CPU kernels. `test_dispatch.py` shows that it is reached."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from strategy_matrices import (
    finite_elements,
    integers,
    pruned_layer,
    short_uneven_rows,
    solid_elements,
    some_long_rows,
    stencil,
    wide_stencil,
    with_row_lengths,
)

import msparse as ms
from msparse import kernels_cpu
from msparse._base import arrays
from msparse.kernels_cpu.matrix_product.column_blocks import Segments

MATRICES = {
    "finite elements": finite_elements,
    "short uneven rows": short_uneven_rows,
    "stencil": stencil,
    "wide stencil": wide_stencil,
    "long rows, wide": lambda: with_row_lengths(np.arange(400), 70_000),
    "beyond the cache": lambda: stencil(480_001),
}


def assert_same_matrix(tensor, expected):
    expected = expected.tocsr().sorted_indices()
    np.testing.assert_array_equal(tensor.indptr, expected.indptr)
    np.testing.assert_array_equal(tensor.indices, expected.indices)
    np.testing.assert_array_equal(tensor.values, expected.data)


@pytest.mark.parametrize("name", MATRICES)
def test_mv_before_and_after_tuning(name):
    matrix = MATRICES[name]()
    x, y = integers(matrix.shape[1]), integers(matrix.shape[0])
    tensor = ms.from_scipy(matrix, copy=False)
    for _ in range(4):
        np.testing.assert_array_equal(tensor.mv(x), matrix @ x)
        np.testing.assert_array_equal(y @ tensor, y @ matrix)
        matrix.data[::2] += 1  # shared, so no plan may have kept the old values
    scaled = tensor.mv(x, out=y.copy(), alpha=2, beta=-3)
    np.testing.assert_array_equal(scaled, 2 * (matrix @ x) - 3 * y)
    optimized = tensor.optimize()
    np.testing.assert_array_equal(optimized.mv(x), matrix @ x)
    scaled = optimized.mv(x, out=y.copy(), alpha=2, beta=-3)
    np.testing.assert_array_equal(scaled, 2 * (matrix @ x) - 3 * y)


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("make", [stencil, short_uneven_rows])
def test_padding_does_not_spread_nan(special, dtype, make):
    matrix = make().astype(dtype)
    x = integers(matrix.shape[1], dtype=dtype)
    x[::21] = special
    np.testing.assert_array_equal(ms.from_scipy(matrix).optimize().mv(x), matrix @ x)


@pytest.mark.parametrize(
    ("dtype", "widths"),
    [
        (np.float32, [2, 3, 7, 9, 16, 41, 64, 65, 100, 250, 257]),
        (np.float64, [3, 5, 33]),
        (int, [300]),
    ],
)
def test_mm_at_every_kind_of_width(dtype, widths):
    matrix = with_row_lengths(np.arange(300) % 23, 4000, dtype)
    tensor = ms.from_scipy(matrix)
    for width in widths:
        dense = integers(4000, width, dtype=dtype)
        np.testing.assert_array_equal(tensor.mm(dense), matrix @ dense)


def with_rounding(matrix, dtype):
    """Values whose sums show the order in which they were added."""
    matrix = matrix.astype(dtype)
    matrix.data[:] = np.random.default_rng(5).standard_normal(matrix.nnz)
    return matrix


def assert_plans_keep_the_bits(matrix, *width):
    dense = np.random.default_rng(6).standard_normal((matrix.shape[1], *width), matrix.dtype)
    dense.reshape(-1)[::3001] = np.inf
    tensor = ms.from_scipy(matrix)
    first, *_, last = (tensor @ dense for _ in range(3))
    np.testing.assert_allclose(first, matrix @ dense, atol=1e-3)
    np.testing.assert_array_equal(last, first)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("make", [finite_elements, wide_stencil])
def test_rows_that_share_loads_in_mv_keep_their_bits(make, dtype):
    assert_plans_keep_the_bits(with_rounding(make(), dtype))


@pytest.mark.parametrize(
    ("make", "register_bytes", "width"),
    [
        (solid_elements, 64, 3),
        *((finite_elements, 64, width) for width in (41, 100)),
        *((finite_elements, 32, width) for width in (23, 41)),
        *((pruned_layer, 64, width) for width in (100, 200)),
    ],
)
def test_mm_keeps_its_bits_under_each_plan(make, register_bytes, width, monkeypatch):
    monkeypatch.setattr("msparse.kernels_cpu.compiler.simd.register_bytes", lambda: register_bytes)
    assert_plans_keep_the_bits(with_rounding(make(), np.float32), width)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_equal_rows_of_a_sparse_product_have_the_bits_of_any_other(dtype):
    left = with_rounding(finite_elements(), dtype)
    right = with_rounding(with_row_lengths(np.arange(5000) % 9 * 4, 700), dtype)
    order = np.random.default_rng(0).permutation(left.shape[0])
    together, apart = (ms.from_scipy(it) @ ms.from_scipy(right) for it in (left, left[order]))
    assert_same_matrix(together[order], apart.to_scipy())
    np.testing.assert_allclose(together.to_dense(), (left @ right).toarray(), atol=1e-4)


def test_equal_rows_need_no_more_room_than_others_in_a_wide_product(peak_bytes):
    left = with_row_lengths(np.full(10, 40), 2000)[np.arange(10).repeat(4)]
    right = with_row_lengths(np.full(2000, 100), 800_000)

    def room(matrix):
        return peak_bytes(lambda: ms.from_scipy(matrix) @ ms.from_scipy(right))

    apart = left[np.arange(40).reshape(10, 4).T.ravel()]
    room(left), room(apart)  # which compiles
    assert room(left) < 1.1 * room(apart)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_mm_by_blocks_of_columns_keeps_its_bits(is_sorted):
    matrix, random = some_long_rows(), np.random.default_rng(7)
    matrix.data[:] = random.random(matrix.nnz)
    if not is_sorted:
        for first, last in itertools.pairwise(matrix.indptr):
            matrix.indices[first:last] = np.roll(matrix.indices[first:last], 700)
    tensor, dense = ms.from_scipy(matrix), random.random((20_000, 100), np.float32)
    first = tensor.mm(dense)
    np.testing.assert_allclose(first, matrix @ dense, rtol=1e-4)
    for _ in range(3):
        np.testing.assert_array_equal(tensor.mm(dense), first)
    assert any(isinstance(plan, Segments) for plan in tensor._pattern.csr._plans.values())
    scaled = tensor.mm(dense, out=first.clone(), alpha=2, beta=1)
    np.testing.assert_allclose(scaled, 3 * first, rtol=1e-6)


@pytest.mark.parametrize(("width", "shift"), [(64, 0), (64, 1), (65, 0)])
def test_a_result_beyond_the_cache_wherever_it_lies(width, shift):
    matrix, dense = short_uneven_rows(), integers(30_000, width)
    out = ms.empty(30_001, width).asnumpy().reshape(-1)[shift:][: dense.size].reshape(dense.shape)
    ms.from_scipy(matrix).mm(dense, out=out)
    np.testing.assert_array_equal(out, matrix @ dense)


def test_overlapping_registers_scale_the_output_once():
    matrix, dense, before = with_row_lengths([3, 0, 9], 20), integers(20, 13), integers(3, 13)
    result = ms.from_scipy(matrix).mm(dense, out=before.copy(), alpha=2, beta=3)
    np.testing.assert_array_equal(result, 2 * (matrix @ dense) + 3 * before)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64", "complex128"])
@pytest.mark.parametrize("shape", [(2, 3001), (3001, 7), (8, 700), (65, 129), (128, 192)])
def test_a_transposed_array_is_laid_out(shape, dtype):
    transposed = (integers(*shape) % 3).astype(dtype).T
    laid_out = kernels_cpu.contiguous(transposed)
    assert laid_out.flags.c_contiguous
    np.testing.assert_array_equal(laid_out, transposed)


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
@pytest.mark.parametrize("row_shape", [(0,), (1,), (3,), (2, 4), (200,)])
def test_rows_are_gathered_and_scattered(row_shape, dtype):
    values = integers(9000, *row_shape).astype(dtype)
    order = np.random.default_rng(0).permutation(9001)[:9000]
    scattered = kernels_cpu.scatter(values, order, 9001)
    np.testing.assert_array_equal(scattered[order], values)
    assert not np.delete(scattered, order, axis=0).any()
    np.testing.assert_array_equal(kernels_cpu.gather(scattered, order), values)


def test_dense_times_sparse_transposes_a_large_operand():
    matrix = short_uneven_rows()
    dense = integers(9, matrix.shape[0])
    np.testing.assert_array_equal(dense @ ms.from_scipy(matrix), dense @ matrix)


@pytest.mark.parametrize(
    ("row_lengths", "columns"),
    [
        pytest.param(np.arange(600) % 90, 700, id="whole bitmap scanned"),
        pytest.param(np.arange(600) % 24, 60_000, id="terms sorted"),
        pytest.param(np.arange(600) % 24 * 30, 600_000, id="terms or words sorted"),
        pytest.param(np.arange(600) % 24 * 30, 6000, id="words sorted by a bitmap"),
        pytest.param(np.r_[np.arange(599) % 24, 2_000_000], 6_000_000, id="keys of 64 bits"),
        pytest.param(np.arange(600) % 14, 300, id="terms that share columns"),
    ],
)
def test_sparse_product_lists_columns_in_order(row_lengths, columns):
    left = sp.hstack([with_row_lengths(np.arange(900) % 17, 599), sp.csr_array((900, 1))], "csr")
    left, right = left.astype(np.float32), with_row_lengths(row_lengths, columns)
    assert_same_matrix(ms.from_scipy(left) @ ms.from_scipy(right), left @ right)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "float64", "complex128"])
def test_a_row_of_each_length_is_sorted(dtype):
    right = with_row_lengths(np.arange(300), 200_000).astype(dtype)
    left = (sp.eye_array(300) + sp.eye_array(300, k=-1)).tocsr().astype(dtype)
    doubled = sp.vstack([right[1:], right], "csr")  # so that each column is met twice
    left = sp.hstack([left[:, 1:], left], "csr")
    assert_same_matrix(ms.from_scipy(left) @ ms.from_scipy(doubled), left @ doubled)


def test_one_row_costs_only_what_it_reads(peak_bytes):
    right = with_row_lengths(np.full(20_000, 60), 500)
    rows = sp.csr_array((np.float32([2, 3, -1, 5] * 2), [7, 90, 4000, 19_999] * 2, [0, 4, 4, 8]))
    left, tensor = ms.from_scipy(rows), ms.from_scipy(right).coalesce()
    left @ ms.from_scipy(right)  # which compiles
    assert peak_bytes(lambda: left @ tensor) < right.indices.nbytes / 20
    assert_same_matrix(left @ tensor, rows @ right)


def test_a_repeated_product_is_replayed_with_the_same_bits(monkeypatch):
    matrix, random = short_uneven_rows(), np.random.default_rng(8)
    monkeypatch.setattr("msparse._sparse.products.repeated._SMALL_BYTES", 1 << 30)
    monkeypatch.delattr("msparse.kernels_cpu.sparse_product.add_values")
    tensor = ms.from_scipy(matrix, copy=False)
    for _ in range(4):
        matrix.data[:] = 1 + random.random(matrix.nnz)
        repeated, fresh = tensor @ tensor, ms.from_scipy(matrix) @ ms.from_scipy(matrix)
        assert_same_matrix(repeated, fresh.to_scipy())
    np.testing.assert_allclose(repeated.values, (matrix @ matrix).sorted_indices().data, 1e-5)


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (3, 0), (3, 10**6)])
def test_sparse_product_with_no_row_to_compute(rows, columns):
    left, right = (ms.from_scipy(sp.csr_array(shape)) for shape in ((rows, 3), (3, columns)))
    for _ in range(4):
        assert_same_matrix(left @ right, sp.csr_array((rows, columns)))


def check_every_kernel(matrix):
    tensor, x = ms.from_scipy(matrix), integers(matrix.shape[1])
    for _ in range(3):
        np.testing.assert_array_equal(tensor.mv(x), matrix @ x)
    np.testing.assert_array_equal(tensor.optimize().mv(x), matrix @ x)
    np.testing.assert_array_equal(tensor.mm(np.c_[x, x]), matrix @ np.c_[x, x])
    assert_same_matrix(tensor @ tensor, matrix @ matrix)
    assert_same_matrix(tensor.T, matrix.T)
    for axis in (0, 1):
        np.testing.assert_array_equal(tensor.sum(axis, keepdims=False), matrix.sum(axis))
    listed = matrix.tocoo()
    order = np.random.default_rng(4).permutation(2 * matrix.nnz) % matrix.nnz
    twice = ms.COOTensor(np.c_[listed.coords][order], listed.data[order], matrix.shape)
    assert_same_matrix(twice.coalesce().to_csr(), 2 * matrix)


def test_every_kernel_on_many_threads():
    check_every_kernel(short_uneven_rows())


def test_every_kernel_with_64_bit_positions(monkeypatch):
    monkeypatch.setattr(arrays, "INT32_MAX", -1)
    assert ms.from_scipy(stencil())._pattern.csr.indptr.dtype == np.int64
    check_every_kernel(stencil())


@pytest.mark.parametrize(
    ("make", "width"),
    [(finite_elements, ()), (wide_stencil, ()), (finite_elements, (100,)), (pruned_layer, (100,))],
)
def test_plans_keep_the_bits_with_64_bit_positions(make, width, monkeypatch):
    monkeypatch.setattr(arrays, "INT32_MAX", -1)
    assert_plans_keep_the_bits(with_rounding(make(), np.float32), *width)


def test_large_conversions_abs_and_casts():
    dense = integers(700, 600)
    tensor = ms.Tensor(dense).to_csr()
    assert_same_matrix(tensor, sp.csr_array(dense))
    np.testing.assert_array_equal(tensor.abs().to_dense(), abs(dense))
    np.testing.assert_array_equal(tensor.astype(ms.float64).to_dense(), dense)
    np.testing.assert_array_equal(tensor.sum(0), dense.sum(0, keepdims=True))


def test_float32_sums_do_not_stall_at_two_to_the_24():
    row = ms.CSRTensor([0, 9], np.arange(9), [2.0**24] + [1.0] * 8, (1, 9))
    assert row.sum(1).item() == row.T.sum(0).item() == row.sum().item() == 2**24 + 8


@pytest.mark.parametrize("make", [short_uneven_rows, stencil, finite_elements])
def test_bits_depend_neither_on_threads_nor_on_plans(make):
    matrix = make()
    matrix.data[:] = np.random.default_rng(5).standard_normal(matrix.nnz)
    dense = np.random.default_rng(6).standard_normal((matrix.shape[1], 16), np.float32)
    tensor, x = ms.from_scipy(matrix), dense[:, 0]
    optimized, y, other = tensor.optimize(), np.resize(x, matrix.shape[0]), tensor.T

    def results():
        found = tensor @ x, y @ tensor, optimized @ x, tensor @ dense, (tensor @ other).values
        return [result.asnumpy().tobytes() for result in (*found, tensor.sum(0), tensor.sum(1))]

    threads = ms.get_num_threads()
    try:
        ms.set_num_threads(1)
        alone = results()
    finally:
        ms.set_num_threads(threads)
    assert all(results() == alone for _ in range(3))


@pytest.mark.parametrize("register_bytes", [16, 64])
def test_other_register_widths(register_bytes, monkeypatch):
    """LLVM splits or joins the vectors, so NEON's and AVX-512's kernels run on any processor."""
    monkeypatch.setattr("msparse.kernels_cpu.compiler.simd.register_bytes", lambda: register_bytes)
    matrix = with_row_lengths([3, 0, 9], 20)
    dense, seed = integers(20, 141), integers(3, 141)
    tensor = ms.from_scipy(matrix).requires_grad_()
    product = tensor.mm(dense)
    product.backward(seed)
    np.testing.assert_array_equal(product, matrix @ dense)
    np.testing.assert_array_equal(tensor.grad.values, (seed @ dense.T)[matrix.nonzero()])
    maxima = [(row.data[:, None] * dense[row.indices]).max(0) for row in (matrix[[0]], matrix[[2]])]
    np.testing.assert_array_equal(tensor.detach().mm(dense, reduce="max")[::2], maxima)
    rights = [integers(7, columns) for columns in range(1, 100)]
    for found, right in zip(ms.grouped_mm([dense[:5, :7]] * 99, rights), rights, strict=True):
        np.testing.assert_array_equal(found, dense[:5, :7] @ right)


@pytest.mark.parametrize("shape", [(32, 32), (47, 33), (64, 500), (1000, 301)])
@pytest.mark.parametrize("special", [1, np.inf, np.nan])
def test_pruned_layers_after_optimize(shape, special):
    random = np.random.default_rng(0)
    density = random.uniform(0.5, 1, (shape[0], 1)) * min(1.5, 100 / shape[1])
    weights = random.integers(1, 9, shape) * (random.random(shape) < density)
    weights[3] = 0
    matrix, x = sp.csr_array(weights, dtype=np.float32), random.integers(9, size=shape[1]) * 1.0
    x[-1], y = special, np.arange(shape[0], dtype=np.float32)
    fast, x = ms.from_scipy(matrix).optimize(), x.astype(np.float32)
    np.testing.assert_array_equal(fast @ x, matrix @ x)
    scaled = fast.mv(x, out=y.copy(), alpha=2, beta=-3)
    np.testing.assert_array_equal(scaled, 2 * (matrix @ x) - 3 * y)
