"""Each routine under the switch gives SciPy's own result, to the bit and in its order."""

import copy

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import LAYOUTS

from msparse.interop.scipy import _hooks, _routines, accelerate
from msparse.kernels_cpu.compiler import jit


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    monkeypatch.setattr(_hooks, "takes_every_call", True)
    monkeypatch.setattr(jit, "PARALLEL_WORK", 1)


def numbers(random, shape, dtype):
    """Some are zeros, some cancel, and the sums of the others depend on their order."""
    drawn = random.choice([0, 0.1, -0.1, *random.normal(size=5)], shape)
    kind = np.dtype(dtype).kind
    if kind == "c":
        drawn = drawn + 1j * random.choice([0, 0.3], shape)
    return (drawn if kind in "fc" else (drawn * 1000).astype(int)).astype(dtype)


def matrix_of(random, shape, dtype="float64", index_dtype="int32", longest=40):
    """Canonical, or else with unsorted and repeated columns."""
    lengths = random.integers(longest + 1, size=shape[0]) * (random.random(shape[0]) < 0.8)
    lengths[0] += 1
    indices = random.integers(shape[1], size=lengths.sum())
    matrix = sp.csr_array(
        (numbers(random, len(indices), dtype), indices, [0, *lengths.cumsum()]), shape
    )
    if random.random() < 0.5:
        matrix.sum_duplicates()
    matrix.indices, matrix.indptr = (
        it.astype(index_dtype) for it in (matrix.indices, matrix.indptr)
    )
    return matrix


