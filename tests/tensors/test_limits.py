"""Huge shapes cost only what they store, and results that cannot fit are refused."""

import pickle
import weakref

import numpy as np
import pytest
from support import assert_dense, read, sparse

import msparse as ms
from msparse.initializer import Normal, One
from msparse.sparse.nn import functional

HUGE = 10**12
LAST = HUGE - 1


@pytest.fixture
def huge(device):
    indices = [[LAST, 5], [5, LAST], [0, 7], [LAST, 5]]
    return ms.COOTensor(indices, np.array([2.0, 4, 0, -5]), (HUGE, HUGE)).to(device)


def listing(tensor):
    entries = read(tensor)
    return list(zip(map(tuple, entries.positions.tolist()), entries.values.tolist(), strict=True))


def test_a_huge_coo_matrix_works(huge):
    assert huge.numel() == HUGE**2
    assert listing(huge.coalesce()) == [((0, 7), 0), ((5, LAST), 4), ((LAST, 5), -3)]
    assert listing(huge.T) == [((5, LAST), -3), ((7, 0), 0), ((LAST, 5), 4)]
    assert listing(huge.abs().eliminate_zeros()) == [((5, LAST), 4), ((LAST, 5), 3)]
    assert listing(huge @ huge) == [((5, 5), -12), ((LAST, LAST), -12)]
    assert_dense(huge.sum(), 1.0)
    assert huge.to_scipy().shape == (HUGE, HUGE)
    assert str(HUGE) in repr(huge)


