"""`amg`: what its cycle is as a matrix, the systems that it solves, and what it keeps."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import dense, generators
from support.systems import numbers, on

import msparse as ms
from benchmarks import problems
from benchmarks.matrices import laplacian, rmat, uniform_rows
from benchmarks.problems import Problem
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import resolve
from msparse._core.backends import kernels_for, to_host, transfer, working_on
from msparse._sparse.solving.multigrid.aggregation import aggregates_of
from msparse.linalg import amg, bicgstab, cg, gmres


def iterations(problem, device="cpu", method=cg, rtol=1e-8):
    """Those that a consistent system takes, whose solution is checked by SciPy's product."""
    matrix, near_null, block = problem if isinstance(problem, Problem) else Problem(problem)
    b = matrix @ numbers(np.random.default_rng(0), matrix.shape[0], matrix.dtype)
    A = on(device, matrix)
    M = amg(A, None if near_null is None else dense(near_null, device), block)
    result = method(A, dense(b, device), rtol=rtol, M=M, maxiter=100)
    assert np.linalg.norm(matrix @ result.x.asnumpy() - b) <= 1.1 * rtol * np.linalg.norm(b)
    return result.iterations


def graph_laplacian(edges):
    weights = sp.csr_array(edges + edges.T, dtype=float)
    return sp.csgraph.laplacian(weights).tocsr()


def free(side):
    """A grid with no fixed boundary."""
    return graph_laplacian(-0.3 * sp.tril(laplacian(side, 2), -1))


def twisted(side, largest_angle=0.3):
    """A complex Hermitian Laplacian, as in a magnetic field."""
    below = sp.tril(laplacian(side, 2), -1, format="csr")
    below = below.astype(complex)
    below.data *= np.exp(1j * np.random.default_rng(0).uniform(0, largest_angle, below.nnz))
    return below + below.T.conj() + 4 * sp.eye_array(side**2)


def stretched(side):
    """Bilinear elements 30 times as long as they are wide."""
    element = np.einsum("a,aaij->ij", [1, 1e-3], problems.gradient_products(2))
    return problems.assembled(element, np.ones((side, side)))


def with_rows(matrix, diagonal):
    """Every seventh row is replaced, as a boundary condition, but its column stays."""
    is_fixed = np.arange(matrix.shape[0]) % 7 == 0
    return (sp.diags_array(1.0 * ~is_fixed) @ matrix + sp.diags_array(diagonal * is_fixed)).tocsr()


FAMILIES = {
    "poisson": lambda side: problems.poisson(side, 2),
    "poisson in 3-D": lambda side: problems.poisson(round(side ** (2 / 3)), 3),
    "anisotropic": lambda side: problems.anisotropic(side, 2),
    "stretched": stretched,
    "rough": lambda side: problems.rough(side, 2),
    "elasticity": lambda side: problems.elasticity(side // 2, 2),
    "singular": free,
}


@pytest.mark.parametrize("name", FAMILIES)
def test_ten_times_the_unknowns_take_hardly_more_iterations(name):
    few, more = (iterations(FAMILIES[name](side)) for side in (60, 190))
    assert more <= min(1.5 * few, 20)


SMALL = {
    **{name: FAMILIES[name](12) for name in ("poisson", "anisotropic", "rough", "elasticity")},
    "complex": twisted(10),
    "negative": -laplacian(10, 2),
    "parts and isolated nodes": sp.block_diag([free(8), sp.csr_array((3, 3)), free(3), [[2.0]]]),
    "diagonal": sp.diags_array(np.arange(1.0, 71)),
    "blocks with constants": problems.elasticity(4, 2)._replace(near_null_space=None),
    "repeated vectors": Problem(laplacian(10, 2), np.ones((100, 2))),
}


@pytest.mark.parametrize("name", SMALL)
def test_each_kind_of_system(name, device):
    assert iterations(SMALL[name], device) < 25


@pytest.mark.parametrize("method", [gmres, bicgstab])
@pytest.mark.parametrize(
    "matrix",
    [laplacian(100, 2, 0.05), with_rows(laplacian(60, 2), 1.0), with_rows(-laplacian(60, 2), 1.0)],
    ids=["convection", "identity rows", "identity rows in a negative matrix"],
)
def test_nonsymmetric_systems(matrix, method):
    assert iterations(matrix, method=method) < 20


def test_a_free_body():
    """Its own rigid motions are then the null space."""
    stiffness, motions, _ = problems.elasticity(20, 2)
    held = sp.csr_array((stiffness @ motions).round(9))
    loose = stiffness - held @ sp.csr_array(np.linalg.inv(motions.T @ held)) @ held.T
    assert iterations(Problem(loose, motions, 2)) < 20


def test_a_near_null_vector_undoes_any_scaling():
    units = np.random.default_rng(0).choice([-1, 1], 3600) * 10 ** np.linspace(-2, 2, 3600)
    matrix = sp.diags_array(units) @ laplacian(60, 2) @ sp.diags_array(units)
    assert iterations(Problem(matrix, 1 / units)) <= iterations(laplacian(60, 2)) + 1


def test_rows_in_different_units_need_no_near_null_vector():
    units = sp.diags_array(10 ** np.random.default_rng(0).uniform(-1, 1, 3600))
    assert iterations(units @ laplacian(60, 2) @ units) <= iterations(laplacian(60, 2)) + 3


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_any_scale(scale):
    A, b = ms.from_scipy(laplacian(20, 2)), np.ones(400)
    assert cg(A * scale, b, M=amg(A * scale)).iterations == cg(A, b, M=amg(A)).iterations


def test_a_penalty_on_the_boundary():
    matrix = free(40) + sp.diags_array(1e30 * (np.arange(1600) < 40))
    b = np.sin(np.arange(1600.0))
    x = cg(matrix, b, rtol=1e-10, M=amg(matrix), maxiter=20).x
    assert_allclose(x.asnumpy()[40:], sla.spsolve(matrix.tocsc(), b)[40:], atol=1e-7)


def test_a_nearly_singular_matrix_gets_a_cycle_in_double_precision():
    matrix = free(60) + sp.diags_array(1e-8 * (np.arange(3600) == 0))
    b = np.full(3600, 1.0)
    x = cg(matrix, b, rtol=1e-3, M=amg(matrix), maxiter=15).x
    assert_allclose(x.asnumpy(), b.sum() / 1e-8, rtol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "int64", "complex64"])
