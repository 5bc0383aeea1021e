"""Slicing, transposing, reshaping, sparse sums, stacking and constructors."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SAMPLE,
    any_entries,
    assert_sparse,
    dense,
    entries,
    extents,
    formats,
    one_cell,
    read,
    sparse,
)

import msparse as ms

HUGE = 10**12
tensors = formats.flatmap(any_entries)


def assert_result(result, source, expected, stored=None):
    """Right, and in the format of `source` unless that has to become COO."""
    format = read(result).format
    may_change = source.format == "row" or result.ndim - result.values.ndim < 1
    assert format == source.format or (format == "coo" and may_change)
    assert_sparse(result, format, expected, stored)


@given(drawn=tensors, data=st.data())
def test_transpose_matches_numpy(device, drawn, data):
    perm = data.draw(st.permutations(range(len(drawn.shape))))
    result = ms.sparse.transpose(drawn.on(device), perm)
    assert_result(result, drawn, drawn.dense.transpose(perm), drawn.stored.transpose(perm))


@given(drawn=tensors, data=st.data())
def test_reshape_matches_numpy(device, drawn, data):
    if 0 in drawn.shape:
        given_shape, shape = [0] * len(drawn.shape), drawn.shape
    else:
        factors = data.draw(st.permutations([*drawn.shape, 1]))
        given_shape = shape = [-1, *factors[data.draw(st.integers(1, len(factors))) :]]
    result = ms.sparse.reshape(drawn.on(device), given_shape)
    assert_result(result, drawn, drawn.dense.reshape(shape), drawn.stored.reshape(shape))


def test_reshaping_huge_shapes(device):
    A = ms.COOTensor([[HUGE - 1, 7]], [1.0], (HUGE, HUGE)).to(device)
    expected = divmod((HUGE - 1) * HUGE + 7, HUGE // 10)
    assert ms.sparse.reshape(A, [10 * HUGE, -1]).indices.tolist() == [list(expected)]
    with pytest.raises(ValueError, match="merges axes"):
        ms.sparse.reshape(A, [-1, 10 * HUGE])


@given(drawn=tensors, data=st.data(), keepdim=st.booleans())
def test_sum_matches_numpy(device, drawn, data, keepdim):
    axes = tuple(data.draw(st.sets(st.integers(0, len(drawn.shape) - 1), min_size=1)))
    result = ms.sparse.sum(drawn.on(device), axes, keepdim=keepdim)
    expected = drawn.dense.sum(axes, keepdims=keepdim)
    if expected.ndim < (least := 2 if drawn.format == "csr" else 1):
        assert result.ndim == least
        expected = expected.reshape(result.shape)
    assert_result(result, drawn, expected)


def test_sum_keeps_the_axes_that_the_format_needs(device):
    A = sparse(SAMPLE, "csr", device)
    shapes = [ms.sparse.sum(A, axis).shape for axis in (None, [], 0, -1)]
    assert shapes == [(1, 1), (1, 1), (1, 4), (3, 1)]
    assert ms.sparse.sum(A.to_coo()).shape == (1,)


def test_sum_merges_duplicates_and_then_widens(device):
    assert_sparse(ms.sparse.sum(one_cell([True, True], "coo", device)), "coo", np.array([1]))
    row = sparse([[200, 100]], "coo", device, "uint8")
    assert_sparse(ms.sparse.sum(row, 1), "coo", np.array([300]))
    assert_sparse(ms.sparse.sum(row, 1, "float64"), "coo", np.array([300.0]))


def test_slice_clamps_its_bounds(device):
    result = ms.sparse.slice(sparse(SAMPLE, "csr", device), [-1, 0], [-3, 1], [99, 3])
    assert_sparse(result, "csr", SAMPLE[1:, 1:])


@pytest.mark.parametrize("format", ["csr", "coo", "row"])
def test_results_have_values_of_their_own(device, format):
    A = sparse(SAMPLE, format, device)
    for result in (
        ms.sparse.slice(A, [], [], []),
        ms.sparse.transpose(A, [0, 1]),
        ms.sparse.reshape(A, [3, 4]),
        ms.sparse.vstack([A]),
    ):
        result.values[...] = 9
    assert_sparse(A, format, SAMPLE)


@given(data=st.data(), axis=st.integers(0, 1), shared=extents)
def test_stacking_matches_numpy(device, data, axis, shared):
    kinds = data.draw(st.lists(formats, min_size=1, max_size=3))
    shapes = [(data.draw(extents), shared)[:: 1 - 2 * axis] for _ in kinds]
    drawn = [data.draw(entries(*pair)) for pair in zip(kinds, shapes, strict=True)]
    blocks, arrays = [part.on(device) for part in drawn], [part.dense for part in drawn]
    common = kinds[0] if len(set(kinds)) == 1 else "coo"
    stacked = (ms.sparse.vstack, ms.sparse.hstack)[axis](blocks)
    format = "coo" if common == "row" and axis else common
    assert_sparse(stacked, format, np.concatenate(arrays, axis))
    assert_sparse(ms.sparse.block_diag(blocks, "csr"), "csr", scipy.linalg.block_diag(*arrays))


@given(drawn=any_entries("coo"), data=st.data())
def test_coo_concat_matches_numpy(device, drawn, data):
    axis = data.draw(st.integers(-len(drawn.shape), len(drawn.shape) - 1))
    result = ms.ops.coo_concat([drawn.on(device)] * 2, axis)
    assert_sparse(result, "coo", np.concatenate([drawn.dense] * 2, axis))


@given(drawn=any_entries("csr"))
def test_stacking_batches_and_dense_axes(device, drawn):
    blocks, array = [drawn.on(device)] * 2, drawn.dense
    assert_sparse(ms.sparse.vstack(blocks), "csr", np.vstack([array] * 2))
    assert_sparse(ms.sparse.hstack(blocks), "csr", np.hstack([array] * 2))
    zeros, columns = np.zeros_like(array), drawn.positions.shape[1] - 1
    halves = [np.concatenate(pair, columns) for pair in ([array, zeros], [zeros, array])]
    assert_sparse(ms.sparse.block_diag(blocks), "csr", np.concatenate(halves, columns - 1))


def test_stacking_vectors_promoting_and_widening(device):
    A = sparse(SAMPLE, "csr", device)
    assert_sparse(ms.sparse.vstack([A[2], A[0]], "csr"), "csr", SAMPLE[[2, 0]])
    assert_sparse(ms.sparse.hstack([A[2], A[0]]), "coo", SAMPLE[[2, 0]].ravel())
    mixed = [one_cell([True, True], "coo", device), one_cell([0.5], "coo", device)]
    assert_sparse(ms.sparse.vstack(mixed), "coo", np.array([[1], [0.5]]))
    wide = ms.COOTensor(np.array([[0, 9]], "int16"), [1.0], (1, 2**31 - 1)).to(device)
    assert ms.sparse.hstack([wide] * 2).indices.tolist() == [[0, 9], [0, 2**31 + 8]]


@given(m=extents, n=extents, k=st.integers(-6, 6), format=st.sampled_from(["csr", "coo"]))
def test_eye_matches_numpy(device, m, n, k, format):
    result = ms.sparse.eye(m, n, k, format=format, device=device)
    assert_sparse(result, format, np.eye(m, n, k, "float32"))


@pytest.mark.parametrize(
    ("diagonals", "offsets", "shape"),
    [
        ([1, -2, 0.1], [-1, 0, 1], (4, 5)),
        ([[1, 2], [3, 4, 5]], [1, 0], None),
        ([1, 2, 3], -2, None),
        (np.ones((2, 3)), np.array([0, 1]), (3, 4)),
    ],
)
def test_diags_matches_scipy(device, diagonals, offsets, shape):
    expected = scipy.sparse.diags(diagonals, offsets, shape, dtype="float64").toarray()
    result = ms.sparse.diags(diagonals, offsets, shape, dtype="float64", device=device)
    assert_sparse(result, "csr", expected)


def test_diags_follows_its_tensors(device):
    result = ms.sparse.diags([dense([1.0, 2.0], device), [0.1]], [0, 1])
    assert result.device == ms.device(device)
    assert_sparse(result, "csr", np.array([[1, 0.1], [0, 2]]))


@pytest.mark.parametrize("density", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize("dtype", ["float64", "bool", "int64"])
def test_random_is_seeded_and_has_the_density(device, density, dtype):
    first, second = (
        ms.sparse.random(6, 10, density, dtype=dtype, generator=ms.Generator(device), device=device)
        for _ in range(2)
    )
    assert_sparse(first, "csr", read(second).dense)
    assert (first.dtype, np.count_nonzero(read(first).dense)) == (dtype, round(60 * density))


def test_random_cells_are_equally_likely():
    generator = ms.Generator()
    draws = [ms.sparse.random(4, 5, 0.2, generator=generator) for _ in range(400)]
    counts = sum(read(draw).stored for draw in draws)
    assert abs(counts - 80).max() < 32  # four standard deviations


def test_random_costs_what_it_stores(device):
    assert ms.sparse.random(HUGE, HUGE, 1e-23, "coo", device=device).nnz() == 10
    with pytest.raises(MemoryError):
        ms.sparse.random(HUGE, HUGE, 0.5, "coo", device=device)
    with pytest.raises(MemoryError):
        ms.sparse.eye(HUGE, device=device)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "permutation", lambda A: ms.sparse.transpose(A, [0, 0])),
        (ValueError, "cannot reshape", lambda A: ms.sparse.reshape(A, [5, -1])),
        (ValueError, "cannot reshape", lambda A: ms.sparse.reshape(A, [-1, -1, 12])),
        (ValueError, "differ in length", lambda A: ms.sparse.slice(A, [0], [0, 1], [1])),
        (ValueError, "twice", lambda A: ms.sparse.slice(A, [0, 0], [0, 1], [1, 2])),
        (TypeError, "sparse tensor", lambda A: ms.sparse.sum(A.to_dense())),
        (ValueError, "must match", lambda A: ms.sparse.vstack([A, A.T])),
        (ValueError, "at least one", lambda A: ms.sparse.hstack([])),
        (TypeError, r"mats\[1\]", lambda A: ms.sparse.block_diag([A, SAMPLE])),
        (ValueError, "at least two", lambda A: ms.ops.coo_concat([A])),
        (TypeError, "COOTensor", lambda A: ms.ops.coo_concat([A, A.to_csr()])),
        (ValueError, "format", lambda A: ms.sparse.eye(2, format="dia")),
        (ValueError, "takes 2 numbers", lambda A: ms.sparse.diags([1, 2, 3], 1, (3, 3))),
        (ValueError, "twice", lambda A: ms.sparse.diags([1, 2], [0, 0], (3, 3))),
        (TypeError, "for each offset", lambda A: ms.sparse.diags(1.0, [0, 1], (3, 3))),
        (TypeError, "for each offset", lambda A: ms.sparse.diags(np.array(1), [0], (3, 3))),
        (ValueError, "density", lambda A: ms.sparse.random(2, 2, float("nan"))),
    ],
)
def test_bad_arguments(error, message, call):
    with pytest.raises(error, match=message):
        call(sparse(SAMPLE, "coo", "cpu"))


def test_a_reshape_widens_its_indices_for_its_rows_too(device):
    indptr, indices = np.array([0, 1, 2], np.int16), np.array([29_999, 1], np.int16)
    column = ms.sparse.reshape(
        ms.CSRTensor(indptr, indices, [1.0, 2.0], (2, 30_000)).to(device), (-1, 1)
    )
    assert column.indices.dtype == ms.int32
    assert column.to_coo().indices.tolist() == [[29_999, 0], [30_001, 0]]
