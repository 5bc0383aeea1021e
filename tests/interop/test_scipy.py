"""SciPy's classes on our kernels, against the plain ones."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import LAYOUTS, entries, extents, generators, whole_numbers

import msparse as ms
from benchmarks.matrices import laplacian, word_counts
from msparse.interop import scipy as accelerated
from msparse.interop.scipy import _products, accelerate

CLASSES = ["csr_array", "csc_array", "csr_matrix", "csc_matrix"]
DTYPE_PAIRS = [
    ("float64", "float64"),
    ("float32", "float32"),
    ("int64", "float32"),
    ("int32", "int64"),
    ("float64", "complex128"),
    ("complex64", "float32"),
    ("bool", "bool"),
    ("longdouble", "float64"),
]


@pytest.fixture(autouse=True, scope="module")
def forced():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_products, "LEAST_WORK", 0)
        yield


@pytest.fixture
def only_our_kernels(monkeypatch):
    """Call it once the expected results are there."""

    def remove_scipys():
        for name in "vector", "multivector", "sparse":
            monkeypatch.setattr(sp._compressed._cs_matrix, f"_matmul_{name}", None)

    return remove_scipys


def sample(name, rows=30, columns=20):
    numbers = whole_numbers(np.random.default_rng(0), (rows, columns), float)
    return getattr(sp, name)(numbers)


def assert_same(found, expected):
    assert sp.issparse(found) == sp.issparse(expected)
    if sp.issparse(expected):
        assert isinstance(found, type(expected))
        assert found.nnz == expected.nnz
        found, expected = found.toarray(), expected.toarray()
    assert type(found) is type(expected)
    assert_array_equal(found, expected, strict=True)


@st.composite
def compressed(draw, name, shape, dtype):
    """Unsorted or repeated indices stay as they are."""
    stored = draw(entries("csr", shape if "csr" in name else shape[::-1], dtype))
    indptr, indices = (each.astype(np.int32) for each in stored.indices())
    return getattr(sp, name)((stored.values, indices, indptr), shape=shape)


@pytest.mark.parametrize("dtypes", DTYPE_PAIRS)
@given(data=st.data(), name=st.sampled_from(CLASSES), random=generators)
def test_dense_products_on_either_side(dtypes, data, name, random):
    rows, columns = data.draw(st.tuples(extents, extents))
    plain = data.draw(compressed(name, (rows, columns), dtypes[0]))
    for width in (), (1,), (3,), (0,):
        right, left = (
            whole_numbers(random, it, dtypes[1]) for it in ((columns, *width), (*width, rows))
        )
        assert_same(accelerate(plain) @ right, plain @ right)
        assert_same(left @ accelerate(plain), left @ plain)


@pytest.mark.parametrize("dtypes", DTYPE_PAIRS[:5:2])
@given(data=st.data(), names=st.tuples(*[st.sampled_from(CLASSES)] * 2))
def test_sparse_products_store_no_zeros(dtypes, data, names):
    rows, inner, columns = data.draw(st.tuples(extents, extents, extents))
    left = data.draw(compressed(names[0], (rows, inner), dtypes[0]))
    right = data.draw(compressed(names[1], (inner, columns), dtypes[1]))
    for other in right, accelerate(right), right.tocoo():
        assert_same(accelerate(left) @ other, left @ right)
    assert_same(left @ accelerate(right), left @ right)


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_products_run_on_our_kernels(name, index_dtype, only_our_kernels):
    plain, square = sample(name), sample(name, 30, 30)
    plain.indptr, plain.indices = (
        plain.indptr.astype(index_dtype),
        plain.indices.astype(index_dtype),
    )

    def products(matrix):
        dense = matrix.toarray()
        yield from (matrix @ dense[0], dense[:, 0] @ matrix, matrix @ dense.T, dense.T @ matrix)
        yield from (matrix.T @ matrix, square @ matrix, matrix.dot(dense[1]))
        if "matrix" in name:
            yield from (matrix * dense.T, square * matrix, matrix * np.asmatrix(dense[0]).T)

    with pytest.warns() if "matrix" in name else np.errstate():
        expected = list(products(plain))
        only_our_kernels()
        found = list(products(accelerate(plain)))
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)
    assert found[4].indices.dtype == expected[4].indices.dtype


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", CLASSES[:2])
def test_any_layout(name, layout):
    plain = sample(name)
    matrix, dense = accelerate(plain), LAYOUTS[layout](plain.toarray().T)
    matrix.data = LAYOUTS[layout](matrix.data)
    assert_same(matrix @ dense, plain @ dense)
    assert_same(matrix @ dense[:, 0], plain @ dense[:, 0])


@pytest.mark.parametrize("name", CLASSES[:2])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_every_change_is_seen(name):
    matrix = accelerate(getattr(sp, name)(word_counts(60_000)))

    def reverse_indices():
        matrix.indices[:] = matrix.indices.max() - matrix.indices

    def assign():
        matrix[3, 5] = 77

    changes = [
        lambda: np.negative(matrix.data, out=matrix.data),
        reverse_indices,
        matrix.sort_indices,
        lambda: setattr(matrix, "data", np.arange(matrix.nnz) % 3.0),
        matrix.eliminate_zeros,
        assign,
        lambda: matrix.resize(1100, 300),
    ]
    for change in changes:
        change()
        dense = matrix.toarray()
        for _ in range(3):  # a plan would come with the third
            assert_same(matrix @ dense[3], dense @ dense[3])
            assert_same(dense[:, :3].T @ matrix, dense[:, :3].T @ dense)
        assert_same((matrix.T @ matrix).toarray(), dense.T @ dense)


@pytest.mark.parametrize("name", CLASSES)
def test_it_shares_the_arrays_and_results_stay_in_the_family(name):
    plain = sample(name)
    matrix = accelerate(plain)
    assert type(matrix) is getattr(accelerated, name)
    for part in "data", "indices", "indptr":
        assert np.shares_memory(getattr(matrix, part), getattr(plain, part))
    results = [
        *(matrix.T, matrix.T.T, matrix.tocsr(), matrix.tocsc(), matrix[2:9], matrix[:, [3, 1]]),
        *(matrix.copy(), copy.deepcopy(matrix), pickle.loads(pickle.dumps(matrix))),
        *(matrix + plain, 2 * matrix, -matrix, matrix / 2, matrix.astype("f"), matrix.power(2)),
        *(
            matrix.multiply(plain),
            matrix @ plain.T,
            plain + matrix,
            plain - matrix,
            matrix.conj(),
            abs(matrix),
        ),
    ]
    kinds = {type(result) for result in results}
    assert kinds == {getattr(accelerated, f"{format}{name[3:]}") for format in ("csr", "csc")}
    assert {kind.__module__ for kind in kinds} == {"msparse.interop.scipy"}


def test_a_large_product_shares_its_values_with_its_transpose():
    counts = accelerate(word_counts(60_000))
    product = counts @ counts.T
    assert product.data.nbytes > 4 << 20
    assert np.shares_memory(product.data, product.T.data)


@pytest.mark.parametrize("name", ["coo_array", "lil_array", "dok_matrix", "bsr_matrix"])
def test_other_formats_become_csr(name):
    matrix = accelerate(sample(name))
    assert type(matrix) is getattr(accelerated, f"csr{name[3:]}")
    assert_same(matrix.toarray(), sample(name).toarray())


def test_a_sparse_vector_is_left_to_scipy():
    vector, matrix = accelerate(sp.coo_array([1.0, 0, 2])), accelerate(sp.eye_array(3))
    assert vector @ np.ones(3) == 3
    assert (matrix @ vector).toarray().tolist() == (vector @ matrix).toarray().tolist() == [1, 0, 2]


def test_refusals():
    with pytest.raises(TypeError, match="not ndarray"):
        accelerate(np.eye(2))
    with pytest.raises(TypeError, match=r"not CSRTensor: call its to_scipy\(\)"):
        accelerate(ms.sparse.eye(2))
    with pytest.raises(ValueError, match=r"indices\[0\] is 5, outside \[0, 2\)"):
        accelerate(sp.csr_array(([1.0], [5], [0, 1]), shape=(1, 2)))
    with pytest.raises(ValueError, match="dimension mismatch"):
        accelerate(sample("csr_array")) @ np.ones(3)


def test_scipy_solvers():
    plain, source = laplacian(12, 2), np.arange(144.0)
    for solve in spla.spsolve, lambda *system: spla.lsqr(*system, atol=1e-12, btol=1e-12)[0]:
        assert_allclose(plain @ solve(accelerate(plain), source), source, atol=1e-6)


def test_sklearn_keeps_the_class(only_our_kernels):
    decomposition = pytest.importorskip("sklearn.decomposition")
    counts = word_counts(5000)
    expected = decomposition.TruncatedSVD(3, random_state=0).fit_transform(counts)
    only_our_kernels()
    found = decomposition.TruncatedSVD(3, random_state=0).fit_transform(accelerate(counts))
    assert_allclose(found, expected, atol=1e-8)


def test_pyamg_and_networkx():
    pyamg, networkx = pytest.importorskip("pyamg"), pytest.importorskip("networkx")
    matrix, source = accelerate(laplacian(20, 2)), np.ones(400)
    solution = pyamg.smoothed_aggregation_solver(matrix).solve(source, tol=1e-10)
    assert_allclose(matrix @ solution, source, atol=1e-7)
    assert networkx.from_scipy_sparse_array(matrix).number_of_edges() == 400 + 2 * 20 * 19


@pytest.mark.parametrize("name", CLASSES)
def test_a_plain_left_operand_keeps_its_meaning(name):
    plain = sample(name)
    assert_same(plain - accelerate(3 * plain), -2 * plain)
    assert_same(plain + accelerate(3 * plain), 4 * plain)
    assert_same(sum([accelerate(plain)] * 2), 2 * plain)