def test_dtypes(dtype):
    A = ms.from_scipy(laplacian(30, 2).astype(dtype))
    result = cg(A, [1] * 900, rtol=1e-4, M=amg(A), maxiter=12)
    assert result.x.dtype == amg(A).dtype == ("float64" if dtype == "int64" else dtype)
    assert_allclose(result.x.asnumpy(), sla.spsolve(laplacian(30, 2), np.ones(900)), rtol=1e-3)


@pytest.mark.parametrize(
    "edges",
    [
        rmat(13, 8),
        uniform_rows(30_000, 2),
        uniform_rows(10_000, 12),
        sp.eye_array(9999, format="csr")[[0] * 9999],
    ],
    ids=["power law", "thin expander", "expander", "star"],
)
def test_graphs_do_not_fill_the_coarse_levels(edges):
    matrix = graph_laplacian(edges)
    assert float(repr(amg(matrix)).rpartition("=")[2][:-1]) < 2.5
    assert iterations(matrix) < 30


@pytest.mark.parametrize("name", ["poisson", "rough", "elasticity", "complex"])
def test_the_cycle_is_a_convergent_hermitian_matrix(name):
    matrix, near_null, block = SMALL[name] if name != "complex" else Problem(SMALL[name])
    inverse = amg(matrix, near_null, block).matmat(np.eye(matrix.shape[0]))
    assert_allclose(inverse, inverse.conj().T, atol=1e-10 * abs(inverse).max())
    eigenvalues = np.linalg.eigvals(inverse @ matrix).real
    assert 0.2 < eigenvalues.min() < eigenvalues.max() < 1.4


def test_its_transpose_and_a_complex_operand(device):
    M, random = amg(on(device, laplacian(9, 2, 0.2))), np.random.default_rng(0)
    x, y = numbers(random, (81, 2), "complex128"), numbers(random, 81, "float64")
    image = M.matmat(dense(x, device))
    assert_allclose(y @ image, M.rmatvec(dense(y, device)) @ x)
    assert_allclose(image[:, 0].imag, M.matvec(dense(x[:, 0].imag, device)))


@given(random=generators, size=st.integers(0, 32))
def test_a_small_matrix_gets_its_pseudoinverse(random, size):
    matrix = graph_laplacian(sp.random_array((size, size), density=0.05, rng=random)).toarray()
    inverse = amg(sp.csr_array(matrix)).matmat(np.eye(size))
    assert_allclose(matrix @ inverse @ matrix, matrix, atol=1e-9)


