"""`msparse.interop.torch`, against PyTorch's dense products and finite differences."""

import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from support import SAMPLE

import msparse as ms

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta|implicitly disabled)")

from msparse.interop.torch import edge_softmax, grouped_mm, sddmm, segment_mm, spmm  # noqa: E402
from msparse.interop.torch._patterns import torch_indices  # noqa: E402

assert_close, gradcheck = torch.testing.assert_close, torch.autograd.gradcheck
forward_ad = torch.autograd.forward_ad
gradgradcheck = torch.autograd.gradgradcheck
DENSE = torch.tensor(SAMPLE)
BATCH = torch.stack([DENSE, DENSE.flip(0)])
REPEATS = [[2, 0, 2, 1], [3, 1, 3, 0]]
MATRICES = {
    "csr": DENSE.to_sparse_csr,
    "coo": DENSE.to_sparse,
    "repeats": lambda: torch.sparse_coo_tensor(REPEATS, torch.arange(4.0).double(), (3, 4)),
    "csr batch": BATCH.to_sparse_csr,
    "coo batch": BATCH.to_sparse,
    "empty": (0 * DENSE).to_sparse_csr,
}


def leaf(*shape, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).to(device).requires_grad_()


def assert_gradients(function, *operands):
    assert gradcheck(function, operands)
    assert gradgradcheck(function, operands, fast_mode=True)


@pytest.fixture(params=MATRICES)
def matrix(request, torch_device):
    return MATRICES[request.param]().to(torch_device)


def positions(matrix):
    return tuple((matrix if matrix.is_sparse else matrix.to_sparse_coo())._indices())


def operand(matrix, library):
    """The matrix as a tensor of `library`, and the shape of its values there."""
    if library == "msparse":
        return (A := ms.from_torch(matrix)), A.values.shape
    return matrix, (matrix._values() if matrix.is_sparse else matrix.values()).shape


@pytest.mark.parametrize("library", ["torch", "msparse"])
@pytest.mark.parametrize("x_shape", [(4,), (4, 2), (2, 4, 1), (4, 0)])
def test_spmm(matrix, library, x_shape, torch_device):
    A, shape = operand(matrix, library)
    x, values = leaf(*x_shape, device=torch_device), leaf(*shape, device=torch_device)
    assert_close(spmm(A, x), matrix.to_dense() @ x)
    assert_close(spmm(A, x, values), dense_of(matrix, values) @ x)
    assert gradcheck(lambda x: spmm(A, x), [x])
    assert_gradients(lambda x, values: spmm(A, x, values), x, values)


@pytest.mark.parametrize("library", ["torch", "msparse"])
@pytest.mark.parametrize("depth", [0, 2])
def test_sddmm(matrix, library, depth, torch_device):
    (A, shape), batch = operand(matrix, library), matrix.shape[:-2]
    x, y = leaf(*batch, 3, depth, device=torch_device), leaf(*batch, depth, 4, device=torch_device)
    assert_close(sddmm(A, x, y), (x @ y)[positions(matrix)].reshape(shape))
    assert_gradients(lambda x, y: sddmm(A, x, y), x, y)
    assert gradcheck(lambda y: sddmm(A, x.detach(), y), [y])


def dense_of(matrix, values):
    return values.new_zeros(matrix.shape).index_put(positions(matrix), values.flatten(), True)


@pytest.mark.parametrize("kind", ["csr", "repeats", "empty"])
@pytest.mark.parametrize("heads", [1, 3])
def test_heads(kind, heads, torch_device):
    A = MATRICES[kind]().to(torch_device)
    values = leaf(len(positions(A)[0]), heads, device=torch_device)
    matrices = torch.stack([dense_of(A, each) for each in values.T])
    for x in leaf(4, 2, device=torch_device), leaf(heads, 4, 2, device=torch_device):
        assert_close(spmm(A, x, values), matrices @ x)
        assert_gradients(lambda x, values: spmm(A, x, values), x, values)
    left = leaf(heads, 3, 2, device=torch_device)
    assert_close(sddmm(A, left, x.mT), (left @ x.mT)[:, *positions(A)].T)
    assert_gradients(lambda left, x: sddmm(A, left, x.mT), left, x)


@pytest.mark.parametrize("reduce", ["mean", "max", "min"])
def test_reduce(matrix, reduce, torch_device):
    values = leaf(*operand(matrix, "torch")[1], device=torch_device)
    x, dense = leaf(*matrix.shape[:-2], 4, 2, device=torch_device), dense_of(matrix, values)
    terms, is_absent = dense[..., None] * x[..., None, :, :], (dense == 0)[..., None]
    expected = {
        "mean": terms.masked_fill(is_absent, torch.nan).nanmean(-2),
        "max": terms.masked_fill(is_absent, -torch.inf).amax(-2),
        "min": terms.masked_fill(is_absent, torch.inf).amin(-2),
    }[reduce].nan_to_num(0, 0, 0)
    assert_close(spmm(matrix, x, values, reduce=reduce), expected)
    assert_gradients(lambda x, values: spmm(matrix, x, values, reduce=reduce), x, values)


