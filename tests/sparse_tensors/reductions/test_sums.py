import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, SAMPLE, any_entries, assert_dense, one_cell, sparse, whole_numbers


@given(st.data())
def test_sums_match_numpy(format, device, data):
    a = data.draw(any_entries(format))
    tensor, ndim = a.on(device), len(a.shape)
    several = tuple(data.draw(st.lists(st.integers(0, ndim - 1), unique=True)))
    assert_dense(tensor.sum(), a.dense.sum())
    for axis in (*range(-1, ndim), several):
        assert_dense(tensor.sum(axis), a.dense.sum(axis, keepdims=True))
        assert_dense(tensor.sum(axis, keepdims=False), a.dense.sum(axis))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_every_dtype_sums(device, dtype, axis):
    a = whole_numbers(np.random.default_rng(0), (4, 6), dtype)
    expected = a.sum(axis, dtype="int64" if a.dtype.kind in "biu" else dtype)
    assert_dense(sparse(a, "csr", device).sum(axis, keepdims=False), expected)


def test_narrow_dtypes_accumulate_wide(format, device):
    for row, dtype, total in (
        ([200, 100], "uint8", np.int64(300)),
        ([True, True], "bool", np.int64(2)),
        ([2048, 1, 1, 1, 1], "float16", np.float16(2052)),
    ):
        a = sparse([row], format, device, dtype)
        assert_dense(a.sum(1), [[total]])
        assert_dense(a.T.sum(0), [[total]])
        assert_dense(a.sum(), total)


def test_a_sum_agrees_with_the_dense_form_of_duplicates(format, device):
    assert_dense(one_cell([True] * 256, format, device).sum(), 1)
    assert_dense(one_cell([200, 100], format, device, "uint8").sum(0), [[44]])


def test_nan_and_infinity_stay_in_their_row_and_column(format, device):
    a = sparse([[np.nan, 1, 0], [0, np.inf, -np.inf], [0, 0, 2]], format, device)
    assert_dense(a.sum(1), [[np.nan], [np.nan], [2]])
    assert_dense(a.sum(0), [[np.nan, np.inf, -np.inf]])
    assert_dense(a.sum(), np.nan)


@pytest.mark.parametrize(
    ("axis", "error"),
    [(2, ValueError), (-3, ValueError), ((0, -2), ValueError), (1.0, TypeError), (True, TypeError)],
)
def test_a_bad_axis_is_refused(format, device, axis, error):
    with pytest.raises(error, match="axis"):
        sparse(SAMPLE, format, device).sum(axis)
