"""Elementwise arithmetic on sparse tensors, against dense NumPy."""

import operator

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CLASSES,
    DTYPES,
    SAMPLE,
    any_entries,
    arrays,
    assert_dense,
    assert_sparse,
    dense,
    entries,
    formats,
    one_cell,
    sparse,
)

import msparse as ms
from msparse import ops

OTHER = np.array([[-1.0, 2, 0, 0], [0, 0, 0, 0], [0, 0, 4, 0]])
each_format = pytest.mark.parametrize("format", CLASSES)
tensors = formats.flatmap(any_entries)


@st.composite
def pairs(draw):
    """Two tensors of one shape, in any formats and with any dense axes."""
    left = draw(tensors)
    ndim = len(left.shape)
    format = draw(st.sampled_from([left.format, "coo", "row", *["csr"] * (ndim > 1)]))
    dense_axes = draw(st.integers(0, ndim - (2 if format == "csr" else 1)))
    if format == "csr" and dense_axes:
        dense_axes = ndim - 2
    return left, draw(entries(format, left.shape, dense_axes=dense_axes))


@given(pairs())
def test_two_sparse_operands_give_the_union_in_the_left_format(device, pair):
    left, right = pair
    sparse_axes = max(left.positions.shape[1], right.positions.shape[1])
    format = "coo" if left.format == "row" and sparse_axes > 1 else left.format
    for function in (operator.add, operator.sub, operator.mul):
        result = function(left.on(device), right.on(device))
        expected = function(left.dense, right.dense)
        assert_sparse(result, format, expected, left.stored | right.stored)
        assert result.values.shape[1:] == left.shape[sparse_axes:]


@given(pairs())
def test_dividing_two_sparse_operands_stores_every_cell(device, pair):
    left, right = pair
    with np.errstate(all="ignore"):
        expected = left.dense / right.dense
    result = ms.sparse.divide(left.on(device), right.on(device))
    assert_sparse(result, left.format, expected, np.ones(left.shape, bool))


@given(tensors, st.data())
def test_a_dense_factor_broadcasts_onto_the_stored_values(device, drawn, data):
    kept = drawn.shape[data.draw(st.integers(0, len(drawn.shape))) :]
    x = data.draw(arrays(tuple(data.draw(st.sampled_from([extent, 1])) for extent in kept)))
    A, X = drawn.on(device), dense(x, device)
    with np.errstate(all="ignore"):
        quotient = np.where(drawn.stored, drawn.dense / x, 0)
    assert_sparse(A * X, drawn.format, drawn.dense * x, drawn.stored)
    assert_sparse(X * A, drawn.format, drawn.dense * x, drawn.stored)
    assert_sparse(A / X, drawn.format, quotient, drawn.stored)


@given(tensors, st.data())
def test_a_dense_operand_of_the_same_shape(device, drawn, data):
    x = data.draw(arrays(drawn.shape))
    A, X = drawn.on(device), dense(x, device)
    for function in (operator.add, operator.sub):
        assert_dense(function(A, X), function(drawn.dense, x))
        assert_dense(function(X, A), function(x, drawn.dense))
    with np.errstate(all="ignore"):
        assert_dense(X / A, x / drawn.dense)
    assert_sparse(ms.sparse.mask_as(X, A), drawn.format, x * drawn.stored, drawn.stored)


@given(tensors)
def test_scalars_and_a_shared_pattern(device, drawn):
    A, a = drawn.on(device), drawn.dense
    for result, expected in [
        (-A, -a),
        (np.float32(3) * A, 3 * a),
        (A / 4, a / 4),
        (A + 0, a),
        (0 - A, -a),
        (sum([A, A]), 2 * a),
        (A - A, 0 * a),
        (A * A, a * a),
    ]:
        assert_sparse(result, drawn.format, expected, drawn.stored)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_kept(device, dtype):
    a, b = abs(SAMPLE).astype(dtype), abs(OTHER).astype(dtype)
    A, B = sparse(a, "row", device), sparse(b[::-1] * (a[:, :1] != 0), "row", device)
    b = B.to_dense().asnumpy()
    assert_sparse(A + B, "row", a + b)
    assert_sparse(A * B, "row", a * b)


