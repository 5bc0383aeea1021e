"""SciPy's solvers and NumPy's operators take sparse tensors as they are."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse import linalg
from support import SAMPLE, assert_dense, sparse, whole_numbers

import msparse as ms

N = 12
DTYPES = ["float64", "float32", "int64", "complex128"]


def general(shape, dtype):
    random = np.random.default_rng(0)
    return whole_numbers(random, shape, dtype) * (random.random(shape) < 0.4)


def definite(dtype):
    factor = general((N, N), dtype)
    return factor @ factor.conj().T + 20 * np.eye(N, dtype=dtype)


def right_side(dtype):
    return general((N,), np.result_type(dtype, "float32")) + 1


def assert_close(found, expected, dtype):
    assert type(found) is np.ndarray
    tolerance = 1e-3 if dtype == "float32" else 1e-7
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.fixture(params=["plain", "optimized"])
def csr(request):
    def make(array):
        tensor = sparse(array, "csr", "cpu")
        return tensor.optimize() if request.param == "optimized" else tensor

    return make


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", ["cg", "gmres", "bicg", "bicgstab"])
def test_linear_systems(solver, dtype, csr):
    array, b = definite(dtype), right_side(dtype)
    if solver != "cg":
        array = array + general((N, N), dtype)
    rtol = 1e-5 if dtype == "float32" else 1e-10
    solution, failure = getattr(linalg, solver)(csr(array), b, rtol=rtol)
    assert not failure
    assert solution.dtype == b.dtype
    assert_close(solution, np.linalg.solve(array, b), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_least_squares(dtype, csr):
    array, b = general((N, 5), dtype), right_side(dtype)
    solution = linalg.lsqr(csr(array), b, atol=1e-12, btol=1e-12)[0]
    assert_close(solution, np.linalg.lstsq(array, b)[0], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_eigenvalues(dtype, csr):
    array = definite(dtype)
    values, vectors = linalg.eigsh(csr(array), k=2, v0=right_side(dtype))
    assert_close(np.sort(values), np.linalg.eigvalsh(array)[-2:], dtype)
    assert_close(array @ vectors, vectors * values, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(N, 8), (8, N)])
def test_singular_values(shape, dtype, csr):
    array = general(shape, dtype)
    left, values, right = linalg.svds(csr(array), k=2, rng=0)
    assert_close(np.sort(values), np.linalg.svdvals(array)[1::-1], dtype)
    assert_close(array @ right.conj().T, left * values, dtype)


def test_a_tensor_serves_as_a_preconditioner():
    array, b, steps = np.diag(np.arange(1.0, N + 1)), right_side("float64"), []
    matrix, inverse = (sparse(each, "csr", "cpu") for each in (array, np.linalg.inv(array)))
    solution, _ = linalg.cg(matrix, b, M=inverse, callback=steps.append)
    assert_allclose(solution, b / array.diagonal())
    assert len(steps) == 1


def test_eigenvalues_near_a_shift():
    array = np.diag(np.arange(1.0, N + 1))
    values, _ = linalg.eigsh(sparse(array, "csr", "cpu"), k=2, sigma=4.4)
    assert_allclose(np.sort(values), [4, 5])


def test_lobpcg_takes_a_wrapped_tensor():
    array, guess = definite("float64"), np.random.default_rng(0).random((N, 2))
    operator = linalg.aslinearoperator(sparse(array, "csr", "cpu"))
    values, _ = linalg.lobpcg(operator, guess, maxiter=100)
    assert_allclose(np.sort(values), np.linalg.eigvalsh(array)[-2:])


def test_every_format_is_a_linear_operator(format):
    array = definite("float64")
    operator = linalg.aslinearoperator(sparse(array, format, "cpu"))
    assert_allclose(operator @ np.eye(N), array)
    assert_allclose(operator.H @ np.ones(N), array.sum(0))


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 2, 3)])
def test_an_array_on_the_left_reaches_the_kernels(shape, format):
    x = np.ones(shape)
    x[..., 1] = np.nan  # meets only gaps, so a dense product would give NaN
    assert_dense(x @ sparse(SAMPLE, format, "cpu"), np.nan_to_num(x) @ SAMPLE)


@pytest.mark.parametrize("convert", [np.asarray, np.array, np.ascontiguousarray, np.linalg.norm])
def test_numpy_cannot_densify(convert, format, device):
    with pytest.raises(TypeError, match=r"to_dense\(\)"):
        convert(sparse(SAMPLE, format, device))


def test_expm_multiply_takes_a_tensor():
    matrix = sp.diags_array([-1j, 2, 0.5], offsets=[-1, 0, 1], shape=(30, 30), format="csr")
    vector = np.linspace(0, 1, 30)
    found = linalg.expm_multiply(ms.from_scipy(matrix), vector)
    np.testing.assert_allclose(found, linalg.expm_multiply(matrix, vector))
    operator, trace = linalg.aslinearoperator(ms.from_scipy(matrix)), ms.from_scipy(matrix).trace()
    np.testing.assert_allclose(linalg.expm_multiply(operator, vector, traceA=trace.item()), found)


def test_expm_multiply_of_a_large_norm_estimates_its_powers():
    matrix = sp.diags_array([40.0, -80, 40], offsets=[-1, 0, 1], shape=(30, 30), format="csr")
    found = linalg.expm_multiply(ms.from_scipy(matrix), np.eye(30, 2))
    np.testing.assert_allclose(found, linalg.expm_multiply(matrix, np.eye(30, 2)))
