"""`cg`, `bicgstab` and `gmres`, against LAPACK and SciPy."""

import os
import signal
import threading

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import LAYOUTS, assert_dense, dense, generators, sparse
from support.systems import dominant, grid, numbers, on

import msparse as ms
from benchmarks.matrices import laplacian
from msparse.linalg import ConvergenceWarning, bicgstab, cg, gmres, ic0, ilu0, jacobi

each_solver = pytest.mark.parametrize("solver", [cg, bicgstab, gmres], ids=lambda it: it.__name__)
PRECONDITIONERS = {
    "none": lambda A: None,
    "jacobi": jacobi,
    "ilu0": ilu0,
    "tensor": lambda A: ms.sparse.diags(1 / A.diagonal()),
    "function that overwrites": lambda A: lambda r: r.div_(A.diagonal()),
}


def failing(solver, message, *arguments, **options):
    with pytest.warns(ConvergenceWarning, match=message) as caught:
        result = solver(*arguments, **options)
    assert [warning.filename for warning in caught] == [__file__]
    assert result.converged is bool(result) is False
    return result


@each_solver
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@settings(max_examples=15)
@given(
    random=generators,
    size=st.sampled_from([7, 1, 2, 41]),
    kind=st.sampled_from(list(PRECONDITIONERS)),
    guesses=st.booleans(),
)
def test_it_agrees_with_lapack(device, solver, dtype, random, size, kind, guesses):
    array, rtol = dominant(random, size, dtype, hermitian=solver is cg), 300 * np.finfo(dtype).eps
    A, (b, guess) = on(device, array), numbers(random, (2, size), dtype)
    operands = dense(b, device), dense(guess, device)
    result = solver(
        A, operands[0], operands[1] if guesses else None, rtol, M=PRECONDITIONERS[kind](A)
    )
    assert (result.converged, result.x.dtype, result.x.device) == (True, dtype, A.device)
    assert_allclose(result.x.asnumpy(), np.linalg.solve(array, b), atol=10 * rtol)
    residual = np.linalg.norm(b - array @ result.x.asnumpy())
    assert_allclose(result.residual_norm, residual, atol=rtol / 10)
    assert_array_equal([it.asnumpy() for it in operands], [b, guess])


@each_solver
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_it_takes_scipys_number_of_iterations(solver, dtype):
    matrix, steps = grid(50, drift=0 if solver is cg else 0.1).astype(dtype), []
    b = numbers(np.random.default_rng(0), 2500, dtype)
    options = {"callback_type": "pr_norm"} if solver is gmres else {}
    x, _ = getattr(sla, solver.__name__)(matrix, b, rtol=1e-8, callback=steps.append, **options)
    result = solver(on("cpu", matrix), b, rtol=1e-8)
    slack = 0.25 if solver is bicgstab else 0.01  # its path turns on every rounding
    assert result.iterations == pytest.approx(len(steps), rel=slack)
    assert_allclose(result.x, x, atol=1e-5)


@each_solver
def test_vectors_of_several_blocks(device, solver):
    diagonal = 1.0 + np.arange(2500) % 3
    result = solver(on(device, sp.diags_array(diagonal)), dense(diagonal**2, device), rtol=1e-12)
    assert result.iterations <= 3
    assert_allclose(result.x.asnumpy(), diagonal)


def test_ic0_shortens_cg(device):
    A, b = on(device, grid(8)), dense(np.arange(64.0), device)
    assert 2 * cg(A, b, M=ic0(A)).iterations < cg(A, b).iterations + 4


def test_a_long_basis_stays_orthogonal():
    array = np.diag(np.logspace(0, 9, 80)) + np.eye(80, k=1)
    assert gmres(on("cpu", array), np.ones(80), rtol=1e-6, restart=10**12).iterations <= 80


