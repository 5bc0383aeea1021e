"""The kinds of `A`, `M` and `b` that the Krylov solvers take, against LAPACK."""

import numba
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose, assert_array_equal
from support import LAYOUTS, assert_dense, dense
from support.systems import dominant, grid, numbers, on

import msparse as ms
from msparse.linalg import ConvergenceWarning, bicgstab, cg, gmres, jacobi

each_solver = pytest.mark.parametrize("solver", [cg, bicgstab, gmres], ids=lambda it: it.__name__)


def overwriting(array):
    """It spoils its operand, and returns the same buffer every time."""
    buffer = np.empty(len(array), array.dtype)

    def product(x):
        np.matmul(array, x, out=buffer)
        x[...] = np.nan
        return buffer

    return product


KINDS = {
    "csr_array": sp.csr_array,
    "coo_matrix": sp.coo_matrix,
    "array": np.asfortranarray,
    "Tensor": ms.tensor,
    "list": np.ndarray.tolist,
    "LinearOperator": sla.aslinearoperator,
    "LinearOperator in place": lambda it: sla.LinearOperator(
        it.shape, overwriting(it), dtype=it.dtype
    ),
    "function of tensors": lambda it: on("cpu", it).mv,
    "function of either": lambda it: lambda x: sp.csr_array(it) @ x,
    "function of arrays": lambda it: lambda x: it @ x.astype(x.dtype, copy=True).view(np.ndarray),
    "function in place": lambda it: lambda x: overwriting(it)(x.asnumpy()),
}


def system(solver, dtype, columns=()):
    random = np.random.default_rng(0)
    return dominant(random, 9, dtype, hermitian=solver is cg), numbers(random, (9, *columns), dtype)


@each_solver
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_any_kind_of_operator(solver, kind, dtype):
    (array, b), rtol = system(solver, dtype), 300 * np.finfo(dtype).eps
    A, M = KINDS[kind](array), KINDS[kind](np.linalg.inv(array))
    plain, exact = solver(A, b, rtol=rtol), solver(A, b, rtol=rtol, M=M)
    assert (plain.x.dtype, plain.iterations > 2, exact.iterations) == (dtype, True, 1)
    assert_allclose([plain.x, exact.x], [np.linalg.solve(array, b)] * 2, atol=10 * rtol)


def test_a_function_that_numba_compiled():
    assert_allclose(cg(numba.njit(lambda x: 2 * x), [2, 4]).x, [1, 2])


def test_a_function_that_fails_keeps_its_own_error():
    with pytest.raises(TypeError, match="unsupported operand") as caught:
        cg(lambda x: x.asnumpy() * None, [1, 1])
    assert "asnumpy" in caught.value.__notes__[0]


@each_solver
def test_a_function_or_a_dense_tensor_on_any_device(device, solver):
    array, b = np.array([[4.0, 1], [1, 3]]), dense([6.0, 7], device)
    for A in on(device, array).mv, dense(array, device):
        x = solver(A, b, rtol=1e-12).x
        assert x.device == b.device
        assert_allclose(x.asnumpy(), [1, 2])


def test_cg_calls_a_function_once_an_iteration(device):
    A, b, given = on(device, grid(5)), dense(np.sin(np.arange(25.0)), device), []
    with ms.no_grad():
        result = cg(lambda x: given.append(x) or A @ x, b, rtol=1e-8)
    assert len(given) - 1 == result.iterations > 8  # the last call gives the true residual


@each_solver
@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("M", [None, lambda r: r * 1e-25])
def test_a_function_whose_squares_do_not_fit(solver, scale, M):
    array = np.float32([[4, 1], [1, 3]]) * scale
    x = solver(lambda x: array @ x, np.float32([6, 7]), M=M).x
    assert_allclose(x, [1 / scale, 2 / scale], rtol=1e-4)


@pytest.mark.parametrize("spelling", [lambda lu: lu, lambda lu: lu.solve])
@pytest.mark.parametrize(
    ("own", "dtype"),
    [
        ("float64",) * 2,
        ("float32", "float64"),
        ("float32", "complex128"),
        ("complex64", "complex128"),
    ],
)
def test_superlu_as_the_preconditioner(spelling, own, dtype):
    array, b = system(gmres, own)[0].astype(dtype), ms.tensor(system(gmres, dtype)[1])
    lu = sla.splu(sp.csc_array(system(gmres, own)[0]))
    x = gmres(array, b.requires_grad_(), rtol=1e-10, maxiter=4, M=spelling(lu)).x
    x.real.sum().backward()  # four iterations are too few without the transpose of M
    assert_allclose(x.detach(), np.linalg.solve(array, b.detach()), atol=1e-9)
    assert_allclose(b.grad, np.linalg.solve(array.conj().T, np.ones(9)), atol=1e-9)


def test_a_function_around_superlu():
    array, b = system(gmres, "float64")
    lu = sla.splu(sp.csc_array(array))
    assert bicgstab(array, b, M=lambda r: lu.solve(r)).iterations == 1


def test_a_real_operator_that_would_drop_imaginary_parts():
    array, b = system(cg, "float64")[0], system(cg, "complex128")[1]
    A = sla.LinearOperator(array.shape, overwriting(array), dtype=float)
    assert_allclose(cg(A, b, rtol=1e-12).x, np.linalg.solve(array, b))