def test_promotion_comes_before_wrapping(device):
    small, large = one_cell([100], "csr", device, "uint8"), one_cell([200], "csr", device, "uint8")
    half = one_cell([0.5], "csr", device, "float16")
    assert_sparse(small - large, "csr", np.array([[156]], "uint8"))
    assert_sparse(half - large, "csr", np.array([[-199.5]], "float16"))
    assert_sparse(large.add(half, 2, 2), "csr", np.array([[401]], "float16"))
    assert_sparse(large / 16, "csr", np.array([[12.5]], "float32"))
    assert_sparse(half * dense(3.0, device), "csr", np.array([[1.5]], "float16"))
    assert_sparse(half * dense([3.0], device), "csr", np.array([[1.5]], "float64"))


@each_format
def test_duplicates_add_up_before_a_product(device, format):
    A = one_cell([2.0, -5.0], format, device)
    assert_sparse(A * A, format, np.array([[9.0]]))
    assert_sparse(A * np.inf, format, np.array([[-np.inf]]))


@each_format
def test_absent_times_nan_is_zero(device, format):
    gappy, nans = sparse([[2.0, 0]], "coo", device), [[3.0, np.nan]]
    expected = np.array([[6.0, 0]])
    assert_sparse(gappy * nans, "coo", expected)
    assert_sparse(gappy * sparse(nans, format, device), "coo", expected)
    assert_sparse(
        sparse(nans, format, device) * gappy, "csr" if format == "csr" else "coo", expected
    )


@each_format
def test_results_have_values_of_their_own(device, format):
    A, X = sparse([[2.0]], format, device), dense([[3.0]], device)
    for result in (A + 0, A * 1, A / 1, A + A, ms.sparse.mask_as(X, A)):
        result.values.zero_()
    assert (A.values.item(), X.item()) == (2, 3)


def test_huge_shapes_cost_only_their_entries(device):
    far, shape = 2**62, (2**62 + 1,) * 2
    A = ms.COOTensor([[far, 1], [0, far]], [1.0, 2.0], shape).to(device)
    B = ms.COOTensor([[far, 1], [far, 0]], [4.0, 8.0], shape).to(device)
    assert (A + B).indices.tolist() == [[0, far], [far, 0], [far, 1]]
    assert (A - B).values.tolist() == [2, -8, -3]
    assert (A * B * [2]).values.tolist() == [0, 0, 8]
    with pytest.raises(MemoryError):
        A / B


@pytest.mark.parametrize(
    ("shape", "empty_rows"), [((300, 400), 0), ((300, 400), 150), ((1, 30_000), 0)]
)
def test_a_sum_that_threads_share_widens_its_indices(shape, empty_rows):
    random = np.random.default_rng(0)
    terms = random.uniform(1, 2, (2, *shape)) * (random.random((2, *shape)) < 0.25)
    terms[:, :empty_rows] = 0
    A, B = (
        ms.CSRTensor(
            matrix.indptr.astype("int16"), matrix.indices.astype("int16"), matrix.data, shape
        )
        for matrix in map(scipy.sparse.csr_array, terms)
    )
    assert_sparse(A + B, "csr", terms.sum(0), terms.any(0))


def test_a_sum_of_bands(device):
    a, b = (sum(k * np.eye(9, k=k) for k in offsets) for offsets in ([-2, 1, 2], [-1, 1, 4]))
    assert_sparse(sparse(a, "csr", device) + sparse(b, "csr", device), "csr", a + b)


def test_scaled_sums(device):
    A, B = sparse(SAMPLE, "csr", device), sparse(OTHER, "csr", device)
    result = ops.csr_add(A, B, dense([2.0], device), dense(-0.5, device))
    assert_sparse(result, "csr", 2 * SAMPLE - 0.5 * OTHER, (SAMPLE != 0) | (OTHER != 0))


