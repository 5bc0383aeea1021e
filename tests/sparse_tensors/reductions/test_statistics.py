"""Means, variances and extremes of sparse tensors, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import SAMPLE, any_entries, assert_dense, formats, one_cell, sparse

import msparse as ms


@pytest.mark.parametrize("name", ["mean", "var", "max", "min"])
@given(drawn=formats.flatmap(any_entries), data=st.data(), keepdims=st.booleans())
def test_statistics_match_numpy(device, name, drawn, data, keepdims):
    axis = data.draw(st.none() | st.sets(st.integers(0, len(drawn.shape) - 1)).map(tuple))
    method = getattr(drawn.on(device), name)
    if 0 in (drawn.shape if axis is None else [drawn.shape[index] for index in axis]):
        if name in ("max", "min"):
            with pytest.raises(ValueError, match="empty axis"):
                method(axis)
        else:
            assert np.isnan(method(axis).asnumpy()).all()
        return
    result = method(axis, keepdims, **({"correction": 0} if name == "var" else {}))
    expected = getattr(drawn.dense, name)(axis, keepdims=keepdims and axis is not None)
    assert_allclose(result.asnumpy(), expected, atol=1e-12, strict=True)


def test_var_is_unbiased_by_default_and_stable(device):
    A = sparse([[1e9 + 1, 1e9 + 2, 1e9 + 3], [1e200] * 3], "csr", device)
    assert_dense(A.var(1), [[1.0], [0.0]])
    assert_allclose(A.var(1, unbiased=False).asnumpy(), [[2 / 3], [0]])
    with pytest.raises(TypeError, match="not both"):
        A.var(unbiased=True, correction=1)


def test_result_dtypes(device):
    counts = sparse([[200, 100, 0]], "csr", device, "uint8")
    assert_dense(counts.mean(), 100, "float32")
    assert_dense(counts.var(), 10000, "float32")
    assert_dense(sparse([[60000, 60000]], "csr", device, "float16").mean(), 60000, "float16")
    assert_dense(sparse([[2j, 0]], "csr", device, "complex64").var(), 2, "float32")
    with pytest.raises(TypeError, match="real numbers"):
        sparse([[2j]], "csr", device).max()


@pytest.mark.parametrize("dtype", ["bool", "int64", "float16"])
def test_extremes_keep_their_dtype(device, dtype):
    lowest = np.iinfo(dtype).min if dtype == "int64" else -7
    array = np.array([[lowest, -1], [0, 3], [0, 0], [2, 1]]).astype(dtype)
    A = sparse(array, "csr", device)
    assert_dense(A.max(1, False), array.max(1))
    assert_dense(A.min(1, False), array.min(1))


def test_nan_propagates_and_duplicates_add_up(device):
    A = sparse([[1, np.nan, 3], [-np.inf, 0, -1]], "coo", device)
    assert_dense(A.max(1), [[np.nan], [0]])
    assert_dense(A.min(0), [[-np.inf, np.nan, -1]])
    assert_dense(one_cell([2.0, -5.0], "csr", device).max(), -3.0)


def test_ties_share_the_gradient_with_absent_zeros(device):
    A = ms.CSRTensor([0, 2, 4], [0, 1, 0, 1], [2.0, 2.0, 0.0, -1.0], (2, 5)).to(device)
    A.requires_grad_().max(1).sum().backward()
    assert_dense(A.grad.values, [0.5, 0.5, 0.25, 0], "float32")


@pytest.mark.parametrize("name", ["mean", "var", "max", "min"])
def test_huge_shapes(device, name):
    A = ms.COOTensor([[3, 4]], np.array([-2.0]), (10**12, 10**12)).to(device)
    expected = {"mean": -2e-24, "var": 4e-24, "max": 0, "min": -2}[name]
    assert_allclose(getattr(A, name)().item(), expected)
    with pytest.raises(MemoryError):
        getattr(A, name)(0)
    with pytest.raises(ValueError, match="out of range"):
        getattr(sparse(SAMPLE, "csr", device), name)(2)