@each_solver
def test_pyamg_as_the_preconditioner(solver):
    pyamg = pytest.importorskip("pyamg")
    matrix, b = sp.csr_matrix(grid(40)), np.ones(1600)
    M = pyamg.smoothed_aggregation_solver(matrix).aspreconditioner()
    result = solver(on("cpu", matrix), b, rtol=1e-10, M=M)
    assert result.iterations < 15
    assert_allclose(result.x, sla.spsolve(matrix, b))


@each_solver
def test_any_format(device, solver, format):
    result = solver(sparse([[4, 1], [1, 3]], format, device), [6, 7])
    assert_allclose(result.x.asnumpy(), np.array([1.0, 2]), strict=True)


@each_solver
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(solver, layout):
    values, b, x0 = (LAYOUTS[layout](np.array(it)) for it in ([4.0, 1, 1, 3], [6.0, 7], [1.0, 1]))
    assert_allclose(
        solver(ms.CSRTensor([0, 2, 4], [0, 1, 0, 1], ms.from_numpy(values), (2, 2)), b, x0).x,
        [1, 2],
    )


@each_solver
def test_systems_that_need_no_iteration(device, solver):
    A = on(device, [[4.0, 1], [1, 3]])
    for result, expected in [
        (solver(A, [0, 0]), [0, 0]),
        (solver(A, [0, 0], x0=[1, 1], rtol=0), [0, 0]),
        (solver(A, [6, 7], x0=[1, 2], rtol=0, maxiter=0), [1, 2]),
        (solver(on(device, np.zeros((0, 0))), []), []),
    ]:
        assert (result.converged, result.iterations, result.residual_norm) == (True, 0, 0)
        assert_dense(result.x, expected, "float64")
    assert solver(A, [3, 4], atol=5).residual_norm == 5


@each_solver
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float32", 1e-30), ("float32", 1e30), ("float64", 1e-300), ("float64", 1e300)],
)
def test_a_right_hand_side_whose_squares_do_not_fit(device, solver, dtype, scale):
    A = on(device, np.array([[4, 1], [1, 3]], dtype))
    assert_allclose(solver(A, [6 * scale, 7 * scale]).x.asnumpy(), [scale, 2 * scale], rtol=1e-4)


@each_solver
def test_the_callback_gets_each_iterate(device, solver):
    A, b, seen = on(device, grid(4)), list(range(16)), []
    result = solver(A, b, x0=[1] * 16, M=jacobi(A), callback=seen.append)
    assert len(seen) == result.iterations > 3
    assert_dense(seen[-1], result.x.asnumpy())
    short = failing(solver, "reached maxiter. After 2 it", A, b, [1] * 16, maxiter=2, M=jacobi(A))
    assert_dense(short.x, seen[1].asnumpy())
    assert_allclose(short.residual_norm, np.linalg.norm(b - grid(4) @ short.x.asnumpy()))


@each_solver
def test_a_recurrence_that_drifts_from_the_truth_is_no_success(solver):
    A, b = on("cpu", grid(30).astype("float32")), np.ones(900, "float32")
    result = failing(solver, "no more progress in float32", A, b, rtol=1e-9)
    assert 30e-9 < result.residual_norm < 1e-2


@each_solver
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_numbers_that_are_not_finite(device, solver, bad):
    A = on(device, [[4.0, 1], [1, 3]])
    failing(solver, "NaN", A, [1, bad])
    failing(solver, "NaN", A, [1, 1], x0=[1, bad])
    failing(solver, "NaN", A, [1, 1], M=lambda r: r * bad)
    assert failing(solver, "NaN", on(device, [[4, 1], [1, bad]]), [1, 1]).x.tolist() == [0, 0]


@each_solver
def test_a_singular_system(device, solver):
    failing(solver, "broke down", on(device, np.zeros((2, 2))), [1, 1])
    result = failing(solver, "did not converge", on(device, np.diag([1.0, 0])), [1, 1])
    assert np.isfinite(result.x.asnumpy()).all()


