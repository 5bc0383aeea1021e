import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import linalg
from support import SAMPLE, any_entries, assert_dense, assert_sparse, one_cell, sparse

import msparse as ms


@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("array", [SAMPLE, np.zeros((2, 3)), SAMPLE.astype("int32")])
def test_every_scipy_format_comes_in(name, kind, array):
    tensor = ms.from_scipy(getattr(sp, f"{name}_{kind}")(array))
    assert_sparse(tensor, "coo" if name == "coo" else "csr", array, canonical=False)


@pytest.mark.parametrize("make", [sp.csr_array, sp.coo_array, sp.dok_array])
def test_a_scipy_vector_comes_in(make):
    assert_sparse(ms.from_scipy(make(SAMPLE[2])), "coo", SAMPLE[2], canonical=False)


def test_blocks_come_in():
    assert_dense(ms.from_scipy(sp.bsr_array(SAMPLE, blocksize=(3, 2))).to_dense(), SAMPLE)


@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("array", [np.eye(1), np.eye(3), SAMPLE])
def test_from_scipy_copies(name, array):
    matrix = getattr(sp, f"{name}_array")(array)
    tensor = ms.from_scipy(matrix)
    matrix.data[...] = 9
    assert_dense(tensor.to_dense(), array)


def test_scipy_moving_its_values_leaves_a_tensor_alone():
    diagonal = sp.csr_array(([0.0, 2, 3], [0, 1, 2], [0, 1, 2, 3]))
    tensor = ms.from_scipy(diagonal)
    diagonal.eliminate_zeros()
    assert tensor.diagonal().tolist() == [0, 2, 3]
    source = unsorted()
    tensor = ms.CSRTensor(source.indptr, source.indices, source.data, source.shape)
    source.max()
    assert tensor.to_dense().tolist() == [[2, 1], [4, 3]]