def test_the_threshold_drops_only_shared_entries(device):
    A = sparse([[1.0, 1, 1, 0, 4]], "coo", device)
    B = sparse([[0.0, -1, 2, 1, -9]], "coo", device)
    assert ops.coo_add(A, B, 0).values.tolist() == [1, 0, 3, 1, -5]
    assert ops.coo_add(A, B, dense(3.0, device)).values.tolist() == [1, 3, 1, -5]
    assert A.add(B, 3.5).indices.tolist() == [[0, 0], [0, 3], [0, 4]]
    lowest = one_cell([-64], "coo", device, "int8")
    assert lowest.add(lowest, 1).values.tolist() == [-128]


def test_named_functions(device):
    A, B = sparse(SAMPLE, "csr", device), sparse(OTHER, "coo", device)
    rows = sparse(SAMPLE, "row", device)
    assert_sparse(ms.sparse.add(A, B), "csr", SAMPLE + OTHER)
    assert_sparse(ms.sparse.subtract(B, A), "coo", OTHER - SAMPLE)
    assert_sparse(ms.sparse.multiply(A, B), "csr", SAMPLE * OTHER)
    assert_sparse(ops.csr_mul(A, [[1], [2], [3]]), "csr", SAMPLE * [[1], [2], [3]])
    assert_sparse(ops.csr_div(A, [1, 2, 4, 8]), "csr", SAMPLE / [1, 2, 4, 8])
    assert_sparse(ops.row_tensor_add(rows, rows), "row", 2 * SAMPLE)
    gathered = ops.csr_gather([0, 3, 3, 4], [2, 0, 2, 1], dense(SAMPLE, device), (3, 4))
    assert_dense(gathered, [-2.0, 1, -2, 3])
    assert ms.sparse.is_same_shape(A, B)
    assert ms.sparse.is_same_shape(SAMPLE, A)
    assert not ms.sparse.is_same_shape(A, B.T)


def test_an_array_on_the_left_leaves_the_work_to_the_sparse_tensor():
    A = sparse(SAMPLE, "csr", "cpu")
    assert_sparse(OTHER * A, "csr", OTHER * SAMPLE)
    assert_dense(OTHER - A, OTHER - SAMPLE)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: A + A.T, ValueError, r"different shapes, \(3, 4\) and \(4, 3\)"),
        (lambda A: A / A.T, ValueError, "different shapes"),
        (lambda A: A + 1, ValueError, "would make a sparse tensor dense"),
        (lambda A: A.sum() - A, ValueError, "would make a sparse tensor dense"),
        (lambda A: 1 / A, TypeError, "to_dense"),
        (lambda A: A + [1, 2, 3, 4], ValueError, r"must have the shape \(3, 4\)"),  # noqa: RUF005
        (lambda A: A * [1, 2, 3], ValueError, "does not broadcast"),
        (lambda A: A * [[[1]]], ValueError, "does not broadcast"),
        (lambda A: operator.imul(A.to_dense(), A), TypeError, "in place needs a dense operand"),
        (lambda A: A * "2", TypeError, None),
        (lambda A: A.astype("bool") - A.T.T.astype("bool"), TypeError, "not defined for bool"),
        (lambda A: A.add(A.to_coo(), 1, 1), TypeError, "b must be a CSRTensor"),
        (lambda A: A.add(A, A.values, 1), ValueError, "alpha must hold one number"),
        (lambda A: A.add(A, 1, None), TypeError, "beta must be a number"),
        (lambda A: A.to_coo().add(A.to_coo(), 1j), TypeError, "thresh must be real"),
        (lambda A: ops.coo_add(A, A, 0), TypeError, "x1 must be a COOTensor"),
        (lambda A: ops.csr_gather([0, 1], [1], [[1]], (1, 1)), ValueError, "outside an axis"),
        (lambda A: ops.csr_gather([0, 1], [0], [[1]], (1, 2)), ValueError, "sparse_shape"),
        (lambda A: ms.sparse.add(A.to_dense(), A), TypeError, "x must be a sparse tensor"),
        (lambda A: ms.sparse.mask_as(A, A), TypeError, "x must be dense"),
        (lambda A: ms.sparse.mask_as([1, 2, 3, 4], A), ValueError, "must have the shape"),
    ],
)
def test_errors_name_their_cause(device, call, error, message):
    with pytest.raises(error, match=message):
        call(sparse(SAMPLE, "csr", device))
