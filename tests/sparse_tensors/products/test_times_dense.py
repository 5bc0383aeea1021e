"""Products of a sparse and a dense tensor."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DTYPES,
    SAMPLE,
    Entries,
    arrays,
    assert_dense,
    dense,
    entries,
    extents,
    one_cell,
    product_shapes,
    sparse,
    whole_numbers,
)

import msparse as ms

ELEMENT_FORMATS = ["csr", "coo"]


@given(st.data(), extents, extents, extents)
def test_mv_and_mm_match_numpy(format, device, data, rows, inner, columns):
    a = data.draw(entries(format, (rows, inner)))
    x, matrix = data.draw(arrays((inner,))), data.draw(arrays((inner, columns)))
    for tensor in (a.on(device), a.on(device).optimize()):
        assert_dense(tensor.mv(dense(x, device)), a.dense @ x)
        assert_dense(tensor.mv(dense(x[:, None], device)), a.dense @ x[:, None])
        assert_dense(tensor.mm(dense(matrix, device)), a.dense @ matrix)


@given(st.data(), product_shapes())
def test_sparse_at_dense_broadcasts(format, device, data, shapes):
    a, b = data.draw(entries(format, shapes[0])), data.draw(arrays(shapes[1]))
    x = data.draw(arrays(shapes[0][-1:]))
    assert_dense(a.on(device) @ dense(b, device), a.dense @ b)
    assert_dense(a.on(device) @ dense(x, device), a.dense @ x)


@given(st.data(), product_shapes())
def test_dense_at_sparse_broadcasts(format, device, data, shapes):
    a, b = data.draw(arrays(shapes[0])), data.draw(entries(format, shapes[1]))
    x = data.draw(arrays(shapes[0][-1:]))
    assert_dense(dense(a, device) @ b.on(device), a @ b.dense)
    assert_dense(dense(x, device) @ b.on(device), x @ b.dense)


@pytest.mark.parametrize("format", ELEMENT_FORMATS)
@given(st.data(), product_shapes(broadcast=False))
def test_matmul_takes_equal_batches(format, device, data, shapes):
    a, b = data.draw(entries(format, shapes[0])), data.draw(arrays(shapes[1]))
    assert_dense(ms.sparse.matmul(a.on(device), dense(b, device), name="unused"), a.dense @ b)


@given(st.data(), product_shapes(), st.sampled_from([1, 0, -2, 0.5]), st.sampled_from([0, 1, 0.5]))
def test_out_alpha_and_beta_follow_blas(format, device, data, shapes, alpha, beta):
    a = data.draw(entries(format, shapes[0]))
    for method, shape in (("mm", shapes[1]), ("mv", shapes[0][-1:])):
        b = data.draw(arrays(shape))
        before = data.draw(arrays((a.dense @ b).shape))
        for tensor in (a.on(device), a.on(device).optimize()):
            out, product = dense(before, device), getattr(tensor, method)
            assert product(dense(b, device), out=out, alpha=alpha, beta=beta) is out
            assert_dense(out, alpha * (a.dense @ b) + beta * before)
            assert_dense(product(dense(b, device), alpha=alpha), alpha * (a.dense @ b))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_multiplies(device, dtype):
    random = np.random.default_rng(0)
    a, b = whole_numbers(random, (4, 6), dtype), whole_numbers(random, (6, 3), dtype)
    tensor = sparse(a, "csr", device)
    assert_dense(tensor.mv(dense(b[:, 0], device)), a @ b[:, 0])
    assert_dense(tensor.optimize().mv(dense(b[:, 0], device)), a @ b[:, 0])
    assert_dense(dense(a[:, 0], device) @ tensor, a[:, 0] @ a)
    assert_dense(tensor.mm(dense(b, device)), a @ b)
    out = dense(a @ b, device)
    assert_dense(tensor.mm(dense(b, device), out=out, beta=1), a @ b + a @ b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_of_any_length(format, device, dtype):
    random = np.random.default_rng(0)
    a = np.tril(random.integers(1, 4, (18, 18))).astype(dtype)
    x, tensor = whole_numbers(random, 18, dtype), sparse(a, format, device)
    assert_dense(tensor @ dense(x, device), a @ x)
    assert_dense(dense(x, device) @ tensor, x @ a)


@pytest.mark.parametrize("columns", [2, 7, 8, 9, 16, 31, 33, 64, 65, 130])
def test_any_number_of_columns(device, columns):
    b = whole_numbers(np.random.default_rng(columns), (4, columns), "float32")
    assert_dense(sparse(SAMPLE, "csr", device, "float32") @ dense(b, device), SAMPLE @ b, "float32")


@pytest.mark.parametrize(
    ("first", "second", "promoted"),
    [
        ("float32", "int64", "float32"),
        ("float16", "int64", "float16"),
        ("float16", "uint64", "float16"),
        ("float16", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("bool", "uint8", "uint8"),
        ("bool", "float16", "float16"),
        ("int8", "uint8", "int16"),
        ("int32", "int64", "int64"),
        ("int64", "complex64", "complex64"),
        ("float16", "complex64", "complex64"),
        ("float64", "complex64", "complex128"),
        ("uint16", "int16", "int32"),
        ("uint32", "int8", "int64"),
        ("uint64", "int64", "float64"),
        ("uint8", "uint32", "uint32"),
    ],
)
def test_operands_promote(device, first, second, promoted):
    for left, right in ((first, second), (second, first)):
        a = sparse([[1, 1]], "csr", device, left)
        assert_dense(a @ dense([1, 1], device, right), [2], promoted)
        assert_dense(dense([1], device, right) @ a, [1, 1], promoted)


def test_scalars_promote_only_across_categories(device):
    single, whole = (sparse([[2]], "csr", device, dtype) for dtype in ("float32", "int32"))
    assert_dense(single.mv([3], alpha=0.5), [3], "float32")
    assert_dense(single.mv([3], alpha=1j), [6j], "complex64")
    assert_dense(whole.mv(dense([3], device, "int32"), alpha=-2), [-12], "int32")
    assert_dense(whole.mv(dense([3], device, "int32"), alpha=0.25), [1.5], "float32")


def test_a_list_never_passes_through_float32(format, device):
    a = sparse([[1.0]], format, device)
    assert_dense(a.mv([0.1]), [0.1])
    assert_dense(a.mm([[0.1, 2**24 + 1]]), [[0.1, 2**24 + 1]])
    assert_dense([0.1] @ a, [0.1])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_list_goes_straight_to_the_dtype_of_out(device, dtype):
    a = sparse([[1]], "csr", device, dtype)
    assert_dense(a.mv([0.1], out=dense([0.0], device)), [0.1])
    assert_dense(a.mm([[0.1, 0.2]], out=dense([[0.0, 0.0]], device)), [[0.1, 0.2]])


def test_numpy_operands_give_tensors(format):
    a = sparse(SAMPLE, format, "cpu")
    assert_dense(a @ np.ones(4), SAMPLE.sum(1))
    assert_dense(np.ones((2, 3)) @ a, np.ones((2, 3)) @ SAMPLE)


def test_float16_accumulates_in_float32(format, device):
    a = sparse([[2048, 1, 1, 1, 1]], format, device, "float16")
    assert_dense(a @ dense(np.ones(5), device, "float16"), [2052], "float16")
    assert_dense(a @ dense(np.ones((5, 2)), device, "float16"), [[2052, 2052]], "float16")


def test_integers_wrap_and_bools_use_or(format, device):
    a = sparse([[200, 100]], format, device, "uint8")
    assert_dense(a @ dense([2, 1], device, "uint8"), [244], "uint8")
    assert_dense(one_cell([True] * 256, format, device) @ dense([True], device), [True])


def test_duplicates_add_up_before_they_are_promoted(format, device):
    x = dense([1.0], device)
    assert_dense(one_cell([True, True], format, device) @ x, [1.0])
    assert_dense(one_cell([200, 100], format, device, "uint8") @ x, [44.0])
    assert_dense(one_cell([2.0, -1.0], format, device) @ dense([np.inf], device), [np.inf])


@pytest.mark.parametrize("columns", [3, 0])
def test_an_empty_matrix_still_scales_out(format, device, columns):
    a, out = sparse(np.zeros((2, columns)), format, device), dense([4.0, 6.0], device)
    assert_dense(a.mv(dense(np.ones(columns), device), out=out, beta=0.5), [2.0, 3.0])


def test_a_batch_with_differing_nnz(format, device):
    batch = np.array([[[0.0, 0], [0, 0]], [[0, 0], [5, 0]], [[1, 1], [1, 1]]])
    assert_dense(sparse(batch, format, device) @ [1, 2], [[0.0, 0], [0, 5], [3, 3]])
    assert_dense(sparse(batch[:0], format, device) @ [1, 2], np.zeros((0, 2)))


def test_beta_zero_never_reads_out(format, device):
    a = sparse(np.diag([2.0, 3.0]), format, device)
    for tensor in (a, a.optimize()):
        assert_dense(tensor.mv([1, 1], out=dense([np.nan, np.inf], device), beta=0), [2.0, 3.0])
        out = dense(np.full((2, 2), np.nan), device)
        assert_dense(tensor.mm(np.ones((2, 2)).tolist(), out=out, alpha=2), [[4.0, 4], [6, 6]])


def test_alpha_zero_never_reads_the_operands(format, device):
    a, x = sparse([[np.nan, np.inf]], format, device), dense([np.nan, 1], device)
    assert_dense(a.mv(x, out=dense([4.0], device), alpha=0, beta=0.5), [2.0])
    assert_dense(a.mv(x, out=dense([np.nan], device), alpha=0, beta=0), [0.0])


@pytest.mark.parametrize("format", ELEMENT_FORMATS)
def test_absent_times_nan_is_zero_but_a_stored_zero_is_not(format, device):
    gap = sparse([[2.0, 0]], format, device)
    zero = Entries(format, np.array([[0, 0], [0, 1]]), np.array([2.0, 0]), (1, 2)).on(device)
    for a, expected in ((gap, 6.0), (zero, np.nan)):
        for tensor in (a, a.optimize()):
            assert_dense(tensor @ [3, np.nan], [expected])
            assert_dense(tensor @ [[3, 3], [np.nan, np.inf]], [[expected, expected]])
            assert_dense([3, np.nan] @ tensor.T, [expected])


def test_an_absent_row_times_nan_is_zero(device):
    a = sparse([[0, 0], [2.0, 0]], "row", device)
    assert_dense(a @ [3, np.nan], [0, np.nan])
    assert_dense([np.nan, 3] @ a, [6.0, 0])


def test_out_may_be_the_dense_operand(format, device):
    square = np.array([[0.0, 1, 2], [3, 0, 0], [4, 5, 6]])
    a = sparse(square, format, device)
    for tensor in (a, a.optimize()):
        x, matrix = dense(square[2], device), dense(square, device)
        assert_dense(tensor.mv(x, out=x, beta=1), square @ square[2] + square[2])
        assert_dense(tensor.mm(matrix, out=matrix), square @ square)
        both = dense([1.0, 2, 3, 4], device)
        assert_dense(tensor.mv(both[:3], out=both[1:]), square @ [1, 2, 3])


@pytest.mark.parametrize("format", ELEMENT_FORMATS)
def test_out_may_be_the_values(format, device):
    a = sparse([[0, 0], [2.0, 3]], format, device)
    assert_dense(a.mv([1, 10], out=a.values), [0.0, 32])


def test_out_may_be_wider_than_the_product(device):
    a, x = sparse([[200, 100]], "csr", device, "uint8"), dense([2, 1], device, "uint8")
    assert_dense(a.mv(x, out=dense([0.5], device), beta=1), [500.5])


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"out": np.zeros(4)}, ValueError, r"\(4,\).*\(3,\)"),
        ({"out": np.zeros(3, "int64")}, TypeError, "int64"),
        ({"out": np.zeros(3, "float32")}, TypeError, "float32"),
        ({"out": np.zeros(3), "alpha": 1j}, TypeError, "complex"),
        ({"out": np.broadcast_to(0.0, 3)}, ValueError, "read-only"),
        ({"out": np.ndarray(3, float, np.zeros(1), strides=[0])}, ValueError, "broadcast"),
        ({"out": np.zeros(3, ">f8")}, ValueError, "byte order"),
        ({"out": [0.0, 0.0, 0.0]}, TypeError, "out"),
        ({"beta": 1}, ValueError, "out"),
        ({"alpha": "2"}, TypeError, "alpha"),
        ({"out": np.zeros(3), "beta": None}, TypeError, "beta"),
        ({"out": np.zeros(3), "alpha": 10**400}, ValueError, "alpha|fit"),
    ],
)
def test_a_bad_update_is_refused_and_writes_nothing(keywords, error, message):
    with pytest.raises(error, match=message):
        sparse(SAMPLE, "csr", "cpu").mv(np.ones(4), **keywords)
    assert not np.any(keywords.get("out", 0))


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        ("mv", (3,)),
        ("mv", (5, 1)),
        ("mv", (4, 2)),
        ("mv", ()),
        ("mm", (4,)),
        ("mm", (3, 2)),
        ("__matmul__", (5,)),
        ("__matmul__", ()),
        ("__rmatmul__", (4,)),
        ("__rmatmul__", (2, 4)),
        ("__rmatmul__", ()),
    ],
)
def test_a_wrong_shape_is_refused(format, device, method, shape):
    with pytest.raises(ValueError, match=r"shape|axis"):
        getattr(sparse(SAMPLE, format, device), method)(dense(np.ones(shape), device))


@pytest.mark.parametrize("operand", ["abcd", None, {1: 2}, [["a"]] * 4, np.array([None] * 4)])
def test_an_operand_that_is_not_numbers_is_refused(device, operand):
    with pytest.raises(TypeError, match="numbers"):
        sparse(SAMPLE, "csr", device) @ operand


def test_batches_that_do_not_broadcast_are_refused(format, device):
    with pytest.raises(ValueError, match="batch"):
        sparse(np.ones((2, 1, 1)), format, device) @ dense(np.ones((3, 1, 1)), device)


@pytest.mark.parametrize("format", ELEMENT_FORMATS)
@pytest.mark.parametrize("shape", [(4, 2), (1, 4, 2), (4,)])
def test_matmul_does_not_broadcast(format, device, shape):
    with pytest.raises(ValueError, match="batch"):
        ms.sparse.matmul(sparse([SAMPLE, SAMPLE], format, device), dense(np.ones(shape), device))


@pytest.mark.parametrize("format", ELEMENT_FORMATS)
def test_a_matrix_of_arrays_cannot_be_multiplied(format, device):
    a = Entries(format, np.array([[0, 0]]), np.ones((1, 2)), (2, 2, 2)).on(device)
    with pytest.raises(ValueError, match="dense axes"):
        a @ [1, 1]


def test_coo_with_one_sparse_axis_is_a_matrix_of_rows(device):
    a = ms.COOTensor([[2], [0]], SAMPLE[[2, 0]], SAMPLE.shape).to(device)
    assert_dense(a @ [1, 2, 3, 4], SAMPLE @ [1, 2, 3, 4])
    assert_dense([1, 2, 3] @ a, [1, 2, 3] @ SAMPLE)


@pytest.mark.large
def test_the_thread_count_does_not_change_a_bit(device):
    random = np.random.default_rng(0)
    size, count = 3000, 200_000
    positions = (size * random.random((count, 2)) ** 3).astype(np.int64)
    parts = Entries("coo", positions, random.normal(size=count), (size, size))
    x = dense(random.normal(size=(size, 9)), device)

    def results():
        a = parts.on(device).to_csr()
        products = [a @ x, a @ x[:, 0], x[:, 0] @ a, a.optimize() @ x[:, 0], (a @ a).values]
        return [result.asnumpy().tobytes() for result in (*products, a.sum(0), a.sum(1), a.sum())]

    threads, threaded = ms.get_num_threads(), results()
    ms.set_num_threads(1)
    try:
        assert results() == threaded
    finally:
        ms.set_num_threads(threads)


@pytest.mark.parametrize("format", ELEMENT_FORMATS)
def test_unsorted_entries_whose_transpose_needs_no_reordering(format, device):
    a = Entries(format, np.array([[0, 0], [1, 1], [1, 0]]), np.array([1.0, 2, 3]), (2, 3))
    assert_dense([1, 10] @ a.on(device), [31.0, 20, 0])


def test_lists_and_neutral_scales_keep_an_integer_dtype(format, device):
    wide = sparse([[2**53 + 1]], format, device, "uint64")
    assert_dense(wide.mv([1]), [2**53 + 1], "uint64")
    out = dense([7], device, "int32")
    sparse([[3]], format, device, "int32").mv([2], out=out, alpha=1.0, beta=0.0)
    assert_dense(out, [6], "int32")


@pytest.mark.parametrize("shape", [(9,), (9, 1), (9, 5)])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_a_real_matrix_scales_the_two_parts_of_a_complex_operand_separately(shape, dtype, device):
    random = np.random.default_rng(0)
    matrix = random.integers(-2, 3, (7, 9)).astype(dtype)
    parts = random.normal(size=(2, *shape)).astype(np.float32)
    A = ms.tensor(matrix).to(device).to_csr()
    z = ms.tensor(parts[0] + 1j * parts[1]).to(device).requires_grad_()
    for product in A @ z, A.optimize() @ z:
        assert np.allclose(product.tolist(), matrix @ np.array(z.tolist()), atol=1e-5)
    product.real.sum().backward()
    assert np.allclose(z.grad.tolist(), matrix.T @ np.ones(product.shape))
    infinite = ms.tensor([complex(np.inf, 1)]).to(device)
    assert (ms.tensor([[2.0]]).to(device).to_csr() @ infinite).tolist() == [complex(np.inf, 2)]
