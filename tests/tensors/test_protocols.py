"""Sparse tensors among Python's operators and NumPy's functions."""

import operator

import numpy as np
import pytest
import scipy.stats
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal
from support import SAMPLE, assert_dense, dense, one_cell, sparse

import msparse as ms


@pytest.mark.parametrize(
    ("values", "expected"), [([], False), ([0.0], False), ([2.0, -2], False), ([np.nan], True)]
)
def test_truth_is_that_of_the_only_element(values, expected, format, device):
    assert bool(one_cell(values, format, device)) is expected


@pytest.mark.parametrize("shape", [(2, 1), (0, 1)])
def test_any_other_size_has_no_truth(shape, format, device):
    with pytest.raises(ValueError, match="one element"):
        bool(sparse(np.ones(shape), format, device))


@pytest.mark.parametrize("function", [np.sum, np.mean, np.var, np.std, np.max, np.amin])
@pytest.mark.parametrize("dtype", ["float64", "int64"])
@pytest.mark.parametrize(
    "options", [{}, {"axis": 0}, {"axis": -1, "keepdims": True}, {"keepdims": True}]
)
def test_numpy_reductions_follow_numpy(function, dtype, options, format):
    array = SAMPLE.astype(dtype)
    found, expected = function(sparse(array, format, "cpu"), **options), function(array, **options)
    assert type(found) is type(expected)
    assert_allclose(found, expected, strict=True)


def test_numpy_reductions_take_a_dtype_and_ddof():
    A = sparse(SAMPLE / 2, "csr", "cpu").requires_grad_()
    assert_array_equal(np.sum(A, 0, np.int32), np.sum(SAMPLE / 2, 0, np.int32), strict=True)
    assert_allclose(np.std(A, ddof=1, out=None), np.std(SAMPLE / 2, ddof=1))
    assert_array_equal(np.mean(8 * A, 0, int), np.mean(4 * SAMPLE, 0, int), strict=True)
    with pytest.raises(TypeError, match="max of a sparse tensor takes no initial"):
        np.max(A, initial=0)


def test_other_numpy_functions_do_not_densify(format):
    A = sparse(SAMPLE, format, "cpu")
    assert (np.shape(A), np.ndim(A), np.iscomplexobj(A)) == ((3, 4), 2, False)
    for call in (np.exp, np.sort, lambda A: np.maximum(SAMPLE, A)):
        with pytest.raises(TypeError):
            call(A)


def test_a_numpy_array_takes_a_sparse_update_in_place(format):
    A = sparse(SAMPLE, format, "cpu")
    y = alias = np.ones((3, 4), np.float32)
    y += A
    y -= 3 * A
    assert y is alias
    assert_array_equal(y, 1 - 2 * SAMPLE)


@pytest.mark.parametrize(
    ("update", "y", "error"),
    [
        (operator.imul, np.ones((3, 4)), TypeError),
        (operator.iadd, np.ones((3, 4), int), TypeError),
        (operator.iadd, np.ones((4, 3)), ValueError),
        (operator.iadd, np.ones((3, 4), ">f8"), ValueError),
    ],
)
def test_a_refused_update_leaves_the_array_alone(update, y, error):
    with pytest.raises(error):
        update(y, sparse(SAMPLE, "csr", "cpu"))
    assert (y == 1).all()


def test_matmul_defers_to_an_operand_that_is_no_array(device):
    class Operator:
        def __rmatmul__(self, left):
            return left.shape

    assert (
        sparse(SAMPLE, "csr", device) @ Operator() == dense(SAMPLE, device) @ Operator() == (3, 4)
    )


def test_matmul_still_reads_an_array_that_could_multiply_itself():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.ones(4)

        def __rmatmul__(self, left):
            raise AssertionError

    assert_dense(sparse(SAMPLE, "csr", "cpu") @ Column(), SAMPLE.sum(1))


def strided(shape, steps):
    memory = np.zeros(40)
    return memory, ms.from_numpy(as_strided(memory[20:], shape, [8 * step for step in steps]))


WRITES = {
    "sparse mm": lambda out, A: A.mm(np.eye(2), out=out),
    "add": lambda out, A: ms.add(A.to_dense(), 0, out=out),
    "dense mm": lambda out, A: ms.mm(A.to_dense(), np.eye(2), out=out),
    "in place": lambda out, A: out.add_(A.to_dense()),
    "sparse in place": lambda out, A: out.add_(A),
    "copy": lambda out, A: out.copy_(A.to_dense()),
}
ROWS = np.arange(1.0, 7).reshape(3, 2)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("steps", [(1, 1), (-1, 1), (2, 4), (0, 1)])
def test_a_target_that_overlaps_itself_is_refused(write, steps):
    memory, out = strided((3, 2), steps)
    with pytest.raises(ValueError, match="share their memory"):
        WRITES[write](out, sparse(ROWS, "csr", "cpu"))
    assert not memory.any()


@pytest.mark.parametrize("write", WRITES)
def test_rows_that_interleave_without_touching_are_written(write):
    _, out = strided((3, 2), (2, 3))
    WRITES[write](out, sparse(ROWS, "csr", "cpu"))
    assert_dense(out, ROWS)


def test_one_window_of_many_can_be_assigned():
    memory, windows = strided((3, 2), (1, 1))
    windows[1] = [5.0, 6]
    assert memory[20:24].tolist() == [0, 5, 6, 0]


def test_values_and_indices_cannot_share_an_out(device):
    out = ms.zeros(3, dtype=ms.int64, device=device)
    with pytest.raises(ValueError, match="share their memory"):
        ms.sort(dense([7, 5, 6], device), out=(out, out))


def test_a_solver_does_not_take_a_tensor_for_a_function():
    matrix, inverse = ms.sparse.diags([[2.0, 4.0]], [0]), ms.tensor([[0.5, 0.0], [0.0, 0.25]])
    with pytest.raises(TypeError, match=r"callback must be .*, not Tensor"):
        ms.linalg.cg(matrix, [1.0, 2.0], callback=inverse)
    result = ms.linalg.cg(matrix, [1.0, 2.0], M=inverse)
    assert (result.x.tolist(), result.iterations) == ([0.5, 0.5], 1)


def test_libraries_that_take_data_or_a_function_take_a_tensor_for_data():
    x = ms.tensor([1.0, 2.0, 3.0])
    assert scipy.stats.kstest(x, x + 1).statistic == pytest.approx(1 / 3)
