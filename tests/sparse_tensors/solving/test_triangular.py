"""`solve_triangular`, against SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse.linalg import spsolve_triangular
from support import LAYOUTS, Entries, assert_dense, dense, generators, sparse
from support.systems import dominant, grid, numbers, on

import msparse as ms
from msparse._sparse.solving import triangular
from msparse.linalg import solve_triangular


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@given(
    random=generators,
    size=st.sampled_from([5, 1, 2, 30, 0]),
    width=st.sampled_from([(), (1,), (3,), (0,)]),
    density=st.sampled_from([0.3, 0, 1]),
    lower=st.booleans(),
    unit=st.booleans(),
)
def test_it_agrees_with_lapack(device, dtype, random, size, width, density, lower, unit):
    array, b = dominant(random, size, dtype, density) / 4, numbers(random, (size, *width), dtype)
    found = solve_triangular(on(device, array), dense(b, device), lower, unit)
    expected = scipy.linalg.solve_triangular(array, b, lower=lower, unit_diagonal=unit)
    assert (found.shape, found.dtype, str(found.device)) == (b.shape, dtype, str(ms.device(device)))
    assert_allclose(found.asnumpy(), expected, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("lower", [True, False])
def test_wide_and_narrow_levels(device, lower):
    random = np.random.default_rng(0)
    pattern = sp.random_array((1500, 1500), density=0.001, rng=random) + sp.eye_array(1500)
    matrix = sp.block_diag([pattern, grid(9)], "csr")
    b, part = random.random((matrix.shape[0], 2)), (sp.tril if lower else sp.triu)(matrix, 0, "csr")
    found = solve_triangular(on(device, matrix), dense(b, device), lower)
    assert_allclose(found.asnumpy(), spsolve_triangular(part, b, lower), atol=1e-12)


def test_a_sweep_is_one_launch_however_many_levels_are_wide(device, simulator):
    matrix, b = sp.kron(sp.eye_array(3) + sp.eye_array(3, k=-1), sp.eye_array(600)), np.ones(1800)
    A, given = on(device, matrix), dense(b, device)
    solve_triangular(A, given)
    simulator.reset()
    found = solve_triangular(A, given)
    assert (len(simulator.launches), simulator.cupy_launches) == (1, [])
    assert_dense(found, np.repeat([1.0, 0, 1], 600))


def test_any_format(device, format):
    matrix = sparse([[2.0, 0], [1, 4]], format, device)
    assert_dense(solve_triangular(matrix, [2, 9]), [1.0, 2])


def test_duplicates_are_added(device):
    positions = np.array([[1, 1], [0, 0], [1, 0], [1, 1]])
    matrix = Entries("coo", positions, np.array([1.0, 49, 1, 3]), (2, 2)).on(device)
    assert_dense(solve_triangular(matrix, [49, 9]), [1.0, 2])


@pytest.mark.parametrize(
    ("stored", "given", "expected"),
    [
        ("int64", "int32", "float64"),
        ("int64", "float32", "float32"),
        ("float16", "float16", "float32"),
        ("float64", "float32", "float64"),
        ("float64", "complex128", "complex128"),
    ],
)
def test_dtypes(device, stored, given, expected):
    matrix = sparse([[2, 0], [1, 4]], "csr", device, stored)
    assert_dense(solve_triangular(matrix, dense([1, 1], device, given)), [0.5, 0.125], expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    values, b = (LAYOUTS[layout](np.array(it)) for it in ([2.0, 1, 4], [[2.0, 4], [9, 2]]))
    matrix = ms.CSRTensor([0, 1, 3], [0, 0, 1], ms.from_numpy(values), (2, 2))
    assert_dense(solve_triangular(matrix, b), [[1.0, 2], [2, 0]])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("lower", [True, False])
def test_a_zero_or_missing_pivot_names_its_row(device, lower, dtype):
    matrix, b = on(device, np.ones((4, 4), dtype)), [1, 1, 1, 1]
    matrix.values[10] = 0
    with pytest.raises(ValueError, match="the pivot of row 2 is 0"):
        solve_triangular(matrix, b, lower)
    with pytest.raises(ValueError, match="row 2 has no pivot"):
        solve_triangular(matrix.eliminate_zeros(), b, lower)
    found = solve_triangular(matrix.eliminate_zeros(), b, lower, unit_diagonal=True)
    assert found.tolist() == ([1, 0, 0, 0] if lower else [0, 0, 0, 1])


def test_new_values_are_seen_and_reuse_the_analysis(device, monkeypatch):
    matrix = sparse([[2.0, 0], [1, 4]], "csr", device)
    solve_triangular(matrix, [2, 9])
    monkeypatch.delattr(triangular, "find_levels")
    matrix.values[0] = 1
    assert_dense(solve_triangular(matrix, [1, 9]), [1.0, 2])
    assert_dense(solve_triangular(matrix.with_values(2 * matrix.values), [2, 18]), [1.0, 2])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.eye(2), [1, 1]), TypeError, "A must be a sparse tensor or .*, not ndarray"),
        ((ms.sparse.eye(2, 3), [1, 1]), ValueError, r"square matrix, not of shape \(2, 3\)"),
        ((ms.sparse.eye(2), [1, 1, 1]), ValueError, "a vector or a matrix of 2 rows"),
        ((ms.sparse.eye(2), np.ones((2, 2, 2))), ValueError, "a vector or a matrix of 2 rows"),
        ((ms.sparse.eye(2), 1), ValueError, r"not of shape \(\)"),
        ((ms.sparse.eye(2), [1, 1], "upper"), TypeError, "lower must be a bool"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        solve_triangular(*arguments)
