"""`SparseConv3d` and `SubmConv3d`, against PyTorch's dense convolution."""

import io

import pytest

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.filterwarnings("ignore:Sparse .* (beta|implicitly disabled)"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch"),
]

from msparse._sparse.convolution import pairs  # noqa: E402
from msparse.interop.torch import SparseConv3d, SubmConv3d  # noqa: E402

assert_close = torch.testing.assert_close


def cloud(count=30, device="cpu"):
    """Unsorted points that may repeat, and their features."""
    torch.manual_seed(0)
    points = torch.stack([torch.randint(n, (count,)) for n in (2, 4, 5, 6)]).to(device)
    values = torch.randn(count, 3, dtype=torch.float64, device=device, requires_grad=True)
    return torch.sparse_coo_tensor(points, values, (2, 4, 5, 6, 3)), values


def network():
    layers = SubmConv3d(3, 5, 3), torch.nn.ReLU(), SubmConv3d(5, 4, 3, bias=False)
    return torch.nn.Sequential(*layers, SparseConv3d(4, 2, 3, stride=2, padding=1)).double()


def densely(model, x):
    mask = torch.zeros(*x.shape[:4], dtype=x.dtype, device=x.device)
    mask[tuple(x._indices())] = 1
    x, mask = x.to_dense().movedim(-1, 1), mask[:, None]
    for layer in model:
        if isinstance(layer, torch.nn.ReLU):
            x = x.relu()
            continue
        if (stride := getattr(layer, "stride", 1)) != 1:
            mask = torch.nn.functional.max_pool3d(mask, 3, stride, 1)
        x = mask * torch.conv3d(x, layer.weight.permute(4, 3, 0, 1, 2), layer.bias, stride, 1)
    return x.movedim(1, -1)


@pytest.mark.parametrize("count", [30, 0])
def test_a_network_and_its_gradients(count, torch_device):
    (x, values), model, found = cloud(count, torch_device), network().to(torch_device), []
    for out in model(x).to_dense(), densely(model, x):
        leaves = [values, *model.parameters()]
        found.append((out, torch.autograd.grad(out.sin().sum(), leaves, retain_graph=True)))
    assert_close(*found)


def test_a_gradient_with_other_points():
    (x, values), model = cloud(), network()
    seed = torch.randn(2, 2, 3, 3, 2, dtype=torch.float64) * (torch.rand(2, 2, 3, 3, 1) < 0.5)
    expected = torch.autograd.grad(densely(model, x), values, seed, retain_graph=True)
    for given in seed, seed.to_sparse(4):
        assert_close(torch.autograd.grad(model(x), values, given, retain_graph=True), expected)


@pytest.mark.parametrize("loss", [torch.sum, lambda it: it.square().sum()])
def test_a_penalty_on_gradients(loss):
    (x, values), model, found = cloud(), network(), []
    leaves = [values, *(model[at].weight for at in (0, 2, 3))]
    for out in model(x).values(), densely(model, x):
        slopes = torch.autograd.grad(loss(out), leaves, create_graph=True)
        penalty = sum(slope.square().sum() for slope in slopes)
        found.append(torch.autograd.grad(penalty, leaves, retain_graph=True))
    assert_close(*found)


@pytest.mark.parametrize("is_coalesced", [True, False])
def test_layers_share_a_plan_across_activations(is_coalesced, monkeypatch):
    built, build, model = [], pairs._neighbours, network().append(SubmConv3d(2, 2, 3).double())
    monkeypatch.setattr(pairs, "_neighbours", lambda *it: built.append(1) or build(*it))
    x = cloud()[0].coalesce() if is_coalesced else cloud()[0]
    with torch.no_grad():
        assert_close(model(x), model(x))
    assert len(built) == 3


def test_clouds_of_one_size_keep_their_own_points():
    x, model = cloud()[0].coalesce(), network()
    other = torch.sparse_coo_tensor(x.indices()[[0, 1, 1, 3]], x.values(), x.shape)
    moved = torch.sparse_coo_tensor(
        x.indices() ^ torch.tensor([[1], [0], [0], [0]]), x.values(), x.shape
    )
    for each in x, moved, other, x:
        assert_close(model(each).to_dense(), densely(model, each))


def test_saving_compiling_and_half_precision():
    (x, _), model, file = cloud(), network(), io.BytesIO()
    expected = model(x).to_dense()
    torch.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in loaded, torch.compile(model, backend="eager"):
        assert_close(twin(x).to_dense(), expected)
    assert_close(
        loaded.bfloat16()(x.bfloat16()).to_dense(), expected.bfloat16(), atol=0.02, rtol=0.02
    )
    assert "stride=(2, 2, 2), padding=1" in repr(model)


def test_bad_input():
    x, layer = cloud()[0], SubmConv3d(3, 1, 3)
    with pytest.raises(TypeError, match="sparse COO"):
        layer(x.to_dense())
    with pytest.raises(ValueError, match="channels as its dense axis"):
        layer(x.to_dense().to_sparse())
    layer(x)
    with pytest.raises(ValueError, match="claims to be coalesced"):
        layer(x.detach()._coalesced_(True))
    with pytest.raises(ValueError, match="kernel_size"):
        SparseConv3d(1, 1, 0)
    layer.weight = torch.nn.Parameter(torch.ones(3, 3, 3, 8, 1))
    with pytest.raises(ValueError, match=r"weight must have shape \(3, 3, 3, 3, 1\)"):
        layer(x)
