"""`jacobi`, `ic0` and `ilu0`, against textbook loops over dense arrays."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import assert_dense, dense, generators, sparse
from support.systems import dominant, grid, numbers, on

from msparse._sparse.solving import factors, triangular
from msparse.linalg import Preconditioner, cg, ic0, ilu0, jacobi


def incomplete_lu(array):
    packed, is_stored = array.copy(), array != 0
    for k in range(len(array)):
        rest = slice(k + 1, None)
        packed[rest, k] /= packed[k, k]
        packed[rest, rest] -= np.outer(packed[rest, k], packed[k, rest]) * is_stored[rest, rest]
    return (np.tril(packed, -1) + np.eye(len(array))) @ np.triu(packed)


def incomplete_cholesky(array):
    lower, is_stored = np.tril(array), np.tril(array) != 0
    for k in range(len(array)):
        rest = slice(k + 1, None)
        lower[k:, k] /= np.sqrt(lower[k, k].real)
        lower[rest, rest] -= np.outer(lower[rest, k], lower[rest, k].conj()) * is_stored[rest, rest]
    return lower @ lower.conj().T


ORACLES = {jacobi: lambda it: np.diag(it.diagonal()), ic0: incomplete_cholesky, ilu0: incomplete_lu}
each_kind = pytest.mark.parametrize("build", ORACLES, ids=lambda it: it.__name__)


@each_kind
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@given(
    random=generators,
    size=st.sampled_from([6, 1, 2, 14, 0]),
    width=st.sampled_from([(), (2,)]),
    density=st.sampled_from([0.3, 0, 1]),
)
def test_it_inverts_its_factors(device, build, dtype, random, size, width, density):
    array = dominant(random, size, dtype, density, hermitian=build is ic0)
    r, M = numbers(random, (size, *width), dtype), build(on(device, array))
    found = M(dense(r, device))
    assert (M.shape, M.dtype, found.dtype) == (array.shape, dtype, dtype)
    expected = np.linalg.solve(ORACLES[build](array), r)
    assert_allclose(found.asnumpy(), expected, atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("build", [ic0, ilu0])
@pytest.mark.parametrize("hub", [0, 60, 119])
def test_a_full_row_and_column(device, build, hub):
    random = np.random.default_rng(0)
    array = dominant(random, 120, density=0.01, hermitian=True)
    array[hub] = array[:, hub] = random.random(120) / 4
    array[hub, hub], r = 100, random.random(120)
    found = build(on(device, array))(dense(r, device))
    assert_allclose(found.asnumpy(), np.linalg.solve(ORACLES[build](array), r), atol=1e-13)


def test_a_factorisation_is_one_launch_however_many_levels_are_wide(device, simulator):
    array, r = np.kron(grid(2).toarray(), np.eye(40)), np.arange(160.0)
    found = ilu0(on(device, array))(dense(r, device))
    assert sum("eliminate" in launch.name for launch in simulator.launches) == 1
    assert_allclose(found.asnumpy(), np.linalg.solve(incomplete_lu(array), r))


def test_ic0_reads_only_the_lower_triangle(device):
    array, r = grid(3).toarray(), list(range(9))
    found = ic0(on(device, np.tril(array) + np.eye(9, k=2)))(r)
    assert_dense(found, ic0(on(device, array))(r).asnumpy())


@each_kind
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_bad_pivot_names_its_row(device, build, dtype):
    matrix = on(device, np.diag([1, 2, 3]).astype(dtype))
    for pivot in "nan", "inf", "0":
        matrix.values[1] = float(pivot)
        with pytest.raises(ValueError, match=f"the pivot of row 1 is {pivot}"):
            build(matrix)
    with pytest.raises(ValueError, match="row 1 is 0" if build is ilu0 else "row 1 has no pivot"):
        build(matrix.eliminate_zeros())


@pytest.mark.parametrize("array", [np.ones((3, 3)), [[1.0, 0, 0], [0, 0, 1], [0, 1, 1]]])
def test_ilu0_refuses_a_pivot_that_is_still_zero(device, array):
    with pytest.raises(ValueError, match=r"the pivot of row 1 is 0, .* use lu or solve"):
        ilu0(on(device, array))


def test_ilu0_stores_a_missing_diagonal(device, monkeypatch):
    saddle, r = np.array([[2.0, 0, 1], [0, 3, 1], [1, 1, 0]]), [1, 2, 3]
    matrix = on(device, saddle)
    assert_allclose(ilu0(matrix)(r).asnumpy(), np.linalg.solve(saddle, r))
    assert matrix.nnz() == 6
    monkeypatch.delattr(triangular, "find_levels")
    assert_allclose(
        ilu0(matrix.with_values(-matrix.values))(r).asnumpy(), np.linalg.solve(-saddle, r)
    )


KERSHAW = np.array([[3.0, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]])
PHASES = np.array([1, 1j, -1, 0.6 + 0.8j])


@pytest.mark.parametrize(
    ("array", "shift"),
    [
        (KERSHAW, 0.512),  # its last pivot is positive from 2 / sqrt(3) - 1, which is 0.155
        (KERSHAW * np.outer(PHASES, PHASES.conj()), 0.512),
        (np.ones((3, 3)), 0.002),
    ],
)
def test_ic0_shifts_the_diagonal_after_a_pivot_that_is_not_positive(device, array, shift):
    M, r = ic0(on(device, array)), np.arange(len(array), dtype=float)
    expected = np.linalg.solve(incomplete_cholesky(array + shift * np.diag(array.diagonal())), r)
    assert_allclose(M(dense(r, device)).asnumpy(), expected, atol=1e-9)
    assert repr(pickle.loads(pickle.dumps(M))).endswith(f"shift={shift})")


def test_ic0_keeps_away_from_the_shift_at_which_it_breaks_down():
    plate = grid(50) @ grid(50)
    b = plate @ np.random.default_rng(0).random(2500)
    assert cg(plate, b, rtol=1e-8, M=ic0(plate)).iterations < 200  # half of the shift takes 465


@given(random=generators, size=st.integers(2, 12))
def test_ic0_of_any_definite_matrix_is_definite(random, size):
    array = numbers(random, (size, size), float) * (random.random((size, size)) < 0.4)
    array = array + array.T
    array += (1e-6 - np.linalg.eigvalsh(array)[0]) * np.eye(size)
    units = 10 ** random.uniform(-5, 5, size)
    inverse = ic0(on("cpu", array * np.outer(units, units))).matmat(np.eye(size))
    assert np.linalg.eigvalsh(inverse * np.outer(units, units))[0] > 0


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ([[1.0, 0], [0, -2]], "row 1 is -2 on A's own diagonal, so A is not positive definite"),
        ([[1.0, 3], [3, 4]], r"A\[1, 0\] is 3, but in a positive definite matrix"),
        ([[1.0, 0], [np.nan, 4]], r"A\[1, 0\] is nan"),
    ],
)
def test_ic0_refuses_a_matrix_that_cannot_be_definite(device, array, message):
    with pytest.raises(ValueError, match=message):
        ic0(on(device, array))


@each_kind
def test_it_is_a_snapshot_that_pickles(device, build, format):
    matrix = sparse([[2.0, 0], [0, 4]], format, device)
    M = build(matrix)
    matrix.values.zero_()
    assert b"msparse._" not in pickle.dumps(M).replace(b"msparse._base.devices", b"")
    for each in M, pickle.loads(pickle.dumps(M)):
        assert_dense(each([2, 2]), [1, 0.5])


@each_kind
def test_new_values_reuse_the_analysis(device, build, monkeypatch):
    matrix, r = on(device, grid(3)), list(range(9))
    first = build(matrix)(r).asnumpy()
    monkeypatch.delattr(triangular, "find_levels")
    monkeypatch.delattr(factors, "part_of")
    assert_dense(build(matrix.with_values(2 * matrix.values))(r), first / 2)


def test_it_serves_scipys_solvers():
    matrix, b, steps = grid(20), np.ones(400), []
    x, failure = scipy.sparse.linalg.cg(matrix, b, M=ic0(on("cpu", matrix)), callback=steps.append)
    assert (failure, len(steps) < 20) == (0, True)
    assert_allclose(matrix @ x, b, atol=1e-3)


@each_kind
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_it_is_a_whole_linear_operator(build, dtype):
    random = np.random.default_rng(0)
    array, r = dominant(random, 7, dtype, hermitian=build is ic0), numbers(random, (7, 2), complex)
    M, inverse = build(on("cpu", array)), np.linalg.inv(ORACLES[build](array))
    for each in M, scipy.sparse.linalg.aslinearoperator(M):
        for found, expected in [
            (each.matvec(r[:, 0]), inverse @ r[:, 0]),
            (each.matmat(r), inverse @ r),
            (each.rmatvec(r[:, :1].real), inverse.conj().T @ r[:, :1].real),
            (each.rmatmat(r), inverse.conj().T @ r),
        ]:
            assert type(found) is np.ndarray
            assert_allclose(found, expected, strict=True)


def test_ilu0_serves_scipys_bicg():
    matrix, b, steps = grid(20, drift=0.3), np.ones(400), []
    x, failure = scipy.sparse.linalg.bicg(matrix, b, M=ilu0(matrix), callback=steps.append)
    assert (failure, len(steps) < 25) == (0, True)
    assert_allclose(matrix @ x, b, atol=1e-3)


def test_ic0_serves_scipys_lobpcg():
    matrix, guess = grid(12), np.random.default_rng(0).random((144, 3))
    values, vectors = scipy.sparse.linalg.lobpcg(
        matrix, guess, M=ic0(matrix), largest=False, maxiter=40
    )
    assert type(vectors) is np.ndarray
    assert_allclose(values, np.linalg.eigvalsh(matrix.toarray())[:3])


def test_a_hub_of_a_million_neighbours_is_not_walked_for_each():
    size = 1_000_000
    spokes = sp.coo_array(
        (np.ones(size - 1), (np.zeros(size - 1), np.arange(1, size))), (size, size)
    )
    star = spokes + spokes.T + size * sp.eye_array(size)
    assert_allclose(ilu0(on("cpu", star))(np.ones(size))[1].item(), 1 / size, rtol=1e-5)


def test_matmul_applies_it(device):
    M = jacobi(on(device, np.diag([2.0, 4])))
    assert (M @ [2, 2]).tolist() == [1, 0.5]


def test_it_is_not_made_directly():
    with pytest.raises(TypeError, match="made by jacobi"):
        Preconditioner()


@each_kind
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix, sp.coo_array, sp.dia_array])
def test_it_takes_a_scipy_matrix(build, kind):
    array, r = grid(3).toarray(), np.arange(9.0)
    assert_allclose(build(kind(array))(r), np.linalg.solve(ORACLES[build](array), r))
    with pytest.raises(TypeError, match="A must be a sparse tensor or a SciPy sparse matrix"):
        build(array)