def assert_identical(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        assert_identical(list(found.values()), list(expected.values()))
    elif isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_identical(*pair)
    elif sp.issparse(expected):
        assert_identical(vars(found), vars(expected))  # which holds its flags too
    else:
        assert_array_equal(found, expected, strict=True)
        if np.asarray(expected).dtype.kind == "f":
            assert_array_equal(
                np.signbit(found) & (found == 0), np.signbit(expected) & (found == 0)
            )


def taken(switch):
    return {line.split()[0] for line in switch.report().splitlines() if line.endswith("msparse")}


def check(call, *operands):
    """The result, and what becomes of the operands. It returns the routines that were taken."""
    theirs, ours = copy.deepcopy(operands), copy.deepcopy(operands)
    expected = call(*theirs)
    with accelerate() as switch:
        found = call(*ours)
    assert_identical((found, ours), (expected, theirs))
    return taken(switch)


def unit_blocks(matrix):
    return matrix.tobsr((1, 1))


def both(matrix):
    return sp.csr_matrix(matrix, copy=True), sp.csc_matrix(matrix.T, copy=True)


def merged(matrix):
    listed = matrix.tocoo()
    listed.sum_duplicates()
    return listed


# Calls on A and B, both of shape (m, n), and dense X of shape (n, 3) and Y of shape (m, 3).
CALLS = {
    "csr_matvec": lambda A, B, X, Y: A @ X[:, 0],
    "csc_matvec": lambda A, B, X, Y: (Y[:, 0] @ A, A.sum(axis=0)),
    "csr_matvecs": lambda A, B, X, Y: A @ X,
    "csc_matvecs": lambda A, B, X, Y: A.T @ Y,
    "csr_matmat_maxnnz": lambda A, B, X, Y: (A.T @ B, A.T.tocsr() @ B),
    "csr_matmat": lambda A, B, X, Y: A @ B.T,
    "csr_plus_csr": lambda A, B, X, Y: (A + B, A.T + B.T, A + A),
    "csr_minus_csr": lambda A, B, X, Y: (A - B, A - A),
    "csr_elmul_csr": lambda A, B, X, Y: A.multiply(B),
    "coo_tocsr": lambda A, B, X, Y: (A.T.tocoo().tocsr(), A.tocoo().tocsr()),
    "csr_tocsc": lambda A, B, X, Y: (A.tocsc(), A.T.tocsr()),
    "csr_todense": lambda A, B, X, Y: (A.toarray(), A.toarray("F"), A + B.toarray()),
    "csr_sort_indices": lambda A, B, X, Y: (setattr(A, "has_sorted_indices", 0), A.sort_indices()),
    "csr_sum_duplicates": lambda A, B, X, Y: (
        setattr(A, "has_canonical_format", 0),
        A.sum_duplicates(),
    ),
    "csr_eliminate_zeros": lambda A, B, X, Y: A.eliminate_zeros(),
    "csr_row_index": lambda A, B, X, Y: A[[-1, 0, 0, len(Y) // 2]],
    "csr_column_index1": lambda A, B, X, Y: A[:, ::2],
    "csr_column_index2": lambda A, B, X, Y: A[:, [-1, 0, 0, len(X) // 2, 0]],
    "get_csr_submatrix": lambda A, B, X, Y: (A[:-1], A[1:, 1:], A[:, :1], A[0, 0]),
    "bsr_matvec": lambda A, B, X, Y: unit_blocks(A) @ X[:, 0],
    "bsr_transpose": lambda A, B, X, Y: unit_blocks(A).T,
    "bsr_matmat": lambda A, B, X, Y: unit_blocks(A) @ unit_blocks(B).T,
    "_minor_reduce": lambda A, B, X, Y: (A.sum(axis=1), A.T.mean(axis=0), A.max(axis=1)),
    "count_nonzero": lambda A, B, X, Y: [it.count_nonzero(k) for it in both(A) for k in (0, -1)],
    "getnnz": lambda A, B, X, Y: [it.getnnz(axis=k) for it in both(A) for k in (0, -1, None)],
    "_sum_duplicates": lambda A, B, X, Y: merged(A.T),
}


def operands(seed, shape, dtype, index_dtype="int32"):
    random = np.random.default_rng(seed)
    matrices = [matrix_of(random, shape, dtype, index_dtype) for _ in "AB"]
    return *matrices, *(numbers(random, (extent, 3), dtype) for extent in shape[::-1])


def test_every_routine_has_a_case_and_is_known_in_this_scipy():
    assert list(CALLS) == [path.split(".")[-1] for path in _routines.ROUTINES | _routines.METHODS]
    with accelerate() as switch:
        assert "Left alone" not in switch.report()


@pytest.mark.parametrize("routine", CALLS)
@given(seed=st.integers(0, 1 << 30), shape=st.tuples(st.integers(1, 30), st.integers(1, 60)))
@settings(max_examples=25)
def test_results_are_identical(routine, seed, shape):
    check(CALLS[routine], *operands(seed, shape, "float64"))


@pytest.mark.parametrize("routine", CALLS)
def test_it_is_msparse_that_runs(routine):
    assert routine in check(CALLS[routine], *operands(0, (300, 70), "float64"))


@pytest.mark.parametrize(
    ("dtype", "index_dtype"), [("bool", "int32"), ("int8", "int32"), ("complex64", "int64")]
)
@pytest.mark.parametrize("routine", ["csr_matvecs", "csc_matvecs", "csr_matmat", "csr_minus_csr"])
def test_other_dtypes(routine, dtype, index_dtype):
    for seed in range(4):
        assert routine in check(CALLS[routine], *operands(seed, (20, 30), dtype, index_dtype))


def test_mixed_dtypes_are_cast_as_scipy_casts_them():
    A, B, X, _ = operands(0, (20, 30), "float64")
    assert "csr_matvecs" in check(lambda A, X: A @ X, A.astype("int16"), X)
    assert "csr_plus_csr" in check(lambda A, B: A + B, A.astype("float32"), B.astype("int64"))


@pytest.mark.parametrize("width", [1, 70, 150])
def test_widths(width):
    random = np.random.default_rng(0)
    A, X = matrix_of(random, (90, 90)), numbers(random, (90, width), "float64")
    assert check(lambda A, X: (A @ X, A.T @ X), A, X) >= {"csr_matvec" + "s" * (width > 1)}


def test_a_dense_operand_without_columns():
    A = matrix_of(np.random.default_rng(0), (9, 9))
    assert check(lambda A, X: (A @ X, A.T @ X), A, np.ones((9, 0))) == set()


def test_products_that_cancel_give_exact_zeros():
    rows = sp.csr_array((np.tile([0.1, -0.1], 500), np.arange(1000), np.arange(501) * 2))
    constant = np.full((1000, 3), 0.3)
    with accelerate():
        for matrix in rows, rows.tocsc():
            assert not (matrix @ constant).any()
            assert not (matrix @ constant[:, 0]).any()
            assert (matrix @ sp.csr_array(constant)).nnz == 0


def test_infinities_meet_the_zeros_that_are_not_stored():
    A, B = sp.csr_array([[np.inf, 0, np.nan, 1]]), sp.csr_array([[0, -np.inf, 0, -0.0]])
    assert check(lambda A, B: (A.multiply(B), A - B, A @ B.T), A, B) >= {"csr_elmul_csr"}


@pytest.mark.parametrize(
    "columns",
    [
        np.arange(3000) // 3,
        np.r_[0:2000, 2000:0:-1] // 2,  # on which quicksort gives way to a heap
        np.tile(np.arange(50), 40),
        np.zeros(100, int),
        np.random.default_rng(0).permutation(5000) * 400_000,  # too wide for 32-bit tags
    ],
    ids=["sorted", "organ pipe", "sawtooth", "equal", "wide"],
)
def test_duplicates_end_in_scipys_order(columns):
    row = sp.csr_array((np.arange(len(columns), dtype=float), columns, [0, len(columns)]))
    assert check(CALLS["csr_sort_indices"], row, None, None, None) == {"csr_sort_indices"}


def test_row_sums_are_numpys_at_every_length():
    lengths = np.r_[0:300, 1000, 1025, 9000, 70_001]
    values = np.random.default_rng(0).normal(size=lengths.sum())
    matrix = sp.csr_array(
        (values, np.zeros(len(values), "int32"), np.r_[0, lengths.cumsum()].astype("int32"))
    )
    assert check(lambda A: A.sum(axis=1), matrix) == {"_minor_reduce"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout):
    def calls(A, B, X, Y):
        A.data, X = LAYOUTS[layout](A.data), LAYOUTS[layout](X)
        return A @ X, A @ X[:, 0], A + B, A[[1, 0]], A.sum(axis=1)

    check(calls, *operands(0, (20, 30), "float64"))


def test_what_scipy_refuses_is_refused():
    A = matrix_of(np.random.default_rng(0), (20, 30))
    A.data.flags.writeable = False
    with accelerate():
        with pytest.raises(ValueError, match="read-only"):
            A.eliminate_zeros()
        A.indices[0] = -1
        with pytest.raises(ValueError, match="negative"):
            sp.csr_matrix(A).getnnz(axis=0)


def test_unused_room_in_the_arrays_is_not_followed():
    A, B, X, _ = operands(0, (20, 30), "float64")
    A.indices, A.data = np.append(A.indices, np.int32([1 << 30] * 9)), np.append(A.data, [1] * 9)
    check(lambda A, B, X: (A @ B.T, A @ X, A + B, A.tocsc(), A.sum(axis=1)), A, B, X)


def test_claiming_the_pages_of_a_large_result_keeps_what_it_holds():
    random = np.random.default_rng(0)
    matrix, held = matrix_of(random, (1000, 1001)), random.random((1000, 1001))
    assert check(lambda A, out: A + out, matrix, held) == {"csr_todense"}
