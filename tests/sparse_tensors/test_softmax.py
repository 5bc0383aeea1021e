"""Softmax over stored entries, and the row maxima under it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import any_entries, dense, one_cell, read, sparse

import msparse as ms
from msparse._core.backends import working_on
from msparse.sparse.nn.functional import softmax


def masked_softmax(entries, axis):
    powers = np.exp(entries.dense) * entries.stored
    sums = powers.sum(axis, keepdims=True)
    return powers / np.where(sums == 0, 1, sums)


@given(data=st.data())
def test_any_axis_matches_numpy(data, format, device):
    entries = data.draw(any_entries(format))
    axis = data.draw(st.integers(0, len(entries.shape) - 1))
    found = read(softmax(entries.on(device), axis))
    assert found.format == format
    assert_allclose(found.dense, masked_softmax(entries, axis))
    assert_array_equal(found.stored, entries.stored)


@given(data=st.data())
def test_default_axis_runs_along_rows(data, format, device):
    entries = data.draw(any_entries(format))
    sparse_axes = entries.positions.shape[1]
    expected = masked_softmax(entries, sparse_axes - 1 if sparse_axes > 1 else -1)
    assert_allclose(read(softmax(entries.on(device))).dense, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_extreme_logits(dtype, device):
    values = np.array([1000, 1000, -np.inf, 0, np.nan, 1], dtype)
    logits = ms.CSRTensor([0, 2, 2, 4, 6], [0, 1] * 3, values, (4, 2)).to(device)
    expected = np.array([0.5, 0.5, 0, 1, np.nan, np.nan], dtype)
    assert_array_equal(ms.ops.csr_softmax(logits, dtype).values.asnumpy(), expected, strict=True)


def test_huge_shape(device):
    last = 2**62 - 1
    logits = ms.COOTensor([[last, 5], [0, 5], [last, last]], np.ones(3), (2**62, 2**62)).to(device)
    assert softmax(logits).values.tolist() == [1, 0.5, 0.5]
    assert softmax(logits, 0).values.tolist() == [0.5, 0.5, 1]


@pytest.mark.parametrize(("dtype", "width"), [("float64", 1), ("float64", 3), ("uint64", 1)])
@pytest.mark.parametrize("extreme", [np.max, np.min])
def test_row_extremes_of_long_and_empty_rows(dtype, width, extreme, device):
    indptr = [0, 100, 100, 103, 180]
    values = np.random.default_rng(0).integers(0, 2**64, (180, width), np.uint64).astype(dtype)
    if dtype == "float64":
        values *= -1
        values[140, 0] = np.nan
    pattern = ms.CSRTensor(indptr, np.arange(180), np.ones(180), (4, 180)).to(device)._pattern
    with working_on(pattern.device):
        stored = dense(values, device)._array
        found = pattern.kernels.to_host(
            pattern.kernels.row_extremes(pattern.csr, stored, extreme is np.max)
        )
    rows = np.split(values, indptr[1:-1])
    expected = [extreme(row, axis=0) if len(row) else np.zeros(width, dtype) for row in rows]
    assert_array_equal(found, np.array(expected), strict=True)


def test_refusals(device):
    with pytest.raises(TypeError, match="real floats, not int64"):
        softmax(one_cell([1], "csr", device))
    with pytest.raises(TypeError, match="must be a sparse tensor, not Tensor"):
        softmax(dense([1.0], device))
    with pytest.raises(TypeError, match="must be a CSRTensor, not COOTensor"):
        ms.ops.csr_softmax(one_cell([1.0], "coo", device))
    for axis in (2, -3):
        with pytest.raises(ValueError, match="out of range"):
            softmax(sparse(np.eye(2), "coo", device), axis)
