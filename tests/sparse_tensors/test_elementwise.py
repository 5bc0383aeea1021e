"""Comparisons, bounds, powers, intersections, copies and complex parts, against NumPy."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SAMPLE,
    any_entries,
    assert_dense,
    assert_entries,
    assert_sparse,
    dense,
    entries,
    extents,
    formats,
    read,
    sparse,
)

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@given(data=st.data(), compare=st.sampled_from(COMPARISONS), bound=st.sampled_from([-1, 0, 0.5, 2]))
def test_comparing_with_a_scalar(device, format, data, compare, bound):
    stored = data.draw(any_entries(format))
    if compare(0, bound):
        with pytest.raises(ValueError, match="True for an absent entry"):
            compare(stored.on(device), bound)
        return
    expected, result = compare(stored.dense, bound), compare(stored.on(device), bound)
    assert_sparse(result, format, expected)
    assert result.dense_dim() or result.nnz() == expected.sum()


@given(data=st.data(), other_format=formats, shape=st.tuples(extents, extents))
def test_two_sparse_operands(device, format, data, other_format, shape):
    left, right = data.draw(entries(format, shape)), data.draw(entries(other_format, shape))
    first, second = left.on(device), right.on(device)
    kind = read(first + second).format
    for compare in operator.ne, operator.lt, operator.gt:
        assert_sparse(compare(first, second), kind, compare(left.dense, right.dense))
    assert_sparse(first.maximum(second), kind, np.maximum(left.dense, right.dense))
    assert_sparse(first.minimum(second), kind, np.minimum(left.dense, right.dense))
    assert_sparse(
        first.multiply(second), kind, left.dense * right.dense, left.stored & right.stored
    )


@pytest.mark.parametrize("dtype", ["float16", "complex64", "uint64", "int8"])
def test_comparisons_and_intersections_of_many_entries(device, dtype):
    random = np.random.default_rng(0)
    size = 300 if device == "cpu" else 20
    band = np.tri(size, k=2) - np.tri(size, k=-3)
    numbers = random.integers(-2, 3, (2, size, size)) * np.where(
        np.arange(size)[:, None] > 9, 1, band
    )
    left, right = numbers.astype(int).astype(dtype)
    first, second = sparse(left, "csr", device), sparse(right, "csr", device)
    for compare in [operator.ne] if dtype == "complex64" else [operator.ne, operator.lt]:
        assert_sparse(compare(first, second), "csr", compare(left, right), compare(left, right))
    assert_sparse(first.multiply(second), "csr", left * right, (left != 0) & (right != 0))


@given(data=st.data(), other_format=formats, rows=extents, columns=extents)
def test_multiply_broadcasts(device, format, data, other_format, rows, columns):
    full, row, column = (rows, columns), (1, columns), (rows, 1)
    shapes = data.draw(st.sampled_from([(full, row), (full, column), (row, full), (column, row)]))
    left, right = (
        data.draw(entries(*each)) for each in zip((format, other_format), shapes, strict=True)
    )
    found = read(left.on(device).multiply(right.on(device)))
    assert (found.format == "csr") == (format == "csr")
    np.testing.assert_array_equal(found.dense, left.dense * right.dense, strict=True)
    np.testing.assert_array_equal(found.stored, left.stored & right.stored)


def test_nan_meets_only_what_is_stored(device):
    matrix, other = (
        sparse([[np.nan, 1, 0]], "csr", device),
        sparse([[0, 2.0, np.inf]], "csr", device),
    )
    assert matrix.multiply(other).values.tolist() == [2]
    assert (matrix > 0).indices.tolist() == [1]
    assert (matrix != 0).indices.tolist() == [0, 1]


def test_dense_and_reflected_operands(device):
    matrix, ones = sparse(SAMPLE, "csr", device), dense(np.ones((3, 4)), device)
    assert_dense(matrix >= ones, SAMPLE >= 1)
    assert_dense(ones < matrix, SAMPLE > 1)
    assert_dense(matrix.maximum(ones), np.maximum(SAMPLE, 1))
    assert_sparse(np.float64(1) < matrix, "csr", SAMPLE > 1)
    assert_sparse(matrix.multiply(ones[0]), "csr", SAMPLE)


@given(data=st.data())
def test_powers_and_bounds_act_on_sums_of_duplicates(device, format, data):
    stored = data.draw(any_entries(format))
    tensor, array = stored.on(device), stored.dense
    assert_sparse(tensor**2, format, array**2)
    assert_sparse(tensor.clamp(-1, 2), format, array.clip(-1, 2))
    assert_sparse(tensor.clamp(min=0), format, array.clip(0))
    assert_sparse(tensor.minimum(1), format, np.minimum(array, 1))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda A: A**0, ValueError, "pow gives 1.0 for an absent"),
        (lambda A: A**-1, ValueError, "pow gives inf for an absent"),
        (lambda A: A.clamp(1, 2), ValueError, "clamp gives 1.0"),
        (lambda A: A.maximum(float("nan")), ValueError, "maximum gives nan"),
        (lambda A: A.clone() == A, ValueError, "eq gives True"),
        (lambda A: A**A, TypeError, "exponent must be a scalar"),
        (lambda A: A > A.T, ValueError, "different shapes"),
        (lambda A: A.multiply(A.T), ValueError, r"shapes \(3, 4\) and \(4, 3\)"),
    ],
)
def test_refusals(device, call, error, cause):
    with pytest.raises(error, match=cause):
        call(sparse(SAMPLE, "csr", device))


@given(data=st.data(), dtype=st.sampled_from(["complex64", "float32", "int8"]))
def test_complex_parts(device, format, data, dtype):
    stored = data.draw(entries(format, (3, 4), dtype))
    tensor, array = stored.on(device), stored.dense
    for find in np.conj, np.real, np.imag:
        name = find.__name__.replace("conjugate", "conj")
        for operand, check in (
            (tensor, lambda a, b: assert_sparse(a, format, b)),
            (dense(array, device), assert_dense),
        ):
            member = getattr(operand, name)
            check(member() if name == "conj" else member, find(array))
    assert_dense(tensor.H.to_dense(), array.conj().T)
    assert_dense(dense(array, device).H, array.conj().T)


def test_a_write_to_a_part_of_a_dense_tensor_is_refused(device):
    with pytest.raises(ValueError, match="read-only"):
        dense([1j], device).imag[0] = 2


@pytest.mark.parametrize("name", ["clone", "copy"])
@given(data=st.data())
def test_a_copy_has_its_own_values(device, format, name, data):
    stored = data.draw(any_entries(format))
    tensor = stored.on(device)
    copy = getattr(tensor, name)()
    getattr(tensor.values, name)().fill_(7)
    assert_entries(tensor, stored)
    tensor.values.fill_(9)
    assert_entries(copy, stored)
