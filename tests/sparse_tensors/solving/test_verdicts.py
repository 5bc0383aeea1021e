"""What the Krylov solvers say of hard systems, against residuals in exact arithmetic."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import dense, generators
from support.systems import dominant, grid, numbers, on

import msparse as ms
from msparse.linalg import ConvergenceWarning, bicgstab, cg, gmres, jacobi, solve_triangular

each_solver = pytest.mark.parametrize("solver", [cg, bicgstab, gmres], ids=lambda it: it.__name__)
exact = np.vectorize(lambda number: Fraction(float(number)), [object])


def exact_residual(array, b, x):
    """Its norm. A complex system is a real one of twice the size."""
    array = np.block([[array.real, -array.imag], [array.imag, array.real]])
    b, x = (exact(np.append(it.real, it.imag)) for it in (b, x))
    return float(((b - exact(array) @ x) ** 2).sum()) ** 0.5


def neumann(side, dtype):
    return (grid(side) - sp.diags_array(grid(side).sum(1))).astype(dtype)


@each_solver
@given(
    random=generators,
    dtype=st.sampled_from(["float32", "float64", "complex128"]),
    size=st.sampled_from([2, 3, 4]),
    shift=st.sampled_from([0, 1e-14, 1e-6, 1]),
    rtol=st.sampled_from([1e-5, 1e-8, 1e-16]),
)
def test_success_is_true_and_failure_is_no_loss(solver, random, dtype, size, shift, rtol):
    factor = (3 * numbers(random, (size, size - 1), dtype)).round()
    array = factor @ factor.conj().T + shift * np.eye(size, dtype=dtype)
    b, x0 = (2 * numbers(random, (2, size), dtype)).round()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = solver(on("cpu", array), b, x0, rtol)
    residual = exact_residual(array, b, result.x.asnumpy())
    assert not result.converged or residual <= rtol * np.linalg.norm(b)
    assert residual <= exact_residual(array, b, x0)


@each_solver
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_rounding_in_a_huge_x_is_no_success(device, solver, dtype):
    array, b = np.array([[4, -6], [-6, 9]], dtype), np.array([0, 1], dtype)
    for x0 in None, dense([-3e15, -2e15], device, dtype):
        with pytest.warns(ConvergenceWarning):
            result = solver(on(device, array), dense(b, device), x0, maxiter=6)
        assert_allclose(result.residual_norm, exact_residual(array, b, result.x.asnumpy()), 1e-3)


@each_solver
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_inconsistent_system_stops_early_at_its_best_iterate(solver, dtype):
    matrix, b, seen = neumann(16, dtype), numbers(np.random.default_rng(0), 256, dtype), []
    with pytest.warns(ConvergenceWarning, match="diverged|broke down|no more progress"):
        result = solver(on("cpu", matrix), b, maxiter=10**5, callback=seen.append)
    norms = [np.linalg.norm(b - matrix @ x.asnumpy().astype(float)) for x in [result.x, *seen]]
    assert norms[0] <= 1.05 * np.nanmin(norms)
    assert result.iterations < 5000


@each_solver
def test_a_tolerance_out_of_reach_does_no_harm(solver):
    A, b = on("cpu", neumann(16, "float32")), numbers(np.random.default_rng(0), 256, "float32")
    b -= b.mean()
    usual = solver(A, b).residual_norm
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert all(solver(A, b, rtol=rtol).residual_norm < usual for rtol in (1e-7, 1e-9))


def test_cg_gives_up_on_an_unsymmetric_matrix():
    with pytest.warns(ConvergenceWarning, match="diverged"):
        result = cg(on("cpu", grid(8, drift=5)), np.ones(64))
    assert not result.x.any()


@each_solver
@pytest.mark.parametrize(
    ("dtype", "power"), [("float32", -60), ("float32", 110), ("float64", -900)]
)
@pytest.mark.parametrize("build", [lambda A: None, jacobi, lambda A: lambda r: r * 2.0**-70])
def test_the_scales_of_a_and_m_do_not_matter(solver, dtype, power, build):
    array, b = dominant(np.random.default_rng(0), 9, dtype, hermitian=True), np.ones(9, dtype)
    plain, scaled = (
        solver(A, b, M=build(A)) for A in (on("cpu", array * 2.0**it) for it in (0, power))
    )
    assert plain.iterations == scaled.iterations
    assert_allclose(scaled.x * 2.0**power, np.linalg.solve(array, b), rtol=1e-3)


@pytest.mark.parametrize("solver", [cg, bicgstab, gmres, solve_triangular])
@pytest.mark.parametrize(
    ("own", "given", "advised"),
    [
        ("float32", "float64", "float64"),
        ("complex64", "float64", "complex128"),
        ("float32", "complex128", "float64"),
        ("float16", "float32", "float32"),
    ],
)
def test_a_matrix_of_less_precision_than_b_is_refused(solver, own, given, advised):
    A = ms.sparse.eye(2, dtype=own)
    with pytest.raises(TypeError, match=f"less precision than b's {given}.*dtype=ms.{advised},"):
        solver(A, np.ones(2, given))


def test_a_list_or_integers_take_the_precision_of_a():
    for dtype in "float16", "float32":
        for b in [1.0, 2], np.array([1, 2]):
            assert cg(ms.sparse.eye(2, dtype=dtype), b).x.dtype == "float32"
