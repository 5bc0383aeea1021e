"""`from_torch` and `to_torch`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import DTYPES, SAMPLE

import msparse as ms

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta|implicitly disabled)")

from torch.multiprocessing.reductions import StorageWeakRef  # noqa: E402

BATCH = np.stack([SAMPLE, SAMPLE[::-1] * 2])
SPARSE = {
    "csr": lambda: torch.tensor(SAMPLE).to_sparse_csr(),
    "csr batch": lambda: torch.tensor(np.stack([BATCH, -BATCH])).to_sparse_csr(),
    "csr hybrid": lambda: torch.tensor(BATCH).to_sparse_csr(dense_dim=1),
    "csr hybrid batch": lambda: torch.tensor(BATCH[..., None] * [1, 2]).to_sparse_csr(dense_dim=1),
    "csr empty": lambda: torch.zeros(3, 4).to_sparse_csr(),
    "coo": lambda: torch.tensor(BATCH).to_sparse(),
    "coo hybrid": lambda: torch.tensor(BATCH).to_sparse(2),
    "coo empty": lambda: torch.zeros(0, 4).to_sparse(),
    "coo repeats": lambda: torch.sparse_coo_tensor([[1, 0, 1], [2, 0, 2]], [1.0, 2, 3], (2, 3)),
}


def values_of(sparse):
    return sparse._values() if sparse.is_sparse else sparse.values()


def checked(sparse):
    """The dense equivalent, once PyTorch has checked the invariants that its kernels trust."""
    parts = values_of(sparse), sparse.shape
    if sparse.is_sparse:
        flag = sparse.is_coalesced()
        torch.sparse_coo_tensor(sparse._indices(), *parts, is_coalesced=flag, check_invariants=True)
    else:
        indices = sparse.crow_indices(), sparse.col_indices()
        torch.sparse_csr_tensor(*indices, *parts, check_invariants=True)
    return sparse.to_dense().cpu().numpy()


@pytest.mark.parametrize("dtype", DTYPES)
def test_dense_shares_memory_on_request(dtype):
    source = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype))[:, ::2].T
    for tensor in ms.from_torch(source, copy=False), ms.from_dlpack(source), ms.as_tensor(source):
        assert_array_equal(tensor.asnumpy(), source.numpy(), strict=True)
        for back in tensor.to_torch(), torch.from_dlpack(tensor):
            assert (back.data_ptr(), back.stride()) == (source.data_ptr(), source.stride())
            assert back.dtype == source.dtype


@pytest.mark.parametrize("kind", SPARSE)
def test_sparse_round_trip_shares_values(kind, torch_device):
    source = SPARSE[kind]().to(torch_device)
    A = ms.from_torch(source, copy=False)
    back = A.to_torch()
    assert type(A) is (ms.COOTensor if source.is_sparse else ms.CSRTensor)
    assert back.layout == source.layout
    values_of(source).mul_(3)
    assert_array_equal(A.to_dense().asnumpy(), checked(source), strict=True)
    assert_array_equal(checked(back), checked(source), strict=True)


@pytest.mark.parametrize("kind", SPARSE)
def test_sparse_values_are_copied_by_default(kind, torch_device):
    source = SPARSE[kind]().to(torch_device)
    A, expected = ms.from_torch(source), checked(source)
    values_of(source).mul_(3)
    assert_array_equal(A.to_dense().asnumpy(), expected, strict=True)


@pytest.mark.parametrize(
    "move",
    [torch.Tensor.share_memory_, torch.Tensor.set_, lambda it: it.resize_(1 << 21)],
    ids=["share_memory_", "set_", "resize_"],
)
def test_pytorch_may_move_the_storage_of_a_source(move):
    source = torch.ones(1 << 20)
    tensor = ms.from_torch(source)
    assert tensor.asnumpy().ctypes.data != source.data_ptr()
    move(source).zero_()
    assert tensor.sum().item() == 1 << 20


@pytest.mark.parametrize(
    "share", [lambda it: ms.from_torch(it, copy=False), ms.from_dlpack, ms.as_tensor]
)
def test_shared_storage_cannot_be_resized_and_outlives_set_(share):
    source = torch.ones(3)
    tensor, storage = share(source), StorageWeakRef(source.untyped_storage())
    with pytest.raises(RuntimeError, match="not resizable"):
        source.untyped_storage().resize_(0)
    source.set_()
    assert not storage.expired()
    assert tensor.tolist() == [1, 1, 1]


def test_copy_false_raises_where_it_cannot_share():
    with pytest.raises(ValueError, match="pending conj"):
        ms.from_torch(torch.tensor([1 + 2j]).conj(), copy=False)
    with pytest.raises(TypeError, match="copy must be"):
        ms.from_torch(torch.ones(1), copy="no")


@pytest.mark.parametrize("kind", ["csr", "coo"])
@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_indices_are_never_shared(kind, dtype):
    values = np.array([1.0, 2.0])
    if kind == "csr":
        A = ms.CSRTensor(np.array([0, 1, 2], dtype), np.array([1, 0], dtype), values, (2, 2))
    else:
        A = ms.COOTensor(np.array([[0, 1], [1, 0]], dtype), values, (2, 2))
    exported = A.to_torch()
    checked(exported)
    imported = ms.from_torch(exported)
    (exported._indices() if kind == "coo" else exported.col_indices()).fill_(99)
    if kind == "csr":
        exported.crow_indices().fill_(99)
    A.indices.to_torch().fill_(99)
    torch.from_dlpack(A.indices).fill_(99)
    assert A.to_dense().tolist() == imported.to_dense().tolist() == [[0, 1], [2, 0]]


def test_frozen_values_stay_frozen():
    A = ms.Tensor(SAMPLE).to_csr().optimize()
    for alias in A.to_torch().values(), A.values.to_torch(), torch.from_dlpack(A.values):
        alias.zero_()
    assert_array_equal(A.to_dense().asnumpy(), SAMPLE)


def test_layouts_that_pytorch_lacks():
    backwards = ms.from_numpy(np.arange(3.0)[::-1])
    assert backwards.to_torch().tolist() == torch.from_dlpack(backwards).tolist() == [2, 1, 0]
    unsorted = ms.CSRTensor([0, 3], [2, 0, 2], np.arange(1.0, 4)[::-1], (1, 3))
    assert checked(unsorted.to_torch()).tolist() == [[2, 0, 4]]
    rows = ms.RowTensor([1, 1], [[1.0, 2], [3, 4]], (2, 2))
    assert checked(rows.to_torch()).tolist() == [[0, 0], [4, 6]]
    uneven = ms.Tensor(np.stack([SAMPLE, SAMPLE * (SAMPLE > 0)])).to_csr()
    with pytest.raises(ValueError, match="to_coo"):
        uneven.to_torch()
    assert_array_equal(checked(uneven.to_coo().to_torch()), uneven.to_dense().asnumpy())


@pytest.mark.parametrize("take", [ms.from_torch, ms.from_dlpack])
def test_pending_signs_and_bfloat16(take):
    conjugate = torch.tensor([1 + 2j]).conj()
    assert take(conjugate).tolist() == [1 - 2j]
    assert take(conjugate.imag).tolist() == [-2]
    with pytest.raises(TypeError, match="bfloat16"):
        take(torch.ones(2, dtype=torch.bfloat16))


def test_gradients_are_not_lost_in_silence():
    for source in torch.ones(2), SPARSE["csr"](), SPARSE["coo"]():
        with pytest.raises(RuntimeError, match="detach"):
            ms.from_torch(source.requires_grad_())
        with torch.no_grad():
            tensor = ms.from_torch(source).requires_grad_()
        with pytest.raises(RuntimeError, match="detach"):
            tensor.to_torch()
        assert torch.equal(tensor.detach().to_torch().to_dense(), source.to_dense())


def test_bad_input():
    with pytest.raises(TypeError, match="not ndarray"):
        ms.from_torch(SAMPLE)
    with pytest.raises(TypeError, match="sparse_csc"):
        ms.from_torch(torch.eye(2).to_sparse_csc())
    for shape in (), (2,):
        no_axis = torch.sparse_coo_tensor(
            torch.empty(0, 1), torch.ones(1, *shape), shape, check_invariants=False
        )
        with pytest.raises(ValueError, match="no sparse axis"):
            ms.from_torch(no_axis)
    with pytest.raises(ValueError, match="on meta"):
        ms.from_torch(torch.ones(2, device="meta"))
    with pytest.raises(ValueError, match=r"indices\[0\] is 5"):
        ms.from_torch(torch.sparse_csr_tensor([0, 1], [5], [1.0], (1, 2), check_invariants=False))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_pytorch_reads_an_unsorted_source_without_moving_its_values(layout):
    values = torch.tensor([2.0, 1, 4, 3])
    if layout == "csr":
        source = torch.sparse_csr_tensor([0, 2, 4], [1, 0, 1, 0], values, check_invariants=False)
    else:
        source = torch.sparse_coo_tensor(
            [[0, 0, 1, 1], [1, 0, 1, 0]], values, check_invariants=False
        )
    tensor = ms.from_torch(source, copy=False)
    source.sum(), source.abs(), source + source, source @ source, source.to_sparse().coalesce()
    assert tensor.to_dense().tolist() == [[1, 2], [3, 4]]


def test_pytorch_devices_and_dtypes_serve_as_ours():
    like = torch.ones(1, dtype=torch.float64)
    for tensor in (ms.ones(2, 2), ms.ones(2, 2).to_csr()):
        assert tensor.to(like.device) is tensor
        assert tensor.device == like.device
        assert tensor.to(like.device, like.dtype).dtype == tensor.to(like).dtype == ms.float64
    assert ms.zeros(1, device=like.device, dtype=torch.int16).dtype == ms.int16
    assert ms.device(torch.device("cuda", 1)) == "cuda:1"
    with pytest.raises(ValueError, match="unknown device 'meta'"):
        ms.ones(1).to(torch.device("meta"))