@pytest.mark.parametrize("library", ["torch", "msparse"])
def test_edge_softmax(matrix, library, torch_device):
    A, shape = operand(matrix, library)
    rows = torch.stack(positions(matrix)[:-1])
    shares_row = (rows[:, None] == rows[..., None]).all(0).double()
    for heads in [(), (2,)] if matrix.ndim == 2 else [()]:
        scores = leaf(*shape, *heads, device=torch_device)
        powers = scores.exp().flatten(0, len(shape) - 1)
        expected = (powers / (shares_row @ powers)).reshape(scores.shape)
        assert_close(edge_softmax(A, scores + 1000), expected)
        assert_gradients(lambda scores: edge_softmax(A, scores), scores)


def test_grouped_mm(torch_device):
    shapes = [(2, 3), (1, 0), (4, 1), (3, 2), (0, 2), (1, 5)]
    operands = [leaf(*shape, device=torch_device) for shape in shapes]
    lefts, rights = operands[:3], operands[3:]
    assert_close(grouped_mm(lefts, rights), list(map(torch.mm, lefts, rights)))
    assert_gradients(lambda *both: tuple(grouped_mm(both[:3], both[3:])), *operands)
    assert grouped_mm([], []) == []


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, ms.tensor])
def test_segment_mm(kind, torch_device):
    x, weights = leaf(5, 2, device=torch_device), leaf(3, 2, 3, device=torch_device)
    offsets = kind([0, 2, 2, 5])
    assert_gradients(lambda x, weights: segment_mm(x, offsets, weights), x, weights)
    found, expected = segment_mm(x, offsets, weights), [x[:2] @ weights[0], x[2:] @ weights[2]]
    assert_close(found, torch.cat(expected))
    offsets[1] = 0
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, torch.cat(expected))))


@pytest.mark.parametrize("dtypes", [(torch.cdouble, torch.cdouble), (torch.double, torch.cdouble)])
def test_complex_gradients(dtypes):
    A, (first, second) = MATRICES["repeats"](), dtypes
    x = leaf(4, 2, dtype=second)
    assert gradcheck(lambda x, values: spmm(A, x.conj(), values), [x, leaf(4, dtype=first)])
    assert gradcheck(lambda y, x: sddmm(A, y, x.T), [leaf(3, 2, dtype=first), x])


@pytest.mark.parametrize("kind", ["csr", "coo", "repeats"])
def test_the_gradient_of_a_sparse_leaf(kind):
    A, x = MATRICES[kind]().requires_grad_(), leaf(4, 2)
    spmm(A, x).sum().backward()
    stored = torch.zeros(3, 4).index_put(positions(A.detach()), torch.tensor(1.0))
    assert_close(A.grad.to_dense(), stored * x.sum(1))


def test_gradients_that_are_lazy_or_sparse():
    A, x = DENSE.to_sparse_csr(), leaf(4, 2)
    for loss in torch.sgn, torch.relu_:
        found, expected = (torch.autograd.grad(loss(y).sum(), x) for y in (spmm(A, x), DENSE @ x))
        assert_close(found, expected)
    torch.embedding(spmm(A, x), torch.tensor([2]), sparse=True).sum().backward()
    assert_close(x.grad, DENSE[2, :, None].expand(4, 2))


def test_bfloat16_and_autocast():
    A, x = DENSE.float().to_sparse_csr(), leaf(4, 2, dtype=torch.float32)
    with torch.autocast("cpu"):
        hidden = x @ torch.eye(2)
        product = spmm(A, hidden)
        narrow = spmm(A, hidden, A.values().bfloat16())
    assert hidden.dtype == torch.bfloat16
    assert_close(product, DENSE.float() @ hidden.float())
    assert_close(narrow, product.bfloat16())
    product.sum().backward()
    assert_close(x.grad, DENSE.float().T @ torch.ones(3, 2))


@pytest.mark.parametrize("kind", ["csr", "coo", "repeats", "csr batch"])
def test_plans_are_kept_and_then_freed(kind):
    A = MATRICES[kind]()
    spmm(A, leaf(4, 2)).sum().backward()
    pattern = weakref.ref(torch_indices(A).pattern)
    assert torch_indices(A.detach()).pattern is pattern()
    del A
    assert pattern() is None


