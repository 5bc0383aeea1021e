"""`linalg.lu`, and the forecast of its fill."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse.linalg import splu
from support.systems import dominant, grid, numbers, on

import msparse as ms
from benchmarks import problems
from benchmarks.matrices import uniform_rows
from msparse import linalg
from msparse._sparse.solving import direct
from msparse._sparse.solving.fill import forecast

DTYPES = ["float32", "float64", "complex64", "complex128"]


@given(st.integers(0, 999), st.integers(1, 30), st.sampled_from(DTYPES), st.sampled_from(DTYPES))
def test_it_inverts_a_matrix_with_shuffled_rows(seed, size, dtype, b_dtype):
    random = np.random.default_rng(seed)
    array, b = dominant(random, size, dtype), numbers(random, (size, 2), b_dtype)
    array = random.permutation(array) if seed % 2 else array
    M = linalg.lu(on("cpu", array))
    assert (M.dtype, M(b).dtype) == (array.dtype, np.result_type(array, b))
    tolerance = 100 * np.finfo(M(b).dtype).eps
    assert_allclose(M(b).asnumpy(), np.linalg.solve(array, b), atol=tolerance)
    assert_allclose(M.rmatvec(b[:, 0]), np.linalg.solve(array.conj().T, b[:, 0]), atol=tolerance)


def test_it_keeps_what_it_needs_and_passes_back_a_gradient():
    A, b = on("cpu", np.array([[0, 2], [4, 1]])), ms.tensor([4.0, 6], requires_grad=True)
    M = linalg.lu(A)
    A.values[:] = 0
    M(b).sum().backward()
    assert (M(b).tolist(), b.grad.tolist()) == ([1, 2], [0.375, 0.25])
    assert linalg.gmres(grid(9, 3), np.ones(81), M=linalg.lu(grid(9, 3))).iterations == 1


def test_rows_may_have_any_scale():
    scales = 10.0 ** np.random.default_rng(0).integers(-200, 200, 100)
    x = linalg.lu(sp.diags_array(scales) @ grid(10))(scales * grid(10).sum(1))
    assert_allclose(x.asnumpy(), 1, rtol=1e-13)


def test_pivots_leave_the_diagonal_where_it_would_be_unstable():
    random = np.random.default_rng(0)
    for _ in range(20):
        array = random.normal(size=(150, 150))
        np.fill_diagonal(array, 0.01)
        b = random.random(150)
        x = linalg.lu(sp.csr_array(array))(b).asnumpy()
        assert abs(b - array @ x).max() < 1e-11 * abs(x).max()


@pytest.mark.parametrize("shift", [2, 4 - 2**0.5])
def test_pivots_that_cancel_do_not_fill_the_factors(shift, monkeypatch):
    matrix, entries, superlu = grid(66) - shift * sp.eye_array(66**2), [], direct._superlu

    def counting(*operands, **options):
        entries.append((factors := superlu(*operands, **options)).nnz)
        return factors

    monkeypatch.setattr(direct, "_superlu", counting)
    assert_allclose(linalg.lu(matrix)(matrix.sum(1)).asnumpy(), 1, rtol=1e-8)
    assert sum(entries) < 1.2 * splu(matrix.tocsc()).nnz


def test_the_trial_of_the_pivots_may_find_no_row():
    matrix = sp.block_diag([1 - np.eye(3), sp.eye_array(4000)], "csr")
    assert_allclose(linalg.lu(matrix)(matrix.sum(1)).asnumpy(), 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 2], [2, 4]], "singular: a pivot is 0"),
        ([[1, 1, 1], [1, 0, 0], [1, 0, 0]], "singular, whatever"),
        ([[0, 0], [0, 0]], "singular, whatever"),
        ([[1, np.nan], [0, 1]], "NaN"),
        ([[1, 2]], "square"),
    ],
)
def test_a_bad_matrix_is_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        linalg.lu(sp.csr_array(np.array(rows, float)))


def test_no_rows_and_no_columns():
    assert linalg.lu(sp.csr_array((0, 0)))(np.ones((0, 3))).shape == (0, 3)
    assert linalg.lu(grid(2))(np.ones((4, 0))).shape == (4, 0)


def test_it_does_not_leave_a_gpu(device):
    if device == "cpu":
        assert linalg.lu(on(device, grid(1)))([8]).tolist() == [2]
    else:
        with pytest.raises(ValueError, match="only on the CPU"):
            linalg.lu(on(device, grid(1)))


def tree(size):
    children = np.arange(1, size)
    return sp.coo_array((-np.ones(size - 1), (children, (children - 1) // 2)), (size, size))


def bordered(matrix):
    ones = np.ones((1, matrix.shape[0]))
    return sp.block_array([[matrix, ones.T], [ones, None]])


PATTERNS = {
    "line": lambda: problems.poisson(3000, 1).matrix,
    "square": lambda: grid(60),
    "cube": lambda: problems.poisson(14, 3).matrix,
    "elasticity": lambda: problems.elasticity(5, 3).matrix,
    "shuffled rows": lambda: grid(150)[np.random.default_rng(0).permutation(150**2)],
    "pieces": lambda: sp.block_diag([sp.eye_array(50), *[problems.poisson(9, 3).matrix] * 5]),
    "tree": lambda: tree(8000) + tree(8000).T + 4 * sp.eye_array(8000),
    "dense row": lambda: bordered(grid(60)),
    "random": lambda: uniform_rows(1200, 5) + 9 * sp.eye_array(1200),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_the_forecast_is_near_the_fill(name):
    A = on("cpu", PATTERNS[name]())
    entries = int(repr(linalg.lu(A)).partition("entries=")[2].strip(")"))
    assert 1 / 3 < forecast(A._pattern.csr).entries / entries < 5