@given(random=generators, size=st.integers(1, 60), is_symmetric=st.booleans())
def test_each_node_with_a_neighbour_is_in_an_aggregate_near_its_root(
    random, size, is_symmetric, device
):
    links = sp.random_array((size, size), density=0.04, rng=random) + sp.eye_array(size)
    links = sp.csr_array(links + links.T if is_symmetric else links)
    with working_on(place := resolve(device)):
        graph = CSRIndex(transfer(links.indptr, place), transfer(links.indices, place), size)
        found, count = aggregates_of(graph)
    found, is_near = to_host(found), (links @ links).toarray() != 0
    assert_array_equal(found == count, np.diff(links.indptr) == 1)
    for members in (found == number for number in range(count)):
        assert is_near[members][:, members].all(axis=0).any()


@pytest.mark.parametrize("name", ["rough", "elasticity"])
def test_threads_change_no_bit(name):
    matrix, *options = FAMILIES[name](150)
    results, before = [], ms.get_num_threads()
    try:
        for threads in 1, before:
            ms.set_num_threads(threads)
            results.append(cg(matrix, np.ones(matrix.shape[0]), M=amg(matrix, *options)).x)
    finally:
        ms.set_num_threads(before)
    assert_array_equal(*results)


@pytest.mark.parametrize("name", ["rough", "elasticity"])
def test_new_values_reuse_the_patterns_and_change_no_bit(name, device, monkeypatch):
    matrix, near_null, block = FAMILIES[name](12 if device != "cpu" else 80)
    near_null = None if near_null is None else dense(near_null, device)
    A, r = on(device, matrix), dense(np.sin(np.arange(matrix.shape[0])), device)
    amg(A, near_null, block)
    expected = amg(on(device, 4 * matrix), near_null, block).matvec(r)
    monkeypatch.delattr(kernels_for(A.device), "spgemm")
    assert_array_equal(amg(A * 4, near_null, block).matvec(r), expected)


def test_new_strong_connections_get_new_aggregates():
    across, along = (
        sp.kronsum(laplacian(40, 1) * it, laplacian(40, 1), "csr") for it in (1e3, 1e-3)
    )
    A, r = ms.from_scipy(across), np.ones(1600)
    first = amg(A)
    before = first.matvec(r)
    A.values[:] = along.data
    assert_array_equal(amg(A).matvec(r), amg(along).matvec(r))
    ms.empty_cache()
    assert_array_equal(first.matvec(r), before)


def test_gradients_pass_through_a_solve():
    matrix, b = laplacian(20, 2, 0.1), ms.ones(400, dtype=ms.float64, requires_grad=True)
    A = ms.from_scipy(matrix)
    gmres(A, b, rtol=1e-10, M=amg(A), maxiter=20).x.sum().backward()
    assert_allclose(b.grad.asnumpy(), sla.spsolve(matrix.T, np.ones(400)))


def test_scipys_solvers_take_it():
    matrix, start = laplacian(40, 2), np.random.default_rng(0).random((1600, 2))
    M = amg(matrix)
    assert sla.minres(matrix, start[:, 0], M=M, rtol=1e-10, maxiter=20)[1] == 0
    lowest = sla.lobpcg(matrix, start, M=M, largest=False, tol=1e-7, maxiter=40)[0][0]
    assert_allclose(lowest, 8 * np.sin(np.pi / 82) ** 2)


def test_the_repr_shows_the_levels():
    assert repr(amg(sp.eye_array(100))).endswith("levels=[100], complexity=1.00)")
    assert "levels=[400, " in repr(amg(laplacian(20, 2)))


@pytest.mark.parametrize(
    ("matrix", "options", "error", "message"),
    [
        ([[1, 1], [1, 0]], {}, ValueError, "row 1 of A has entries, but 0 on the diagonal"),
        ([[1, 0], [np.nan, 1]], {}, ValueError, "row 1 of A holds nan"),
        ([[1, 0]], {}, ValueError, "square"),
        (np.eye(4), {"block_size": 3}, ValueError, "divisor of A's 4 rows, not 3"),
        (np.eye(4), {"block_size": 0}, ValueError, "divisor"),
        (np.eye(2), {"near_null_space": [1, 1, 1]}, ValueError, "near_null_space must be"),
        (np.eye(2), {"near_null_space": [0, 0]}, ValueError, "not zero"),
        (np.eye(2), {"near_null_space": [[], []]}, ValueError, "not zero"),
        (np.eye(2), {"near_null_space": [1, np.inf]}, ValueError, "infinity"),
        (np.eye(2), {"near_null_space": [1, 1j]}, TypeError, "complex"),
    ],
)
def test_bad_input(matrix, options, error, message, device):
    with pytest.raises(error, match=message):
        amg(on(device, np.array(matrix, float)), **options)


def test_it_does_not_pickle():
    with pytest.raises(TypeError, match="pickle the matrix"):
        pickle.dumps(amg(laplacian(3, 2)))
