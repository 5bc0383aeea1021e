"""A CSRTensor inside a user's own compiled function."""

import sys

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from numba.core.errors import TypingError

import msparse as ms


@numba.njit
def product(matrix, dense):
    return matrix @ dense


@numba.njit
def parts(matrix):
    return matrix.indptr, matrix.indices, matrix.values, matrix.shape, matrix.nnz(), matrix


def example():
    matrix = sp.random_array((30, 40), density=0.4, format="csr", rng=0)
    return matrix, ms.from_scipy(matrix)


def test_products_agree_with_scipy():
    matrix, tensor = example()
    dense = np.random.default_rng(0).random((40, 19))
    np.testing.assert_allclose(product(tensor, dense), matrix @ dense)
    np.testing.assert_allclose(product(tensor, dense[:, 3].copy()), matrix @ dense[:, 3])
    column = numba.njit(lambda matrix, x: matrix.mv(x))(tensor, dense[:, :1])
    np.testing.assert_allclose(column, matrix @ dense[:, :1])
    assert column.shape == (30, 1)


def test_arrays_are_as_stored_and_values_stay_live():
    indices = np.int16([2, 0, 2])
    tensor = ms.CSRTensor(np.int16([0, 3, 3]), indices, np.array([1.0, 2.0, 3.0]), (2, 3))
    indptr, found, values, shape, nnz, same = parts(tensor)
    assert (indptr.tolist(), found.tolist(), shape, nnz) == ([0, 3, 3], [2, 0, 2], (2, 3), 3)
    assert found.dtype == np.int16
    assert not found.flags.writeable
    values[0] = 7
    assert tensor.to_dense().tolist() == same.to_dense().tolist() == [[2, 0, 10], [0, 0, 0]]


def test_duplicates_are_added_before_the_product():
    tensor = ms.CSRTensor([0, 3], [1, 0, 1], np.array([2.0, 1.0, -5.0]), (1, 2))
    assert product(tensor, np.array([1, np.inf])).tolist() == [-np.inf]
    unsorted = ms.CSRTensor([0, 2], [1, 0], np.array([2.0, 1.0]), (1, 2))
    assert product(unsorted, np.array([1.0, 10.0])).tolist() == [21]


def test_bools_add_up_by_logical_or():
    tensor = ms.CSRTensor([0, 257, 258], [0] * 256 + [1, 1], [True] * 257 + [False], (2, 2))
    assert product(tensor, np.array([3.0, 4.0])).tolist() == [7, 0]


def test_promotion_rounding_and_read_only_values():
    values = np.float32([1e8, 0.5, -1e8])
    values.flags.writeable = False
    result = product(ms.CSRTensor([0, 3], [0, 0, 0], values, (1, 1)), np.array([3]))
    assert (result.dtype, result.tolist()) == (np.float32, [1.5])


def test_a_users_parallel_loop():
    @numba.njit(parallel=True)
    def each(matrix, vectors):
        out = np.empty(len(vectors), matrix.dtype)
        for k in numba.prange(len(vectors)):
            out[k] = matrix.mv(vectors[k])[k]  # assigning a whole row takes seconds to compile
        return out

    (matrix, tensor), vectors = example(), np.random.default_rng(1).random((9, 40))
    np.testing.assert_allclose(each(tensor, vectors), (matrix @ vectors.T).diagonal())


def test_calls_keep_no_reference():
    _, tensor = example()
    held = tensor, tensor.values._array
    product(tensor, np.ones(40))
    before = list(map(sys.getrefcount, held))
    product(tensor, np.ones(40))
    assert list(map(sys.getrefcount, held)) == before


def test_a_wrong_length_is_refused():
    with pytest.raises(ValueError, match=r"^the dense operand needs as many rows as"):
        product(example()[1], np.ones(39))


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (ms.CSRTensor([0, 1, 0, 0], [0], [1.0], (2, 1, 1)), "two axes"),
        (ms.CSRTensor([0, 1], [0], np.ones(1, np.float16), (1, 1)), "no float16"),
    ],
)
def test_unsuitable_tensors_are_refused(tensor, cause):
    with pytest.raises(TypingError, match=cause):
        product(tensor, np.ones(1))


def test_the_pattern_cannot_be_written_nor_the_values_frozen():
    _, tensor = example()

    @numba.njit
    def overwrite(matrix):
        matrix.indices[0] = 10**6

    with pytest.raises(TypingError, match="readonly"):
        overwrite(tensor)
    with pytest.raises(TypingError, match="as an argument"):
        numba.njit(lambda: tensor.values[0])()