def test_breakdown_on_an_indefinite_matrix(device):
    swap = on(device, [[0.0, 1], [1, 0]])
    for solver in cg, bicgstab:
        failing(solver, "broke down", swap, [1, 0])
    assert_dense(gmres(swap, [1, 0]).x, [0.0, 1])
    failing(gmres, "no more progress", swap, [1, 0], restart=1)


@each_solver
def test_threads_change_no_bit(solver):
    A, b = on("cpu", grid(200) + 0.02 * sp.eye_array(40_000)), np.sin(np.arange(40_000.0))
    count, found = ms.get_num_threads(), []
    try:
        for threads in 1, count:
            ms.set_num_threads(threads)
            found.append(solver(A, b, rtol=1e-12).x)
    finally:
        ms.set_num_threads(count)
    assert_array_equal(*found)


@pytest.mark.parametrize(("solver", "looks"), [(cg, 1), (bicgstab, 2), (gmres, 2)])
def test_the_host_looks_only_to_test_convergence(device, simulator, solver, looks):
    A, b, waits = on(device, grid(6)), dense(np.arange(36.0), device), []
    M = ilu0(A)
    for maxiter in 2, 2, 4:
        simulator.reset()
        failing(solver, "maxiter", A, b, rtol=0, maxiter=maxiter, M=M)
        waits.append(simulator.waits)
    assert waits[2] - waits[1] == 2 * looks


def test_cg_takes_four_launches_an_iteration_and_waits_once_in_eight(device, simulator):
    # With evenly spaced eigenvalues the residual falls steadily, so each solve ends alike.
    A, b, costs = on(device, np.diag(np.arange(1.0, 201))), dense(np.ones(200), device), []
    for maxiter in 1, 37, 53:
        simulator.reset()
        failing(cg, "maxiter", A, b, rtol=0, maxiter=maxiter)
        costs.append([len(simulator.launches + simulator.cupy_launches), simulator.waits])
    assert np.subtract(costs[2], costs[1]).tolist() == [4 * 16, 2]


@pytest.mark.parametrize("build", [lambda A: None, jacobi])
def test_cg_reports_scipys_iterates_and_no_later_one(device, build):
    matrix, b = grid(7) + sp.diags_array(np.arange(49.0) % 4), np.sin(np.arange(49.0))
    A, seen, expected = on(device, matrix), [], []
    M = build(A)
    inverse = M and sp.diags_array(1 / matrix.diagonal())
    sla.cg(matrix, b, rtol=1e-7, M=inverse, callback=lambda x: expected.append(x.copy()))
    result = cg(A, dense(b, device), rtol=1e-7, M=M, callback=seen.append)
    assert result.iterations == len(expected) > 14
    assert_allclose([x.asnumpy() for x in seen], expected, atol=1e-10)
    assert_dense(result.x, seen[-1].asnumpy())


def test_cg_applies_a_users_preconditioner_once_an_iteration(device):
    A, b, given = on(device, grid(5)), dense(np.sin(np.arange(25.0)), device), []
    result = cg(A, b, rtol=1e-8, M=lambda r: given.append(r) or r)
    assert len(given) == result.iterations > 8


def test_ctrl_c_stops_a_long_solve():
    A, b = on("cpu", grid(300)), np.ones(90_000)
    failing(gmres, "maxiter", A, b, maxiter=110, restart=1)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        gmres(A, b, rtol=0, restart=1)
    assert cg(A, b).converged


def test_a_gradient_that_only_rounding_keeps_from_its_tolerance_is_right():
    grid = laplacian(100, 2)
    b = ms.tensor(np.random.default_rng(0).normal(size=10_000), dtype=ms.float32).requires_grad_()
    cg(ms.from_scipy(grid.astype("float32")), b).x.sum().backward()
    assert_allclose(b.grad, sla.spsolve(grid.tocsc(), np.ones(10_000)), rtol=1e-5)


def test_a_gradient_that_does_not_converge_raises(device):
    b = dense([1.0, 0, 0], device).requires_grad_()
    result = cg(on(device, np.diag([1.0, 2, 3])), b, maxiter=1)
    with pytest.raises(RuntimeError, match="the gradient of cg did not converge"):
        result.x.sum().backward()
    assert b.grad is None