@each_solver
@pytest.mark.parametrize("kind", ["csr_array", "LinearOperator", "LinearOperator in place"])
def test_the_gradient_of_b(solver, kind):
    array, b = system(solver, "complex128", (2,))
    b = ms.tensor(b).requires_grad_()
    loss = solver(KINDS[kind](array), b, rtol=1e-12).x.real.sum()
    if kind.endswith("in place") and solver is not cg:
        with pytest.raises(RuntimeError, match=r"needs the transpose of A.* rmatvec"):
            loss.backward()
    else:
        loss.backward()
        assert_allclose(b.grad, np.linalg.solve(array.conj().T, np.ones((9, 2))))


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_the_gradient_ignores_later_writes_to_another_librarys_matrix(kind):
    A, b = kind(np.diag([2.0, 4])), ms.ones(2, dtype=ms.float64).requires_grad_()
    x = cg(A, b).x
    A *= 2
    x.sum().backward()
    assert_allclose(b.grad, [0.5, 0.25])


def test_the_gradient_notices_a_function_that_has_changed(device):
    b, stiffness = dense([1.0, 1], device).requires_grad_(), 2
    x = cg(lambda x: stiffness * x, b).x
    x.sum().backward(retain_graph=True)
    stiffness = 3
    with pytest.raises(RuntimeError, match="A gives other products than it did in cg"):
        x.sum().backward()
    assert b.grad.tolist() == [0.5, 0.5]


def test_a_dense_matrix_gets_a_gradient_at_its_zeros_too():
    A = ms.tensor([[2.0, 0], [0, 4]], dtype=ms.float64).requires_grad_()
    gmres(A, [2, 8]).x.sum().backward()
    assert_allclose(A.grad, -np.outer([0.5, 0.25], [1, 2]))


@each_solver
def test_each_column_is_solved_to_its_own_tolerance(device, solver):
    A = on(device, grid(2) + sp.diags_array(np.arange(4.0)))
    b, M = np.array([[1.0, 0, 1e-20], [2, 0, 0], [3, 0, 0], [4, 0, 3e-20]]), jacobi(A)
    result = solver(A, dense(b, device), rtol=1e-2, M=M)
    alone = [solver(A, dense(column, device), rtol=1e-2, M=M) for column in b.T]
    assert_dense(result.x, np.transpose([it.x.asnumpy() for it in alone]))
    assert result.iterations == max(it.iterations for it in alone)
    assert result.residual_norm == max(it.residual_norm for it in alone)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [0, 1, 3])
def test_columns_in_any_layout(layout, width):
    array, b = system(cg, "float64", (width,))
    given = LAYOUTS[layout](b)
    result = cg(array, given, given, rtol=1e-12)
    assert result.converged
    assert_allclose(result.x.asnumpy(), np.linalg.solve(array, b), strict=True)
    assert_array_equal(given, b)


def test_the_callback_gets_every_column(device):
    seen = []
    cg(on(device, 2 * np.eye(2)), [[2, 4], [6, 8]], [[9, 9], [9, 9]], callback=seen.append)
    assert [x.tolist() for x in seen] == [[[1, 9], [3, 9]], [[1, 2], [3, 4]]]


def test_a_column_that_fails_is_named_and_spoils_no_other():
    with pytest.warns(ConvergenceWarning, match=r"NaN.* in column 1 \(1 of 3 failed\)") as caught:
        result = cg(2 * np.eye(1), [[2, np.nan, 4]])
    assert (len(caught), result.converged, result.x.tolist()) == (1, False, [[1, 0, 2]])
    assert np.isnan(result.residual_norm)


def test_scipys_way_to_read_a_result_gets_our_spelling():
    with pytest.raises(TypeError, match=r"result\.x, result\.converged"):
        _, _ = cg(np.eye(2), [1, 1])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"A": np.ones((2, 3))}, ValueError, r"A must be a square matrix, not of shape \(2, 3\)"),
        ({"A": sp.eye_array(2, 3)}, ValueError, "A must be a square matrix"),
        ({"A": sla.aslinearoperator(np.ones((2, 3)))}, ValueError, "A must be a square matrix"),
        ({"A": sla.aslinearoperator(np.eye(3))}, ValueError, "b must be .* of 3 rows"),
        ({"A": sla.aslinearoperator(np.eye(2, dtype="f"))}, TypeError, "less precision than b"),
        ({"A": lambda x: x.astype(ms.float32)}, TypeError, "A returned float32 in a float64 solve"),
        ({"A": lambda x: 1j * x}, TypeError, "make b complex"),
        ({"A": lambda x: x.real, "b": [1j, 1]}, TypeError, "so it is not linear"),
        ({"A": lambda x: x[:, None]}, ValueError, r"A must return a vector of shape \(2,\)"),
        ({"A": lambda x: None}, TypeError, "the result of A must be a Tensor"),
        ({"A": abs, "b": 1}, ValueError, "b must be a vector"),
        ({"M": np.ones(2)}, ValueError, "M must be a square matrix"),
        ({"M": 1j * np.eye(2)}, TypeError, "M is complex"),
        ({"M": sla.splu(sp.eye_array(3).tocsc()).solve}, ValueError, r"M has shape \(3, 3\)"),
        ({"M": sla.splu(1j * sp.eye_array(2).tocsc()).solve}, TypeError, "M is complex"),
        ({"b": np.ones((2, 2)), "x0": [1, 1]}, ValueError, "x0 must have the shape of b"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        cg(**{"A": np.eye(2), "b": np.ones(2)} | options)
