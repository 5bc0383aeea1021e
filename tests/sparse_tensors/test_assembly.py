"""Sorting entries into rows: repeated assembly, transposes and the check for sorted rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_dense

import msparse as ms


def test_repeating_an_assembly_does_no_structural_work(device, monkeypatch):
    positions = np.array([[2, 1], [0, 3], [2, 1], [0, 0], [1, 2]])
    entries = ms.COOTensor(positions, np.ones(5, np.float32), (3, 4)).to(device)
    first = entries.coalesce().to_csr()
    for launcher in ("sort_by_key", "stable_order", "compress_rows", "expand_rows"):
        monkeypatch.delattr(entries._pattern.kernels, launcher)

    again = entries.with_values([1.0, 2.0, 4.0, 8.0, 16.0]).coalesce().to_csr()

    monkeypatch.undo()
    assert again._pattern is first._pattern
    assert_dense(again.to_dense(), np.float32([[8, 0, 0, 2], [0, 0, 16, 0], [0, 5, 0, 0]]))
    assert_dense(first.to_dense(), np.float32([[1, 0, 0, 1], [0, 0, 1, 0], [0, 2, 0, 0]]))


@pytest.mark.parametrize(
    ("indptr", "columns", "expected"),
    [
        ([0, 0, 0], [], True),
        ([0, 0, 2, 2, 2, 4, 4], [1, 2, 0, 2], True),
        ([0, 1, 2], [1, 1], True),
        ([0, 2, 2], [1, 1], False),
        ([0, 1, 1, 1, 3], [2, 1, 0], False),
    ],
)
def test_columns_may_fall_only_between_rows(device, indptr, columns, expected):
    matrix = ms.CSRTensor(indptr, columns, np.ones(len(columns)), (len(indptr) - 1, 3))
    matrix = matrix.to(device)
    assert (matrix.coalesce()._pattern is matrix._pattern) is expected


@pytest.mark.parametrize("lengths", [[0, 0, 9000, 0], [9000, 1, 9000, 0, 9000, 3], [40] * 900])
def test_threads_share_out_uneven_rows(lengths):
    random = np.random.default_rng(0)
    columns = np.concatenate([np.sort(random.choice(9000, n, replace=False)) for n in lengths])
    values = random.integers(1, 9, len(columns)).astype(np.float32)
    matrix = sp.csr_array((values, columns, np.cumsum([0, *lengths])), (len(lengths), 9000))
    tensor, expected = ms.from_scipy(matrix), matrix.T.tocsr()
    np.testing.assert_array_equal(tensor.T.indptr, expected.indptr)
    np.testing.assert_array_equal(tensor.T.indices, expected.indices)
    np.testing.assert_array_equal(tensor.T.values, expected.data)
    for axis in (0, 1):
        np.testing.assert_array_equal(tensor.sum(axis, keepdims=False), matrix.sum(axis))


@pytest.mark.parametrize("entry", [1, 59_999, 60_001, 119_999])
def test_one_repeated_column_is_found_by_any_thread(entry):
    indptr, columns = np.arange(0, 120_001, 4), np.tile(np.arange(4), 30_000)
    assert ms.CSRTensor(indptr, columns, columns, (30_000, 4))._pattern.is_canonical
    columns[entry] = columns[entry - 1]
    assert not ms.CSRTensor(indptr, columns, columns, (30_000, 4))._pattern.is_canonical


@pytest.mark.parametrize("dtype", ["uint64", "complex128"])
def test_later_transposes_share_the_first_ones_pattern_and_see_new_values(device, dtype):
    values = np.array([2**64 - 1, 0, 2, 0, 3, 0], np.uint64).astype(dtype)[::2]
    matrix = ms.CSRTensor([0, 2, 3], [0, 2, 0], values, (2, 3)).to(device)
    first = matrix.T
    later = matrix.with_values(ms.Tensor(values[::-1]).to(device)).T
    assert later._pattern is first._pattern
    assert_dense(first.values, values[[0, 2, 1]])
    assert_dense(later.values, values[[2, 0, 1]])


@pytest.mark.parametrize("extent", [10**6, 2**54, 2**54 + 1, 2**63 - 1])
def test_entries_on_a_long_axis_are_sorted_and_merged(device, extent):
    """A key of 54 bits just leaves room for the position of each of 300 entries."""
    rows, values = [0, extent - 1, 5] * 100, np.arange(300.0)
    merged = ms.RowTensor(rows, ms.Tensor(values, device=device), (extent,)).coalesce()
    assert merged.indices.tolist() == [0, 5, extent - 1]
    assert merged.values.tolist() == [values[start::3].sum() for start in (0, 2, 1)]
