"""MindSpore's and Paddle's conversions, and Paddle's tensor methods."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SAMPLE, any_entries, assert_dense, assert_sparse, dense, one_cell, sparse

import msparse as ms
from msparse import ops


def whole_blocks(mask, sparse_axes):
    blocks = mask.any(axis=tuple(range(sparse_axes, mask.ndim)), keepdims=True)
    return np.broadcast_to(blocks, mask.shape)


@given(data=st.data())
def test_any_number_of_sparse_axes(data, format, device):
    entries = data.draw(any_entries(format))
    count = data.draw(st.integers(1, len(entries.shape)))
    x, full = entries.on(device), dense(entries.dense, device)
    for source, stored in [(x, entries.stored), (full, entries.dense != 0)]:
        result = source.to_sparse_coo(count)
        assert_sparse(result, "coo", entries.dense, whole_blocks(stored, count))
        assert (result.sparse_dim(), result.dense_dim()) == (count, x.ndim - count)
        result.values[...] = 9
        assert_dense(source.to_dense(), entries.dense)


@given(data=st.data())
def test_coalescing_conversions(data, format, device):
    entries = data.draw(any_entries(format))
    x, positions = entries.on(device), list(map(tuple, entries.positions.tolist()))
    assert x.is_coalesced() is (positions == sorted(set(positions)))
    assert_sparse(ms.sparse.coalesce(x), format, entries.dense, entries.stored)
    narrow = ms.sparse.cast(x, "int16", "float32")
    assert_sparse(narrow, format, entries.dense.astype("float32"), entries.stored)
    assert narrow.indices.dtype == ms.int16
    if x.ndim > 1:
        assert_sparse(x.to_sparse_csr(), "csr", entries.dense, entries.stored)


@given(counts=st.lists(st.integers(0, 3), max_size=6))
def test_row_pointers_and_rows(counts, device):
    indptr = np.cumsum([0, *counts], dtype="int32")
    rows = np.repeat(np.arange(len(counts), dtype="int32"), np.array(counts, int))
    assert_dense(ops.csr2coo(dense(indptr, device), len(rows)), rows)
    assert_dense(ops.coo2csr(dense(rows, device), len(counts)), indptr)


def test_row_pointers_widen():
    assert_dense(ops.coo2csr(np.zeros(40_000, "int16"), 1), [0, 40_000], "int32")
    assert_dense(ops.csr2coo(np.array([0] * 40_000 + [1], "int16"), 1), [39_999], "int32")


def test_coalescing_raw_arrays(device):
    given = dense([[1, 0, 1], [0, 2, 0]], device), dense([1.0, 2, 4], device), dense([2, 3], device)
    expected = [[0, 1], [2, 0]], [2.0, 5], [2, 3]
    for found, wanted in zip(ops.coalesce(*given), expected, strict=True):
        assert_dense(found, wanted)


def test_thin_spellings(device):
    full = dense(SAMPLE, device)
    csr = ops.dense_to_sparse_csr(full)
    assert_sparse(csr, "csr", SAMPLE)
    assert_sparse(ops.dense_to_sparse_coo(full), "coo", SAMPLE)
    assert_sparse(ops.csr_to_coo(csr), "coo", SAMPLE)
    assert_dense(ops.csr_to_dense(csr), SAMPLE)
    assert_dense(ops.csr_mv(csr, [1, 2, 3, 4]), SAMPLE @ [1, 2, 3, 4])
    assert_dense(ops.csr_reduce_sum(csr, 0), SAMPLE.sum(0, keepdims=True))
    assert full.to_sparse_csr().cols().dtype == full.to_sparse_coo().indices.dtype == ms.int64


def test_questions_about_the_format(format, device):
    x, full = sparse(SAMPLE, format, device), dense(SAMPLE, device)
    assert (x.is_sparse_csr(), x.is_sparse_coo()) == (format == "csr", format == "coo")
    assert (x.is_sparse(), x.dense_dim()) == (True, int(format == "row"))
    assert (full.is_sparse(), full.is_sparse_csr(), full.is_sparse_coo()) == (False, False, False)
    assert (full.sparse_dim(), full.dense_dim()) == (0, 2)
    assert (x.is_same_shape(full), full.is_same_shape(x)) == (True, True)
    assert not x.is_same_shape(SAMPLE.T)
    assert full.to_dense() is full


def test_refusals(device):
    x = one_cell([1.0], "coo", device)
    huge = ms.COOTensor([[0, 0]], [1.0], (2**40, 2**50)).to(device)
    for call, error, message in [
        (lambda: ops.csr2coo(dense([0, 2, 1], device), 1), ValueError, r"indptr\[2\] is 1"),
        (lambda: ops.csr2coo(dense([0, 2], device), 3), ValueError, "cover 2 values"),
        (lambda: ops.coo2csr(dense([1, 0], device), 2), ValueError, "must be sorted"),
        (lambda: ops.coo2csr(dense([0, 2], device), 2), ValueError, "outside an axis of size 2"),
        (lambda: ops.coo2csr(dense([0], device), 2**60), MemoryError, None),
        (lambda: ops.csr_to_dense(x), TypeError, "must be a CSRTensor"),
        (lambda: x.to_sparse_coo(3), ValueError, "sparse_dim must be from 1"),
        (lambda: ms.sparse.cast(x, "float32"), TypeError, "int16, int32 or int64"),
        (lambda: ms.sparse.cast(huge, "int32"), ValueError, "need int64 indices"),
        (lambda: huge.to_sparse_coo(1), MemoryError, None),
    ]:
        with pytest.raises(error, match=message):
            call()
