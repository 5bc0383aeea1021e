"""Subscripts and diagonals of sparse tensors, against NumPy."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SAMPLE,
    any_entries,
    assert_dense,
    assert_sparse,
    dense,
    entries,
    extents,
    formats,
    generators,
    sparse,
    whole_numbers,
)

import msparse as ms

HUGE = 10**12
every_format = pytest.mark.parametrize("format", ["csr", "coo", "row"])


def basic_parts(extent):
    bound = st.none() | st.integers(-6, 6)
    slices = st.builds(slice, bound, bound, st.sampled_from([None, 1, 2, -1, -2, 10**30]))
    return st.just(slice(None)) | slices | (st.integers(-extent, extent - 1) if extent else slices)


def index_arrays(extent):
    masks = st.lists(st.booleans(), min_size=extent, max_size=extent).map(
        lambda m: np.array(m, bool)
    )
    return st.lists(st.integers(-extent, extent - 1), max_size=6) | masks if extent else masks


def one_axis_at_a_time(array, key):
    for axis, part in reversed(list(enumerate(key))):
        array = array[(*[slice(None)] * axis, part)]
    return np.asarray(array)


@every_format
@given(data=st.data())
def test_subscripts_match_numpy(device, format, data):
    drawn = data.draw(any_entries(format))
    key = [data.draw(basic_parts(extent)) for extent in drawn.shape]
    if (axis := data.draw(st.integers(0, len(key)))) < len(key):
        key[axis] = data.draw(index_arrays(drawn.shape[axis]))
    tensor = drawn.on(device)
    result, expected = tensor[tuple(key)], one_axis_at_a_time(drawn.dense, key)
    sparse_axes = sum(not isinstance(part, int) for part in key[: drawn.positions.shape[1]])
    if sparse_axes:
        kept = "coo" if format == "csr" and sparse_axes == 1 else format
        assert_sparse(result, kept, expected, one_axis_at_a_time(drawn.stored, key))
    else:
        assert_dense(result, expected)
    (result.values if sparse_axes else result)[...] = 99
    assert_dense(tensor.values, drawn.values)


@given(data=st.data(), format=formats, random=generators)
def test_paired_arrays_give_dense_elements(device, data, format, random):
    drawn = data.draw(any_entries(format).filter(lambda e: len(e.shape) > 1 and all(e.shape)))
    count = data.draw(st.integers(max(drawn.positions.shape[1], 2), len(drawn.shape)))
    shapes = data.draw(st.sampled_from([[(4,)], [(0,)], [(2, 3), (3,)]]))
    key = tuple(
        random.integers(-n, n, shapes[axis % len(shapes)])
        for axis, n in enumerate(drawn.shape[:count])
    )
    assert_dense(drawn.on(device)[key], drawn.dense[key])


@every_format
def test_common_spellings(device, format):
    A = sparse(SAMPLE, format, device)
    assert_sparse(A[dense([2, 2, 0], device, "int16")], format, SAMPLE[[2, 2, 0]])
    assert_sparse(A[dense([True, False, True], device)], format, SAMPLE[[0, 2]])
    assert_sparse(A[np.array([-1, 0], ">i2")], format, SAMPLE[[2, 0]])
    assert_sparse(A[::-2], format, SAMPLE[::-2])
    assert_sparse(A[..., 1:3], format, SAMPLE[:, 1:3])
    assert_sparse(A[[]], format, SAMPLE[:0])
    assert_dense(A[np.int8(-1), ms.Tensor(1)], SAMPLE[2, 1])
    assert_dense(A[SAMPLE < 1], SAMPLE[SAMPLE < 1])


@pytest.mark.parametrize("dtype", ["bool", "float16", "complex128"])
def test_values_keep_their_dtype(device, dtype):
    A, array = sparse(SAMPLE, "csr", device, dtype), SAMPLE.astype(dtype)
    assert_sparse(A[[2, 0, 2]], "csr", array[[2, 0, 2]])
    assert_dense(A[[2, 1], [3, 3]], array[[2, 1], [3, 3]])


def test_a_threaded_gather_matches_scipy_and_widens_its_indices():
    matrix = scipy.sparse.random_array((300, 200), density=0.2, format="csr", rng=0)
    parts = matrix.indptr.astype("int16"), matrix.indices.astype("int16"), matrix.data
    rows = np.random.default_rng(0).integers(0, 300, 2000)
    result = ms.CSRTensor(*parts, matrix.shape)[rows]
    assert result.indptr.dtype == ms.int32
    assert (result.to_scipy() != matrix[rows]).nnz == 0


def test_huge_shapes_cost_what_they_store(device):
    A = ms.COOTensor([[5, HUGE - 1], [HUGE - 2, 7]], [1.0, 2.0], (HUGE, HUGE)).to(device)
    assert A[::-1].indices.tolist() == [[1, 7], [HUGE - 6, HUGE - 1]]
    assert A[[-2, 5]].indices.tolist() == [[0, 7], [1, HUGE - 1]]
    assert A[:, [7, -1, 7]].indices.tolist() == [[5, 1], [HUGE - 2, 0], [HUGE - 2, 2]]
    assert (A[5].shape, A[5, -1].item(), A[5, 5].item()) == ((HUGE,), 1, 0)
    with pytest.raises(MemoryError):
        A.diagonal()


@pytest.mark.parametrize(
    "key",
    [
        3, -4, 2**70, [0, 3], [2**70], np.array([2**64 - 1], "uint64"), (0, 4), (0, 0, 0),
        (..., ...), [True, False], 1.0, [0.5], "a", ["a"], True, ([0, 1], [0, 1, 2]),
        [[0], [1]], np.array([1], "uint8"),
    ],
    ids=repr,
)  # fmt: skip
def test_bad_subscripts_raise_index_error(device, key):
    with pytest.raises(IndexError):
        sparse(SAMPLE, "csr", device)[key]


@pytest.mark.parametrize(("error", "part"), [(ValueError, slice(0, 1, 0)), (TypeError, slice(0.5))])
def test_a_bad_slice_is_named(device, error, part):
    for key in (part, (0, part)):
        with pytest.raises(error, match=r"slice\(.*\) cannot index a sparse tensor"):
            sparse(SAMPLE, "csr", device)[key]


def test_a_ragged_index_is_named(device):
    with pytest.raises(ValueError, match="index is not rectangular"):
        sparse(SAMPLE, "csr", device)[[[1], [1, 2]]]


@every_format
def test_iteration_is_refused(format):
    with pytest.raises(TypeError, match="not iterable"):
        list(sparse(SAMPLE, format, "cpu"))


@given(data=st.data(), format=formats, offset=st.integers(-6, 6))
def test_diagonal_matches_numpy(device, data, format, offset):
    shape = tuple(data.draw(st.lists(extents, min_size=2, max_size=3)))
    drawn = data.draw(entries(format, shape))
    assert_dense(drawn.on(device).diagonal(offset), drawn.dense.diagonal(offset, -2, -1))


@every_format
@given(data=st.data())
def test_none_adds_an_axis_as_in_numpy(device, format, data):
    drawn = data.draw(any_entries(format))
    key = [data.draw(basic_parts(extent)) for extent in drawn.shape[: data.draw(st.integers(0, 4))]]
    key += [...] * data.draw(st.integers(0, 1))
    for _ in range(data.draw(st.integers(1, 2))):
        key.insert(data.draw(st.integers(0, len(key))), None)
    assert_dense(drawn.on(device)[tuple(key)].to_dense(), drawn.dense[tuple(key)])


@pytest.mark.parametrize(
    "key",
    [
        (None, [2, 0]),
        ([2, 0], None),
        (slice(None), None, [3, 0]),
        (None, [2, 0], [3, 0]),
        ([2, 0], None, [3, 0]),
        (None, [2, 0], None, [3, 0]),
        (None, SAMPLE != 0, None),
        (None, *np.ix_([2, 0], [3, 0])),
    ],
)
def test_none_beside_index_arrays(device, key):
    key = tuple(part.tolist() if isinstance(part, np.ndarray) else part for part in key)
    assert_dense(sparse(SAMPLE, "csr", device)[key].to_dense(), SAMPLE[key])


def test_a_row_or_a_column_with_a_new_axis_is_a_csr_matrix(device):
    A = sparse(SAMPLE, "csr", device)
    assert_sparse(A[None, 2], "csr", SAMPLE[None, 2])
    assert_sparse(A[:, 2, None], "csr", SAMPLE[:, 2, None])
    assert_sparse(A[..., None], "coo", SAMPLE[..., None])


COLUMNS = {
    "mask": np.arange(90) % 3 > 0,
    "slice": slice(10, 75),
    "backwards": slice(80, 3, -7),
    "repeats": np.array([5, 89, 5, 0, 64, 63]),
    "all": np.arange(90),
    "none": np.arange(0),
}


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_columns_of_a_full_matrix_are_a_copy_with_a_gradient(device, columns, batch):
    array = whole_numbers(np.random.default_rng(0), (*batch, 7, 90), float)
    source = sparse(array, "csr", device).requires_grad_()
    chosen = source[..., columns]
    assert_sparse(chosen.detach(), "csr", array[..., columns])
    chosen.sum().backward()
    uses = np.bincount(np.arange(90)[columns], minlength=90)
    assert_dense(source.grad.to_dense(), (array != 0) * uses, float)
    source.detach()[..., columns].values.zero_()
    assert_dense(source.detach().to_dense(), array)


@pytest.mark.parametrize("dtype", ["float16", "complex128", "bool"])
def test_each_element_and_diagonal_of_long_rows(device, dtype):
    array = whole_numbers(np.random.default_rng(0), (5, 19), dtype)
    array[2] = 0
    matrix, (rows, columns) = sparse(array, "csr", device), np.indices(array.shape)
    assert_dense(matrix[dense(rows, device), dense(columns, device)], array)
    for offset in range(-6, 21):
        assert_dense(matrix.diagonal(offset), array.diagonal(offset))
    for cell in (0, 0), (2, 3), (4, 18), (np.int32(3), np.int64(7)), (-1, -2):
        assert_dense(matrix[cell], array[cell])