def test_no_write_to_the_indices_goes_unnoticed():
    pointers, columns = np.array([0, 1, 2]), np.array([0, 1])
    coordinates, values = np.array([[0, 1], [0, 1]]), torch.tensor([1.0, 2.0]).double()
    x = leaf(2, 2)
    csr = torch.sparse_csr_tensor(*map(torch.from_numpy, (pointers, columns)), values, (2, 2))
    coo = torch.sparse_coo_tensor(torch.from_numpy(coordinates), values, (2, 2))
    writes = [(columns, [1, 0]), (columns, [0, 1]), (pointers, [0, 2, 2]), (coordinates, [1, 0])]
    for target, contents in writes:
        before, dense = spmm(csr, x), csr.to_dense()
        target[...] = contents
        assert_close(spmm(csr, x), csr.to_dense() @ x)
        assert_close(spmm(coo, x), coo.to_dense() @ x)
        assert_close(*(torch.autograd.grad(y.sum(), x) for y in (before, dense @ x)))
    wider = torch.sparse_csr_tensor(csr.crow_indices(), csr.col_indices(), values, (2, 4))
    assert_close(spmm(wider, DENSE.T), wider.to_dense() @ DENSE.T)
    columns[1] = 7
    with pytest.raises(ValueError, match=r"indices\[1\] is 7"):
        spmm(csr, x)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_operands_can_still_grow_in_place(layout):
    A, x = DENSE.to_sparse(layout=layout), leaf(4, 2).detach()
    spmm(A, x)
    A.add_(torch.ones_like(DENSE).to_sparse(layout=layout))
    x.resize_(4, 3).fill_(2)
    assert_close(spmm(A, x), (DENSE + 1) @ x)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no memory"):
        spmm(A, x)


def test_backward_notices_writes_in_place():
    for A in DENSE.to_sparse_csr(), MATRICES["repeats"](), ms.Tensor(SAMPLE).to_csr():
        product = spmm(A, leaf(4, 2))
        is_torch = isinstance(A, torch.Tensor)
        (A.values if not is_torch else A._values() if A.is_sparse else A.values()).mul_(2)
        with pytest.raises(RuntimeError, match=r"in ?place"):
            product.sum().backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_gradients_that_cannot_be_given_are_refused():
    A, x = ms.Tensor(SAMPLE).to_csr(), leaf(4, 2)
    with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
        spmm(A, forward_ad.make_dual(x, x))
    with pytest.raises(RuntimeError, match="requires grad in msparse"):
        spmm(A.requires_grad_(), x)
    with torch.inference_mode():
        assert_close(spmm(A, x + 1), DENSE @ (x + 1))


def test_bad_operands():
    A, x = ms.Tensor(SAMPLE).to_csr(), leaf(4, 2)
    for error, message, call in [
        (TypeError, "A must be a sparse", lambda: spmm(DENSE, x)),
        (TypeError, "sparse_csc", lambda: spmm(DENSE.to_sparse_csc(), x)),
        (TypeError, "x must be a dense torch.Tensor, not msparse", lambda: spmm(A, ms.ones(4))),
        (ValueError, "cannot multiply", lambda: spmm(A, x.T)),
        (ValueError, r"values must have shape \(5,\)", lambda: spmm(A, x, leaf(4))),
        (ValueError, "x is on meta", lambda: spmm(A, x.to("meta"))),
        (ValueError, "dense axes", lambda: spmm(BATCH[None].to_sparse(2), x)),
        (ValueError, "sddmm takes", lambda: sddmm(A, leaf(2, 3, 2), leaf(3, 2, 4))),
        (ValueError, "has shape", lambda: sddmm(A, x, x.T)),
        (ValueError, "reduce", lambda: spmm(A, x, reduce="prod")),
        (TypeError, "have an order", lambda: spmm(A, x * 1j, reduce="max")),
        (TypeError, "real floats", lambda: edge_softmax(A, torch.arange(5))),
        (ValueError, r"scores must have shape \(5,\)", lambda: edge_softmax(A, x)),
        (ValueError, "list_of_b has 2", lambda: grouped_mm([x], [x, x])),
        (RuntimeError, r"spmm\(A, x\)", lambda: A @ x),
        (ValueError, "from 0 to 4", lambda: segment_mm(x, [0, 3], leaf(1, 2, 2))),
        (TypeError, "integers", lambda: segment_mm(x, torch.tensor([0.0, 4]), leaf(1, 2, 2))),
    ]:
        with pytest.raises(error, match=message):
            call()


class Gradients(torch.utils.data.Dataset):
    """Large enough for the kernels to use threads, where they may."""

    def __init__(self):
        self.matrix = ms.from_scipy(sp.random_array((900, 900), density=0.2, format="csr", rng=0))

    def __len__(self):
        return 2

    def __getitem__(self, index):
        x = leaf(900, 2)
        product = spmm(self.matrix.to_torch() if index else self.matrix, x)
        product.square().sum().backward()
        return product.detach(), x.grad


@pytest.mark.filterwarnings("ignore:.*(multi-threaded|worker processes)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    dataset = Gradients()
    expected = [dataset[index] for index in range(2)]
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=None, num_workers=1, multiprocessing_context=start, timeout=120
    )
    assert_close(list(loader), expected, rtol=0, atol=0)


def test_offsets_of_any_integer_sequence_and_dtypes_that_only_msparse_promotes():
    x, weights = torch.ones(2, 1), torch.tensor([[[2.0]], [[3.0]]])
    for offsets in range(3), list(np.arange(3, dtype=np.uint64)):
        assert segment_mm(x, offsets, weights).tolist() == [[2], [3]]
    with pytest.raises(TypeError):
        segment_mm(x, None, weights)
    A = ms.CSRTensor([0, 1], [0], np.array([40_000], np.uint16), (1, 1))
    assert spmm(A, torch.tensor([[-2]], dtype=torch.int32)).tolist() == [[-80_000]]
