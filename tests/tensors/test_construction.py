"""What the sparse constructors accept, and how they refuse the rest."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CLASSES,
    SAMPLE,
    any_entries,
    assert_dense,
    assert_entries,
    dense,
    entries_of,
    read,
    sparse,
)

import msparse as ms
from msparse import COOTensor, CSRTensor, RowTensor
from msparse.sparse import sparse_coo_tensor, sparse_csr_tensor

BAD_PARTS = [
    (CSRTensor, ([0, 1, 2], [0, 3], [1, 2]), (2, 3), "indices[1] is 3"),
    (CSRTensor, ([0, 1, 2], [-1, 0], [1, 2]), (2, 3), "indices[0] is -1"),
    (CSRTensor, ([0, 1, 2], [0, 2**32], [1, 2]), (2, 3), "indices[1] is 4294967296"),
    (CSRTensor, ([0, 1], [0], [1]), (1, 0), "indices[0] is 0"),
    (CSRTensor, ([0, 2, 1], [0], [1]), (2, 3), "indptr[2] is 1"),
    (CSRTensor, ([0, 2, 1], [0, 1], [1, 2]), (2, 3), "indptr[2] is 1"),
    (CSRTensor, ([0, 1, 3], [0, 1], [1, 2]), (2, 3), "indptr[2] is 3"),
    (CSRTensor, ([0, 1, 1], [0, 1], [1, 2]), (2, 3), "indptr[2]"),
    (CSRTensor, ([1, 1, 2], [0, 1], [1, 2]), (2, 3), "indptr[0] is 1"),
    (CSRTensor, ([0, -1, 2], [0, 1], [1, 2]), (2, 3), "indptr[1] is -1"),
    (CSRTensor, ([0, 1, 1, 2], [0, 1], [1, 2]), (2, 1, 3), "indptr[2] is 1"),
    (CSRTensor, ([0, 2, 0, 2], [0, 1], [1, 2]), (2, 1, 3), "cover 4 values"),
    (CSRTensor, ([0, 2], [0, 1], [1, 2]), (2, 3), "indptr has 2 items"),
    (CSRTensor, ([0, 2], [0, 1], [1]), (1, 3), "values must have shape (2,)"),
    (CSRTensor, ([0, 1], [0], [[1, 2]]), (1, 3, 3), "values must have shape (1, 3)"),
    (CSRTensor, ([0, 1], [0], 1), (1, 3), "values must have shape (1,)"),
    (CSRTensor, ([[0, 1]], [0], [1]), (1, 3), "indptr must be 1-D"),
    (CSRTensor, ([0, 1], [[0]], [1]), (1, 3), "indices must be 1-D"),
    (CSRTensor, ([0, 1], [0], [1]), (3,), "two sparse axes"),
    (CSRTensor, ([0, 1], [0], [1]), (1, -3), "negative"),
    (COOTensor, ([[0, 0], [1, 3]], [1, 2]), (2, 3), "indices[1, 1] is 3"),
    (COOTensor, ([[0, -1], [1, 0]], [1, 2]), (2, 3), "indices[0, 1] is -1"),
    (COOTensor, ([[2**64 - 1, 0]], [1]), (2, 3), "indices[0, 0] is 18446744073709551615"),
    (COOTensor, ([[0, 1, 1], [0, 1, 2]], [1, 2, 3]), (2, 3), "(nnz, sparse axes)"),
    (COOTensor, ([[0, 0, 0]], [1]), (2, 3), "(nnz, sparse axes)"),
    (COOTensor, ([0, 1], [1, 2]), (2,), "indices must be 2-D"),
    (COOTensor, ([[0]], [1]), (2, 3), "values must have shape (1, 3)"),
    (COOTensor, ([[0]], [1]), (2**63,), "beyond"),
    (sparse_coo_tensor, ([[0, 0, 2], [0, 1, 2]], [1, 2, 3]), (2, 3), "indices[0, 2] is 2"),
    (sparse_coo_tensor, ([[0, 0], [1, 1], [1, 2]], [1, 2, 3]), (2, 3), "(sparse axes, nnz)"),
    (sparse_coo_tensor, ([[0], [-1]], [1]), None, "indices[1, 0] is -1"),
    (sparse_csr_tensor, ([0, 1], [-1], [1]), None, "indices[0] is -1"),
    (RowTensor, ([0, 2], [[1], [2]]), (2, 1), "indices[1] is 2"),
    (RowTensor, ([-1], [[1]]), (2, 1), "indices[0] is -1"),
    (RowTensor, ([0], [[1, 2]]), (2, 3), "values must have shape (1, 3)"),
    (RowTensor, ([[0]], [[1]]), (2, 1), "indices must be 1-D"),
    (RowTensor, ([0], [1]), (), "at least one axis"),
]


@pytest.mark.parametrize(("make", "parts", "shape", "message"), BAD_PARTS)
def test_bad_parts_are_named(device, make, parts, shape, message):
    parts = [ms.Tensor(part, device=device) for part in parts]
    with pytest.raises(ValueError, match=re.escape(message)):
        make(*parts, shape)


@given(st.data(), st.integers(-2, 8))
def test_a_changed_index_is_refused_or_taken_as_it_is(format, device, data, number):
    a = data.draw(any_entries(format).filter(lambda a: len(a.values)))
    parts = [part.copy() for part in a.indices()]
    changed = data.draw(st.sampled_from(parts))
    changed.flat[data.draw(st.integers(0, changed.size - 1))] = number
    try:
        tensor = CLASSES[format](*(dense(part, device) for part in (*parts, a.values)), a.shape)
    except ValueError as error:
        refusal = str(error)
    else:
        assert_dense(tensor.to_dense(), read(tensor).dense)
        assert_dense(tensor.indices, parts[-1])
        return
    assert re.search(r"(indptr|indices)\[\d", refusal)


def test_wrong_types_are_named(format):
    a, make = entries_of(SAMPLE, format), CLASSES[format]
    for dtype in (float, bool):
        with pytest.raises(TypeError, match="must hold integers"):
            make(*(part.astype(dtype) for part in a.indices()), a.values, a.shape)
    with pytest.raises(TypeError, match="values"):
        make(*a.indices(), a.values.astype(str), a.shape)
    with pytest.raises(TypeError, match="shape"):
        make(*a.indices(), a.values, (3.0, 4))
    with pytest.raises(TypeError, match="needs shape"):
        make(*a.indices(), a.values)


@pytest.mark.parametrize(
    ("given", "kept"),
    [("int16",) * 2, ("int32",) * 2, ("int64",) * 2, ("uint8", "int16"), ("uint64", "int64")],
)
def test_indices_keep_a_supported_dtype(format, device, given, kept):
    a = entries_of(SAMPLE, format)
    parts = [dense(part, device, given) for part in a.indices()]
    tensor = CLASSES[format](*parts, dense(a.values, device), list(a.shape))
    assert_entries(tensor, a)
    assert tensor.indices.dtype == tensor.abs().indices.dtype == kept


def test_lists_give_int64_and_float32(format):
    a = entries_of(SAMPLE, format, "float32")
    tensor = CLASSES[format](*(part.tolist() for part in (*a.indices(), a.values)), a.shape)
    assert_entries(tensor, a)
    assert tensor.indices.dtype == ms.int64


@pytest.mark.parametrize(
    ("make", "indices"),
    [
        (CSRTensor, ([0, 0, 0], [])),
        (COOTensor, ([],)),
        (RowTensor, ([],)),
        (sparse_csr_tensor, ([0, 0, 0], [])),
        (sparse_coo_tensor, ([[], []],)),
        (sparse_coo_tensor, ([],)),
    ],
)
def test_empty_lists_make_an_empty_tensor(make, indices):
    assert_dense(make(*indices, [], (2, 3)).to_dense(), np.zeros((2, 3), "float32"))


def test_the_copy_constructor(format, device):
    original, make, keyword = sparse(SAMPLE, format, device), CLASSES[format], f"{format}_tensor"
    assert_entries(make(**{keyword: original}), read(original))
    with pytest.raises(TypeError, match="not both"):
        make(shape=(3, 4), **{keyword: original})
    for other in CLASSES.keys() - {format}:
        with pytest.raises(TypeError, match=make.__name__):
            make(**{keyword: sparse(SAMPLE, other, device)})


def test_a_batch_restarts_its_row_pointers(device):
    crows, cols = [0, 2, 3, 0, 0, 0, 0, 1, 2], [0, 1, 1, 1, 0]
    a = sparse_csr_tensor(crows, cols, [1, 2, 3, 4, 5], [3, 2, 2], place=device)
    assert_dense(a.to_dense(), [[[1, 2], [0, 3]], [[0, 0], [0, 0]], [[0, 4], [5, 0]]])
    assert_dense(a.crows(), crows)
    assert_dense(a.cols(), cols)


def test_coo_layouts_are_never_guessed(device):
    square = [[0, 0], [1, 2]]
    assert_dense(COOTensor(square, [5, 6], (3, 3)).to(device).indices, square)
    by_axis = sparse_coo_tensor(square, [5, 6], (3, 3), place=device)
    assert_dense(by_axis.indices, [[0, 1], [0, 2]])


def test_paddle_constructors_infer_the_shape_and_cast(device):
    csr = sparse_csr_tensor([0, 1, 1], [2], [0.1], dtype="float64", place=device, name="unused")
    assert_dense(csr.to_dense(), [[0, 0, 0.1], [0, 0, 0]])
    coo = sparse_coo_tensor(np.array([[1], [0]]), np.array([[3, 4]]), dtype="int8", place=device)
    assert_dense(coo.to_dense(), [[[0, 0]], [[3, 4]]], "int8")


def test_with_values_keeps_the_order_and_checks_the_shape(format, device):
    a = entries_of(SAMPLE, format)
    a = a._replace(positions=np.repeat(a.positions, 2, 0), values=np.repeat(a.values, 2, 0))
    tensor, tenths, whole = a.on(device), a.values / 10, a.values.astype("int8")
    assert_entries(tensor.with_values(tenths.tolist()), a._replace(values=tenths))
    assert_entries(tensor.with_values(dense(whole, device)), a._replace(values=whole))
    assert_entries(tensor, a)
    with pytest.raises(ValueError, match="values must have shape"):
        tensor.with_values([1.0])
