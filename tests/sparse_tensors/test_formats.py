"""Conversions, transposes and functions of each value."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DTYPES,
    SAMPLE,
    Entries,
    any_entries,
    arrays,
    assert_dense,
    assert_entries,
    assert_sparse,
    dense,
    extents,
    one_cell,
    read,
    sparse,
    whole_numbers,
)

import msparse as ms


@given(st.data())
def test_properties_describe_what_was_given(format, device, data):
    a = data.draw(any_entries(format))
    tensor = a.on(device)
    assert_entries(tensor, a)
    assert (tensor.ndim, tensor.dtype, tensor.itemsize) == (len(a.shape), ms.float64, 8)
    assert (tensor.nnz(), tensor.size) == (len(a.values), a.values.size)
    assert tensor.numel() == math.prod(a.shape)
    assert tensor.device.type == tensor.values.device.type == ms.device(device).type
    *parts, shape = tensor.to_tuple()
    assert shape == a.shape
    for part, expected in zip(parts, [*a.indices(), a.values], strict=True):
        assert_dense(part, expected)


@given(st.data())
def test_results_are_canonical_and_act_on_sums(format, device, data):
    a = data.draw(any_entries(format))
    tensor = a.on(device)
    assert_dense(tensor.to_dense(), a.dense)
    assert_sparse(tensor.coalesce(), format, a.dense, a.stored)
    assert_sparse(tensor.abs(), format, abs(a.dense), a.stored)
    assert_sparse(abs(tensor), format, abs(a.dense), a.stored)
    assert_sparse(tensor.astype("int32"), format, a.dense.astype("int32"), a.stored)
    assert_entries(tensor, a)


@given(st.data())
def test_eliminate_zeros_drops_entries_that_are_all_zero(format, device, data):
    a = data.draw(any_entries(format))
    dense_axes = tuple(range(a.positions.shape[1], len(a.shape)))
    kept = np.broadcast_to(a.dense.any(axis=dense_axes, keepdims=True), a.shape)
    assert_sparse(a.on(device).eliminate_zeros(), format, a.dense, kept)


@given(st.data())
def test_conversions_keep_every_entry(format, device, data):
    a = data.draw(any_entries(format, min_sparse_axes=2))
    tensor = a.on(device)
    for target, converted in (("coo", tensor.to_coo()), ("csr", tensor.to_csr())):
        assert_sparse(converted, target, a.dense, a.stored, canonical=False)
        assert converted.size == tensor.size
    assert_sparse(tensor.optimize(), "csr", a.dense, a.stored)


@pytest.mark.parametrize("format", ["csr", "coo"])
@given(st.data())
def test_to_coo_keeps_the_order_and_to_csr_orders_by_row_only(format, device, data):
    a = data.draw(any_entries(format, min_sparse_axes=2))
    assert_entries(a.on(device).to_coo(), a._replace(format="coo"))
    order = np.lexsort(a.positions.T[-2::-1])
    assert_entries(
        a.on(device).to_csr(), Entries("csr", a.positions[order], a.values[order], a.shape)
    )


@given(st.data())
def test_transposing_swaps_the_matrix_axes(format, device, data):
    a = data.draw(any_entries(format, min_sparse_axes=2))
    last = -1 if format == "row" else a.positions.shape[1] - 1
    expected, stored = (array.swapaxes(last, last - 1) for array in (a.dense, a.stored))
    assert_sparse(a.on(device).T, "csr" if format == "csr" else "coo", expected, stored)


@given(st.lists(extents, min_size=1, max_size=4).map(tuple).flatmap(arrays))
def test_a_dense_tensor_converts_its_nonzeros(device, array):
    for format in ("coo", "csr")[: array.ndim]:
        converted = getattr(dense(array, device), f"to_{format}")()
        assert_sparse(converted, format, array, array != 0)
        assert converted.indices.dtype == ms.int32


def test_nan_is_a_nonzero_and_negative_zero_is_not(device):
    assert_dense(dense([[np.nan, -0.0]], device).to_csr().values, [np.nan])
    assert_dense(
        ms.COOTensor([[0], [1]], [np.nan, -0.0], (2,)).to(device).eliminate_zeros().indices, [[0]]
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_converts(device, dtype):
    random = np.random.default_rng(0)
    a = Entries("coo", random.integers(0, 3, (12, 2)), whole_numbers(random, 12, dtype), (3, 4))
    tensor = a.on(device)
    assert_dense(tensor.to_dense(), a.dense)
    assert_sparse(tensor.to_csr().T, "csr", a.dense.T, a.stored.T)
    assert_sparse(dense(a.dense, device).to_csr(), "csr", a.dense, a.dense != 0)
    assert_sparse(tensor.astype(ms.complex128), "coo", a.dense.astype("complex128"))
    assert_sparse(tensor.astype(bool), "coo", a.dense != 0, a.stored)
    magnitudes = tensor.abs().to_dense().asnumpy()
    np.testing.assert_allclose(magnitudes, abs(a.dense), rtol=1e-6, strict=True)


def test_nonlinear_functions_see_the_sum_of_duplicates(format, device):
    assert_dense(one_cell([2.0, -5.0], format, device).abs().to_dense(), [[3.0]])
    assert_dense(one_cell([0.6, 0.6], format, device).astype("int32").to_dense(), [[1]], "int32")
    assert_dense(one_cell([1.0, -1.0], format, device).astype(bool).to_dense(), [[False]])


def test_duplicates_merge_in_their_own_dtype(format, device):
    assert_dense(one_cell([True] * 256, format, device).to_dense(), [[True]])
    assert_dense(one_cell([200, 100], format, device, "uint8").to_dense(), [[44]], "uint8")
    halves = one_cell([2048, 1, 1, 1, 1], format, device, "float16")
    assert_dense(halves.to_dense(), [[2052]], "float16")


def test_cancelled_duplicates_stay_until_eliminated(format, device):
    a = one_cell([4.0, -4.0], format, device)
    assert (a.nnz(), a.coalesce().nnz(), a.eliminate_zeros().nnz()) == (2, 1, 0)


@pytest.mark.parametrize("row_shape", [(2,), (1, 2), (2, 1)])
def test_repeated_rows_add_up(device, row_shape):
    values = np.reshape([[1.0, 2], [3, 4], [-5, 6]], (3, *row_shape))
    a = ms.RowTensor([2, 0, 2], values, (3, *row_shape)).to(device)
    assert a.dense_shape == a.shape
    assert_sparse(a.abs(), "row", np.reshape([[3.0, 4], [0, 0], [4, 8]], a.shape))


@pytest.mark.parametrize("format", ["coo", "row"])
def test_a_vector_has_no_matrix_axes(format, device):
    a = sparse([1.0, 0, -3], format, device)
    assert_sparse(a.abs().to_coo(), "coo", np.array([1.0, 0, 3]))
    for operation in (lambda: a.T, a.to_csr, a.optimize, lambda: a @ [1, 1, 1]):
        with pytest.raises(ValueError, match="two axes"):
            operation()


def test_a_dense_tensor_needs_enough_axes_to_convert(device):
    with pytest.raises(ValueError, match="axes"):
        dense([1.0], device).to_csr()
    with pytest.raises(ValueError, match="axes"):
        dense(1.0, device).to_coo()


def test_to_changes_only_what_it_must(format, device):
    a = sparse(SAMPLE, format, device)
    assert a.to(device) is a.to(ms.float64) is a
    for cast in (a.to("float32"), a.to(device, ms.float32), a.to(dtype=np.float32)):
        assert_sparse(cast, format, SAMPLE.astype("float32"))
    assert_entries(a.to("cpu"), read(a))
    assert a.to("cpu").device == "cpu"


@pytest.mark.parametrize("dtype", ["text", object, None, "datetime64[s]"])
def test_an_unsupported_dtype_is_refused(format, device, dtype):
    with pytest.raises(TypeError, match="dtype"):
        sparse(SAMPLE, format, device).astype(dtype)