OPERATIONS = {
    "add": lambda A: A + A.T,
    "subtract": lambda A: A - A.T,
    "multiply": lambda A: A * A.T,
    "scale": lambda A: -A / 2,
    "threshold": lambda A: A.add(A.T, 2),
    "cast": lambda A: A.astype(ms.float32),
    "pow": lambda A: ms.sparse.pow(A, 2),
    "relu": functional.relu,
    "softmax": functional.softmax,
    "sparse sum": lambda A: ms.sparse.sum(A, 0),
    "transpose": lambda A: ms.sparse.transpose(A, [1, 0]),
    "addmm": lambda A: ms.sparse.addmm(A, A, A),
    "vstack": lambda A: ms.sparse.vstack([A, A]),
    "hstack": lambda A: ms.sparse.hstack([A, A]),
    "block_diag": lambda A: ms.sparse.block_diag([A, A]),
    "concat": lambda A: ms.ops.coo_concat([A, A], 1),
    "slice": lambda A: A[1:, :6],
    "column": lambda A: A[:, 5],
    "mesh": lambda A: A[np.ix_([5, -1], [5, -1])],
    "pickle": lambda A: pickle.loads(pickle.dumps(A)),
    "scipy": lambda A: ms.from_scipy(A.to_scipy()),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_huge_matrix_gives_what_a_small_one_does(name, huge):
    """Modulo 100, a position near either end of a huge axis is the same one on a short axis."""
    small = ms.COOTensor(huge.indices % 100, huge.values, (100, 100))
    found, expected = (listing(OPERATIONS[name](matrix)) for matrix in (huge, small))
    assert expected

    def shrunk(position):
        return tuple(at // HUGE * 100 + at % 100 for at in position)

    assert [(shrunk(position), value) for position, value in found] == expected


@pytest.mark.parametrize(
    ("operation", "gradient"),
    [
        (lambda A: A @ A, [8, -6, 0, 8]),
        (lambda A: A + A.T, [2, 2, 2, 2]),
        (lambda A: A * A, [-6, 8, 0, -6]),
        (lambda A: A[1:], [1, 1, 0, 1]),
        (lambda A: A.max(), [0, 1, 0, 0]),
    ],
)
def test_gradients_of_a_huge_matrix(operation, gradient, huge):
    operation(huge.requires_grad_()).sum().backward()
    assert huge.grad.values.tolist() == gradient


def test_a_huge_matrix_survives_a_file(huge, tmp_path):
    ms.save(tmp_path / "huge.npz", huge)
    loaded = ms.load(tmp_path / "huge.npz")
    assert (loaded.shape, listing(loaded)) == (huge.shape, listing(huge))


def test_a_huge_batch_works(device):
    indices = [[LAST, 0, 1], [3, 1, 0], [LAST, 1, 0]]
    a = ms.COOTensor(indices, np.array([2.0, 5, 3]), (HUGE, 2, 2)).to(device)
    assert listing(a @ a) == [((LAST, 0, 0), 6), ((LAST, 1, 1), 6)]
    assert_dense(a.sum(0, keepdims=False), [[0.0, 2], [8, 0]])
    twice = sparse(2 * np.eye(2), "coo", device)
    doubled = [((3, 1, 0), 10), ((LAST, 0, 1), 4), ((LAST, 1, 0), 6)]
    assert listing(a @ twice) == listing(twice @ a) == doubled


def test_the_largest_extents_sort_lexicographically(device):
    top = 2**63 - 2
    indices = [[top, 0, top], [1, top, 0], [top, 0, 1], [1, 0, top]]
    a = ms.COOTensor(indices, [1, 2, 3, 4], (top + 1,) * 3).to(device)
    assert a.coalesce().indices.tolist() == sorted(indices)
    assert a.coalesce().values.tolist() == [4, 2, 3, 1]


def test_a_csr_matrix_with_huge_rows_works(device):
    a = ms.CSRTensor([0, 2, 3], [LAST, 1, LAST], np.array([2.0, 1, 3]), (2, HUGE)).to(device)
    assert_dense(a.sum(1), [[3.0], [3]])
    assert_dense((a @ a.to_coo().T).to_dense(), [[5.0, 6], [6, 9]])
    assert listing(sparse([[1.0, 1]], "csr", device) @ a) == [((0, 1), 1), ((0, LAST), 5)]
    assert listing(a.optimize()) == [((0, 1), 1), ((0, LAST), 2), ((1, LAST), 3)]


def test_a_huge_row_tensor_works(device):
    a = ms.RowTensor([LAST, 0, LAST], np.array([[1.0, 2], [3, 4], [-5, 6]]), (HUGE, 2)).to(device)
    assert listing(a.abs()) == [((0,), [3, 4]), ((LAST,), [4, 8])]
    assert_dense(a.sum(0), [[-1.0, 12]])
    assert_dense((a.T @ a).to_dense(), [[25.0, -20], [-20, 80]])


def test_narrow_indices_may_address_a_huge_shape(device):
    a = ms.COOTensor(np.int16([[30_000, 2], [2, 30_000]]), [1.0, 2], (HUGE, HUGE)).to(device)
    assert listing(a @ a) == [((2, 2), 2), ((30_000, 30_000), 2)]


@pytest.mark.large
def test_row_numbers_widen_narrow_indices(device):
    indptr = np.int16([0] * 40_000 + [1])
    a = ms.CSRTensor(indptr, np.int16([0]), [1.0], (40_000, 1)).to(device)
    assert a.to_coo().indices.tolist() == [[39_999, 0]]
    assert a.T.indices.tolist() == [39_999]


def test_a_result_that_cannot_fit_is_refused_with_its_size(huge, device):
    tall = ms.COOTensor([[LAST, 0]], np.ones(1), (HUGE, 1)).to(device)
    for operation in (
        huge.to_dense,
        huge.to_csr,
        huge.optimize,
        huge.diagonal,
        lambda: huge.sum(0),
        lambda: huge.max(0),
        lambda: huge / huge,
        lambda: tall @ [1],
        lambda: tall @ [[1, 2]],
        lambda: [1] @ tall.T,
        lambda: ms.ones(HUGE, HUGE, device=device),
        lambda: ms.zeros(HUGE, device=device),
        lambda: ms.Tensor(shape=HUGE, init=One(), device=device),
        lambda: ms.Tensor(shape=HUGE, init=Normal(), device=device),
    ):
        with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes"):
            operation()


@pytest.mark.large
def test_a_sparse_product_that_cannot_fit_is_refused(device):
    column = sparse(np.ones((10**6, 1)), "csr", device)
    with pytest.raises(MemoryError, match=r"needs .*[\d,]+ bytes"):
        column @ column.T


def test_a_huge_broadcast_operand_is_refused_not_copied():
    ones = np.broadcast_to(1.0, (10**6, 10**6))
    for operation in (lambda: ms.Tensor(ones), lambda: ms.from_numpy(ones).to_csr()):
        with pytest.raises(MemoryError):
            operation()


def test_numpy_cannot_densify_unasked(format, device):
    with pytest.raises(TypeError, match="to_dense"):
        np.asarray(sparse([[1.0]], format, device))


def test_a_broadcast_operand_is_read_only_at_the_entries():
    a = ms.COOTensor([[0, 1], [5, 7]], np.array([1.0, 3]), (10**9, 10**9))
    twos = np.broadcast_to(2.0, a.shape)
    assert (a * twos).values.tolist() == [2, 6]
    assert (a / twos).values.tolist() == [0.5, 1.5]
    assert ms.sparse.mask_as(twos, a).values.tolist() == [2, 2]


@pytest.mark.large
def test_workspace_does_not_grow_with_the_number_of_products(peak_bytes):
    a = sparse(np.ones((512, 512)), "csr", "cpu")
    a @ a  # compiling takes memory too
    assert peak_bytes(lambda: a @ a) < 512**3 // 4


@pytest.mark.large
def test_broadcasting_does_not_repeat_the_sparse_operand(peak_bytes):
    a, batch = sparse(np.ones((300, 300)), "csr", "cpu"), np.ones((200, 300, 1))
    a @ batch
    assert peak_bytes(lambda: a @ batch) < 10 * batch.nbytes


@pytest.mark.parametrize(
    "step", [lambda A: A.T, lambda A: A.to_coo().to_csr(), lambda A: A.T.to_coo().T.to_csr()]
)
def test_a_tensor_does_not_keep_all_its_descendants_alive(step):
    original = latest = ms.Tensor([[1.0, 0, 2], [0, 3, 0]]).to_csr()
    patterns = []
    for _ in range(40):
        latest = step(latest)
        patterns.append(weakref.ref(latest._pattern))
    assert sum(pattern() is not None for pattern in patterns) <= 9
    assert latest.to_dense().tolist() == original.to_dense().tolist()
