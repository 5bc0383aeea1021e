"""`linalg.solve`: its answers, its choices, its errors and its gradients."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import LinAlgError, norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import LinearOperator, aslinearoperator, spsolve
from support.systems import dominant, grid, numbers, on

import msparse as ms
from benchmarks import problems
from benchmarks.matrices import laplacian, uniform_rows
from msparse import linalg
from msparse._sparse.solving import attempts, candidates, choosing
from msparse._sparse.solving.traits import block_size

DTYPES = ["float32", "float64", "complex64", "complex128"]


@pytest.fixture
def built(monkeypatch):
    """The costly things that are built, in order."""
    names = []

    def noting(name, build):
        return lambda traits: names.append(name) or build(traits)

    for name in "substitution", "lu", "multigrid", "ilu0":
        monkeypatch.setattr(candidates, f"_{name}", noting(name, getattr(candidates, f"_{name}")))
    return names


@pytest.fixture(params=["with lu", "without lu"])
def either_way(request, monkeypatch):
    """Without `lu`, the CPU takes the paths of a GPU, on systems too large for a simulated one."""
    if request.param == "without lu":
        monkeypatch.setattr(choosing, "exact_candidates", lambda traits: [])


def sides(matrix, *columns):
    return np.random.default_rng(0).random((matrix.shape[0], *columns))


def assert_solves(matrix, b, rtol=1e-8):
    x = linalg.solve(matrix, b).asnumpy()
    assert x.shape == b.shape
    assert np.all(norm(b - matrix @ x, axis=0) <= 1.01 * rtol * norm(b, axis=0))


def free_grid(side):
    """A Laplacian with no boundary, whose weights are not round numbers."""
    links = sp.triu(grid(side), 1).tocsr()
    links.data = np.random.default_rng(0).uniform(0.5, 1.5, links.nnz)
    return sp.csr_array(sp.diags_array((links + links.T).sum(1)) - links - links.T)


@given(st.integers(0, 999), st.sampled_from([1, 7, 40, 230]), st.sampled_from(DTYPES))
def test_it_agrees_with_numpy(seed, size, dtype):
    random = np.random.default_rng(seed)
    array = dominant(random, size, dtype, density=min(1, 4 / size), hermitian=seed % 2)
    array = [np.asarray, np.negative, np.tril, np.triu, random.permutation][seed % 5](array)
    b = numbers(random, (size, 3) if seed % 3 else size, dtype)
    x = linalg.solve(on("cpu", array), b)
    assert x.dtype == dtype
    tolerance = max(1e-6, 200 * np.finfo(dtype).eps)
    assert_allclose(x.asnumpy(), np.linalg.solve(array, b), atol=tolerance)


@pytest.mark.parametrize(
    "elements", [[4, 1, 1, 3], [0, 2, 2, 0], [0, 2, -2, 0], [2, 0, 1, 4], [1, 2j, 3, 4]]
)
def test_tiny_systems_and_their_gradients_on_each_device(elements, device):
    array = np.reshape(elements, (2, 2)) * 1.0
    A = on(device, array).requires_grad_()
    b = ms.tensor([1.0, 0], dtype=ms.float64, device=device, requires_grad=True)
    x = linalg.solve(A, b)
    assert x.device == A.device
    assert_allclose(x.detach().asnumpy(), np.linalg.inv(array)[:, 0], atol=1e-8)
    if array.dtype.kind == "f":
        x.sum().backward()
        assert_allclose(b.grad.asnumpy(), np.linalg.inv(array).sum(0), atol=1e-8)


def test_the_error_says_what_was_tried(device):
    with pytest.raises(LinAlgError, match="may be singular") as caught:
        linalg.solve(on(device, np.ones((2, 2))), [1, 2])
    assert "cg with jacobi: " in str(caught.value)
    assert ("lu: the matrix is singular" if device == "cpu" else "lu was not") in str(caught.value)


SYSTEMS = {
    "negative": lambda: -grid(30),
    "rough": lambda: problems.rough(30, 2).matrix,
    "elasticity": lambda: problems.elasticity(12, 2).matrix,
    "convection": lambda: grid(25, 5),
    "Helmholtz": lambda: problems.helmholtz(25, 2).matrix,
    "damped Helmholtz": lambda: problems.helmholtz(25, 2).matrix + 0.01j * sp.eye_array(625),
    "Stokes": lambda: problems.stokes(12, 2).matrix,
    "huge": lambda: 1e200 * grid(20),
    "tiny": lambda: 1e-120 * grid(20, 0.5),
    "integers": lambda: grid(20).astype(int),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_it_solves_each_kind_of_system(name, either_way):
    assert_solves(matrix := SYSTEMS[name](), sides(matrix, 2))


def scattered(size):
    """Its factors would be dense, but it is well conditioned."""
    return sp.csr_array(uniform_rows(size, 6) + 12 * sp.eye_array(size))


@pytest.mark.parametrize(
    ("make", "columns", "last"),
    [
        (lambda: sp.tril(grid(30)), 1, ["substitution"]),
        (lambda: sp.diags_array(np.arange(1.0, 500)), 3, ["substitution"]),
        (lambda: grid(10), 1, ["lu"]),
        (lambda: scattered(39_000), 2, []),
        (lambda: grid(200), 1, ["multigrid"]),
        (lambda: grid(100), 60, ["lu"]),
        (lambda: grid(50) + sp.eye_array(2500), 1, []),
        (lambda: grid(50) + sp.eye_array(2500), 30, ["lu"]),
        (lambda: problems.helmholtz(60, 2).matrix, 1, ["lu"]),
    ],
)
def test_what_it_chooses(make, columns, last, built):
    assert_solves(matrix := make(), sides(matrix, columns))
    assert built[-1:] == last


def test_factors_that_would_not_fit_are_not_begun(built, monkeypatch):
    monkeypatch.setattr(attempts, "host_room", lambda: 1000)
    assert_solves(matrix := problems.helmholtz(20, 2).matrix, sides(matrix))
    assert "lu" not in built


@pytest.mark.parametrize(("side", "drift"), [(12, 0.5), (200, 0), (200, 0.02)])
def test_backward_builds_nothing_and_repeats_its_bits(side, drift, built):
    matrix, weights = grid(side, drift), sides(grid(side))[::-1].copy()
    A, b = on("cpu", matrix).requires_grad_(), ms.tensor(sides(matrix), requires_grad=True)
    loss = ((x := linalg.solve(A, b)) * weights).sum()
    assert built
    built.clear()
    loss.backward(retain_graph=True)
    adjoint, (rows, columns) = b.grad.asnumpy().copy(), matrix.tocoo().coords
    assert norm(weights - matrix.T @ adjoint) <= 1e-8 * norm(weights)
    assert_allclose(A.grad.values.asnumpy(), -adjoint[rows] * x.detach().asnumpy()[columns])
    loss.backward()
    assert_array_equal(b.grad.asnumpy(), 2 * adjoint)
    assert not built


def test_plans_and_threads_change_no_bit():
    A, b, threads = on("cpu", grid(150)), sides(grid(150)), ms.get_num_threads()
    first = linalg.solve(A, b).asnumpy()
    try:
        ms.set_num_threads(1)
        for _ in range(3):
            assert_array_equal(linalg.solve(A, b).asnumpy(), first)
    finally:
        ms.set_num_threads(threads)


@pytest.mark.parametrize("make", [lambda: free_grid(20), lambda: sp.csr_array(5 * np.eye(5) - 1)])
def test_a_singular_system_is_solved_only_if_it_has_a_solution(make, either_way):
    b = sides(matrix := make())
    assert_solves(matrix, b - b.mean())
    for excess in 1, 1e-5:
        with pytest.raises(LinAlgError, match="singular"):
            linalg.solve(matrix, b - b.mean() + excess)


def test_a_huge_unknown_does_not_hide_that_there_is_no_solution():
    with pytest.raises(LinAlgError, match="singular"):
        linalg.solve(sp.block_diag([free_grid(6), [[1e-30]]]), np.ones(37))
    with pytest.raises(LinAlgError, match="singular"):
        linalg.solve(free_grid(6), np.ones(36), rtol=0.9)


def test_rows_whose_rounding_dwarfs_b_are_solved():
    scales = 10 ** np.random.default_rng(0).uniform(-30, 30, 100)
    x = linalg.solve(sp.diags_array(scales) @ grid(10), np.ones(100))
    assert_allclose(x.asnumpy(), spsolve(grid(10), 1 / scales), rtol=1e-12)


def test_a_singular_triangle_moves_on():
    matrix = sp.csr_array(([2.0, 0], [0, 1], [0, 1, 2]))
    assert linalg.solve(matrix, [4, 0]).tolist() == [2, 0]
    with pytest.raises(LinAlgError, match="substitution: the pivot of row 1 is 0"):
        linalg.solve(matrix, [4, 1])


@pytest.mark.parametrize(("dtype", "size"), [("float32", 2000), ("float64", 50_000)])
def test_only_the_default_tolerance_yields_to_rounding(dtype, size, either_way):
    matrix, b, places = laplacian(size, 1).astype(dtype), np.full(size, 0.1, dtype), np.arange(size)
    exact = float(b[0]) * (places + 1) * (size - places) / 2
    assert_allclose(linalg.solve(matrix, b).asnumpy(), exact, rtol=2e-6)
    with pytest.raises(LinAlgError, match="rtol"):
        linalg.solve(matrix, b, rtol=1e-8)


def test_a_given_tolerance_is_met(either_way):
    b = sides(matrix := laplacian(12, 3))
    assert norm(b - matrix @ linalg.solve(matrix, b, 1e-13).asnumpy()) <= 1.1e-13 * norm(b)


def test_huge_rows_do_not_hide_the_others(either_way):
    penalties = np.where(np.arange(900) < 30, 1e30, 0)
    matrix, b = sp.csr_array(grid(30) + sp.diags_array(penalties)), penalties + 1
    assert_allclose(linalg.solve(matrix, b).asnumpy(), spsolve(matrix, b), rtol=1e-5)


def test_each_column_has_its_own_tolerance(either_way):
    assert_solves(grid(20), sides(grid(20), 3) * [1e100, 0, 1e-100])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("drift", [0, 0.5])
def test_a_matrix_free_operator(drift, dtype):
    matrix = grid(15, drift).astype(dtype)
    b = ms.tensor(sides(matrix, 2).astype(dtype), requires_grad=True)
    (x := linalg.solve(aslinearoperator(matrix), b)).sum().backward()
    assert_allclose(x.detach().asnumpy(), spsolve(matrix, b.detach().asnumpy()), rtol=1e-4)
    assert_allclose(b.grad.asnumpy(), spsolve(matrix.T, np.ones((225, 2))), rtol=1e-4)


def test_a_gradient_that_cannot_be_found_raises():
    b = ms.ones(9, dtype=ms.float64, requires_grad=True)
    with pytest.raises(RuntimeError, match="rmatvec"):
        linalg.solve(LinearOperator((9, 9), grid(3, 0.5).dot), b).sum().backward()
    seems_symmetric = sp.block_diag([[[1e8]], grid(2, 0.5), grid(2)])
    with pytest.raises(RuntimeError, match="rmatvec"):
        linalg.solve(LinearOperator((9, 9), seems_symmetric.dot), b).sum().backward()
    factor = 2
    x = linalg.solve(lambda x: factor * x, b)
    factor = 3
    with pytest.raises(RuntimeError, match="other products"):
        x.sum().backward()
    with pytest.raises(RuntimeError, match="gradient failed: no method"):
        linalg.solve(sp.csr_array(np.ones((9, 9))), b)[0].backward()


@pytest.mark.parametrize(("size", "shape"), [(0, (0,)), (0, (0, 2)), (3, (3, 0)), (3, (3,))])
def test_nothing_to_solve(size, shape, device):
    b = ms.zeros(shape, dtype=ms.float64, device=device, requires_grad=True)
    x = linalg.solve(on(device, np.eye(size)), b)
    x.sum().backward()
    assert_array_equal(x.detach().asnumpy(), np.zeros(shape), strict=True)
    assert_array_equal(b.grad.asnumpy(), np.ones(shape), strict=True)


@pytest.mark.parametrize(
    ("rows", "b", "rtol", "error", "message"),
    [
        ([[np.nan]], [1], None, ValueError, "A holds NaN"),
        ([[1]], [np.inf], None, ValueError, "b holds NaN"),
        ([[1]], [1, 2], None, ValueError, "b must be"),
        ([[1, 2]], [1], None, ValueError, "square"),
        ([[1]], [1], -1, ValueError, "rtol"),
        ([[1]], np.ones(1), None, TypeError, "less precision"),
        ([[1e-30]], [1e30], None, LinAlgError, "too large for float32"),
        ([[0]], [1], None, LinAlgError, "singular"),
    ],
)
def test_bad_input(rows, b, rtol, error, message):
    with pytest.raises(error, match=message):
        linalg.solve(on("cpu", np.array(rows, "float32")), b, rtol)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_unknowns_at_a_node_are_counted(dimensions):
    for make, size in (problems.elasticity, dimensions), (problems.rough, 1):
        assert block_size(on("cpu", make(6, dimensions).matrix)._pattern.csr) == size