@pytest.mark.parametrize("kind", ["rmatvec", "matvec", "function"])
@pytest.mark.parametrize(("solver", "below"), [(cg, -1), (bicgstab, -1), (gmres, -1), (gmres, 1j)])
def test_the_gradient_with_an_unsymmetric_preconditioner(solver, kind, below):
    array = np.eye(30) + below * np.eye(30, k=-1)
    inverse, b = np.linalg.inv(array), ms.tensor(np.ones(30, array.dtype)).requires_grad_()
    M = {
        "rmatvec": sla.aslinearoperator(inverse),
        "matvec": sla.LinearOperator((30, 30), inverse.dot),
        "function": lambda r: inverse @ r.asnumpy(),
    }[kind]
    maxiter = 2 if kind == "rmatvec" else None
    solver(on("cpu", array), b, rtol=1e-8, maxiter=maxiter, M=M).x.real.sum().backward()
    assert_allclose(b.grad, inverse.conj().sum(0), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"A": None}, TypeError, "A must be a matrix, a LinearOperator or a function"),
        ({"b": [[1, 1]]}, ValueError, r"b must be a vector or a matrix of 2 rows, not .*\(1, 2\)"),
        ({"x0": [1]}, ValueError, r"x0 must have the shape of b, \(2,\), not \(1,\)"),
        ({"x0": [1j, 1]}, TypeError, "x0 is complex"),
        ({"rtol": -1}, ValueError, "rtol must be finite and not negative"),
        ({"atol": np.nan}, ValueError, "atol must be finite and not negative"),
        ({"maxiter": -1}, ValueError, "maxiter must not be negative"),
        ({"maxiter": 1.5}, TypeError, "maxiter must be an integer"),
        ({"restart": 0}, ValueError, "restart must be at least 1"),
        ({"callback": 1}, TypeError, "callback must be callable"),
        ({"M": "ilu0"}, TypeError, "M must be a matrix, a LinearOperator or a function"),
        ({"M": ms.sparse.eye(3)}, ValueError, r"M has shape \(3, 3\)"),
        ({"M": lambda r: r[:1]}, ValueError, r"M must return a vector of shape \(2,\)"),
        ({"M": lambda r: 1j * r}, TypeError, "M returned complex64"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        gmres(**{"A": ms.sparse.eye(2), "b": [1, 1]} | options)


def test_a_preconditioner_on_another_device(gpu):
    host = ms.sparse.eye(2)
    for M in host, jacobi(host), sp.eye_array(2), np.eye(2), sla.aslinearoperator(np.eye(2)):
        with pytest.raises(ValueError, match="M is "):
            cg(host.to(gpu), [1, 1], M=M)


@pytest.mark.parametrize(("side", "drift"), [(200, 0.2), (40, 5)])
def test_bicgstab_goes_on_after_a_breakdown_at_a_high_residual(side, drift):
    matrix, b = grid(side, drift), np.ones(side**2)
    x = bicgstab(on("cpu", matrix), b).x.asnumpy()
    assert np.linalg.norm(b - matrix @ x) <= 1e-5 * side


@pytest.mark.parametrize("array", [[[0.0, -2], [0, 2]], [[1.0, 1], [1, 1]]])
def test_gmres_keeps_the_least_residual_of_a_singular_system(device, array):
    with pytest.warns(ms.linalg.ConvergenceWarning):
        result = gmres(on(device, np.array(array)), [0, 1])
    assert_allclose(np.linalg.norm([0, 1] - array @ result.x.asnumpy()), 0.5**0.5)


def test_gmres_may_restart_as_often_as_scipys():
    line = 2 * np.eye(100) - np.eye(100, k=1) - np.eye(100, k=-1)
    result = gmres(on("cpu", line), np.ones(100))
    assert result
    assert result.iterations > 10 * 100
