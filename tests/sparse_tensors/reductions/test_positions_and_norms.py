"""argmax, argmin, non-zeros and norms, against NumPy on the dense equivalent."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import SAMPLE, any_entries, assert_dense, entries, sparse

import msparse as ms


@given(data=st.data(), dtype=st.sampled_from(["float32", "int8", "bool"]), keepdims=st.booleans())
def test_positions_and_counts(device, format, data, dtype, keepdims):
    stored = data.draw(any_entries(format, dtype))
    tensor, array = stored.on(device), stored.dense
    axis = data.draw(st.none() | st.integers(-array.ndim, array.ndim - 1))
    options = {"axis": axis, "keepdims": keepdims and axis is not None}
    assert_dense(tensor.count_nonzero(axis, keepdims), np.count_nonzero(array, **options), np.int64)
    assert [each.tolist() for each in tensor.nonzero()] == [
        each.tolist() for each in array.nonzero()
    ]
    for name in "argmax", "argmin":
        if array.size if axis is None else array.shape[axis]:
            assert_dense(getattr(tensor, name)(axis, keepdims), getattr(array, name)(**options))
        else:
            with pytest.raises(ValueError, match=f"{name} of an empty axis"):
                getattr(tensor, name)(axis)


def test_stored_and_absent_zeros_compete(device):
    row = ms.CSRTensor([0, 3], [0, 1, 2], [-2.0, 0, -5], (1, 4)).to(device)
    assert row.argmax(1).item() == 1
    assert row.with_values([-2.0, -1, -5]).argmax(1).item() == 3
    assert row.with_values([-2.0, np.nan, np.nan]).argmin(1).item() == 1


def test_a_mostly_empty_axis(device):
    wide = ms.COOTensor([[1, 7], [0, 9], [2, 9]], [3.0, -1, -1], (3, 10**6)).to(device)
    found = wide.argmax(0, keepdims=False)
    assert (found[7].item(), found[9].item(), found.sum().item()) == (1, 1, 2)


LINES = [(order, axis) for order in (None, 0, 1, 2, 3.5, np.inf, -np.inf) for axis in (0, -1)]
MATRICES = [
    (order, axis) for order in (None, "fro", 1, -1, np.inf, -np.inf) for axis in (None, (1, 0))
]


@given(
    data=st.data(),
    dtype=st.sampled_from(["float64", "complex64", "int8"]),
    case=st.sampled_from(LINES + MATRICES),
)
def test_norms(device, format, data, dtype, case):
    stored = data.draw(entries(format, (3, 4), dtype))
    for keepdims in False, True:
        found = stored.on(device).norm(*case, keepdims).asnumpy()
        expected = np.linalg.norm(stored.dense, *case, keepdims and case[1] is not None)
        assert (found.shape, found.dtype) == (expected.shape, "d" if dtype == "float64" else "f")
        assert_allclose(found, expected, rtol=1e-6)


def test_a_norm_neither_overflows_float32_nor_loses_its_gradient_at_zero(device):
    matrix = ms.CSRTensor([0, 2, 3], [0, 1, 0], [3e30, 4e30, 0], (2, 2)).to(device).requires_grad_()
    norms = matrix.norm(axis=1, keepdims=False)
    norms.sum().backward()
    assert_allclose(norms.detach().asnumpy(), [5e30, 0], rtol=1e-6)
    assert_allclose(matrix.grad.values.asnumpy(), [0.6, 0.8, 0], rtol=1e-6)


def test_a_stored_zero_has_no_gradient_in_a_norm_below_one(device):
    matrix = ms.CSRTensor([0, 2], [0, 1], [4.0, 0], (1, 2)).to(device).requires_grad_()
    matrix.norm(0.5, 1).sum().backward()
    assert_allclose(matrix.grad.values.asnumpy(), [1, 0])


@pytest.mark.parametrize(("order", "axis"), [(np.inf, 1), (1, None), (np.inf, None), (None, 0)])
def test_the_norm_of_nothing_is_zero(device, order, axis):
    found = sparse(np.zeros((3, 0)), "csr", device).norm(order, axis, keepdims=False)
    assert_dense(found, np.zeros((3, 0)).sum(axis))


def test_a_norm_takes_each_axis_once():
    with pytest.raises(ValueError, match="twice"):
        sparse(SAMPLE, "csr", "cpu").norm(1, (0, -2))


@pytest.mark.parametrize(("order", "axis"), [(2, None), ("nuc", None), ("fro", 0), (-2, 0)])
def test_other_norms_are_refused(order, axis):
    with pytest.raises(ValueError, match="no norm of order"):
        sparse(SAMPLE, "csr", "cpu").norm(order, axis)