@pytest.mark.parametrize("make", [sp.csr_array, sp.csc_array])
def test_from_scipy_leaves_unsorted_duplicates_alone(make):
    matrix = make(([7.0, 1, 2], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    assert_dense(ms.from_scipy(matrix).coalesce().to_dense(), matrix.toarray())
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([1, 0, 1], [7, 1, 2])


@pytest.mark.parametrize("make", [sp.csr_array, sp.csc_array, sp.bsr_array])
def test_a_corrupt_scipy_matrix_is_refused(make):
    matrix = make(SAMPLE)
    matrix.indices[0] = 99
    with pytest.raises(ValueError, match=r"indices\[0\] is 99"):
        ms.from_scipy(matrix)


@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_blocks_that_do_not_tile_the_shape_are_refused(shape):
    """SciPy's `tocsr` would leave the pointers of the spare rows uninitialised."""
    with pytest.raises(ValueError, match=r"tile|multiple"):
        ms.from_scipy(sp.bsr_array((np.ones((1, 2, 2)), [0], [0, 1]), shape=shape))


def test_from_scipy_refuses_dense_arrays_and_products_refuse_scipy_ones():
    with pytest.raises(TypeError, match="ndarray"):
        ms.from_scipy(SAMPLE)
    with pytest.raises(TypeError, match="csr_array"):
        sparse(SAMPLE, "csr", "cpu") @ sp.csr_array(SAMPLE.T)


@given(st.data())
def test_to_scipy_and_back(format, device, data):
    a = data.draw(any_entries(format))
    exported = a.on(device).to_scipy()
    is_csr = format == "csr" and len(a.shape) == 2
    assert type(exported) is (sp.csr_array if is_csr else sp.coo_array)
    assert_array_equal(exported.toarray(), a.dense, strict=True)
    assert_dense(ms.from_scipy(exported).to_dense(), a.dense)


def test_to_scipy_is_a_snapshot(format, device):
    a = one_cell([2.0, -5.0], format, device)
    exported = a.to_scipy()
    exported.sum_duplicates()
    exported.data[:] = 0
    assert a.values.asnumpy().ravel().tolist() == [2, -5]


def test_float16_goes_out_as_float32(device):
    exported = sparse(SAMPLE, "csr", device, "float16").to_scipy()
    assert_array_equal(exported.toarray(), SAMPLE.astype("float32"), strict=True)


def test_solver_methods_give_numpy_arrays(format, device):
    array = SAMPLE + 1j * SAMPLE[::-1]
    a, adjoint = sparse(array, format, device), array.conj().T
    x, y = np.arange(8).reshape(4, 2) * (1 + 2j), np.arange(6).reshape(3, 2) * (1 - 2j)
    for method, matrix, operand in (
        (a.matvec, array, x[:, 0]),
        (a.matvec, array, x[:, :1]),
        (a.matmat, array, x),
        (a.rmatvec, adjoint, y[:, 0]),
        (a.rmatmat, adjoint, y),
    ):
        result = method(operand.tolist())
        assert type(result) is np.ndarray
        assert_array_equal(result, matrix @ operand, strict=True)


def test_scipy_solvers_take_a_tensor(format):
    array, b = SAMPLE @ SAMPLE.T + np.eye(3), np.array([1.0, 2, 3])
    solution, failure = linalg.cg(sparse(array, format, "cpu"), b, rtol=1e-12)
    assert not failure
    assert_allclose(array @ solution, b)
    least_squares = linalg.lsqr(sparse(SAMPLE, format, "cpu"), b)[0]
    assert_allclose(least_squares, np.linalg.pinv(SAMPLE) @ b, atol=1e-8)


def unsorted():
    return sp.csr_array([[1.0, 2], [3, 4]])[:, [1, 0]]


@pytest.mark.parametrize(
    "read", [lambda S: S.sum(), lambda S: S.max(), abs, lambda S: S > 0, lambda S: S.tolil()]
)
@pytest.mark.parametrize(
    "derive",
    [lambda S: S, sp.csr_matrix, sp.coo_array, lambda S: S.tocoo().T, lambda S: S.T.tocoo()],
)
@pytest.mark.parametrize(
    "make",
    [
        unsorted,
        lambda: pickle.loads(pickle.dumps(unsorted())),
        lambda: sp.csr_array(([1.0, 2, 3], [0, 0, 1], [0, 3]), shape=(1, 2)),
    ],
)
def test_scipy_sorting_its_source_leaves_a_tensor_alone(make, derive, read):
    source = make()
    expected, tensor = derive(source).toarray(), ms.from_scipy(derive(source))
    read(source)
    assert_dense(tensor.to_dense(), expected)


@pytest.mark.parametrize(
    "parts", [([2.0, 1], [1, 0], [0, 2]), ([2.0, 1], ([1, 0],))], ids=["csr", "coo"]
)
def test_scipy_sorting_a_vector_leaves_a_tensor_alone(parts):
    source = (sp.csr_array if len(parts) == 3 else sp.coo_array)(parts, shape=(2,))
    tensor = ms.from_scipy(source)
    source.tocsr().sum()
    assert_dense(tensor.to_dense(), [1.0, 2])


@pytest.mark.parametrize("copy", [None, False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: sp.csr_array(SAMPLE),
        lambda: sp.csr_array(SAMPLE).tocoo(),
        lambda: sp.coo_array(([1.0, 2, 3], ([0, 0, 1], [1, 1, 0]))),
        lambda: sp.coo_array((np.ones(3), np.array([[0, 0, 1], [1, 0, 0]]))),
    ],
)
def test_values_that_scipy_leaves_in_place_are_shared_only_on_request(make, copy):
    source = make()
    tensor = ms.from_scipy(source, copy=copy)
    assert np.shares_memory(tensor.values.asnumpy(), source.data) == (copy is False)
    source.sum()
    assert_dense(tensor.to_dense(), source.toarray())


def test_copy_false_raises_where_it_cannot_share():
    with pytest.raises(ValueError, match="sum_duplicates"):
        ms.from_scipy(unsorted(), copy=False)
    with pytest.raises(ValueError, match="only CSR and COO"):
        ms.from_scipy(sp.csc_array(SAMPLE), copy=False)
    with pytest.raises(TypeError, match="copy must be"):
        ms.from_scipy(unsorted(), copy="no")
