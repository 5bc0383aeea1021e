"""`SparseLinear`, against `torch.nn.Linear` with the same zeros."""

import copy
import io
import tracemalloc
from pathlib import Path

import pytest

import msparse as ms

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta|implicitly disabled)")

from msparse.interop.torch import SparseLinear  # noqa: E402

assert_close = torch.testing.assert_close


def pruned(seed=0):
    torch.manual_seed(seed)
    linear = torch.nn.Linear(70, 9)
    linear.weight.data *= torch.rand(9, 70) < 0.3
    return linear


def saved_and_loaded(thing, **options):
    torch.save(thing, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, **options)


@pytest.mark.parametrize("batch", [(), (0,), (1,), (3,), (2, 150), (2000,)])
def test_outputs_and_gradients(batch, torch_device):
    dense = pruned().to(torch_device)
    sparse = SparseLinear(dense.weight, dense.bias)
    x = torch.randn(*batch, 70, device=torch_device, requires_grad=True)
    found, expected = (layer(x) for layer in (sparse, dense))
    assert_close(found, expected)
    assert found.is_contiguous()
    ours = torch.autograd.grad(found.square().mean(), [x, sparse.values, sparse.bias])
    of_x, of_weight, of_bias = torch.autograd.grad(
        expected.square().mean(), [x, *dense.parameters()]
    )
    assert_close(ours, (of_x, of_weight[dense.weight != 0], of_bias))


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
        lambda weight: weight.to_sparse(1),
        lambda weight: ms.from_torch(weight).to_csr(),
    ],
)
def test_sparse_weights_are_copied(convert):
    weight = pruned().weight.detach()
    layer, expected = SparseLinear(convert(weight)), weight.clone()
    weight.zero_()
    assert_close(layer.weight, expected)
    assert layer.bias is None


def test_a_checkpoint_brings_its_own_zeros():
    source, x = pruned(), torch.randn(2, 70)
    layer = SparseLinear(*pruned(seed=1).parameters())
    layer(x)
    layer.load_state_dict(saved_and_loaded(SparseLinear(*source.parameters()).state_dict()))
    assert_close(layer(x), source(x))
    with pytest.raises(RuntimeError, match="not of a layer"):
        layer.load_state_dict(SparseLinear(torch.eye(3), torch.ones(3)).state_dict())


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda layer: saved_and_loaded(layer, weights_only=False)]
)
def test_a_copy_is_independent(duplicate):
    dense, x = pruned(), torch.randn(2, 70)
    layer = SparseLinear(*dense.parameters())
    layer(x)
    twin = duplicate(layer)
    layer.values.data.zero_()
    layer.indices.zero_()
    assert_close(twin(x), dense(x))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_dtypes(dtype, torch_device):
    dense, x = pruned(), torch.randn(2, 70).to(torch_device, dtype)
    layer = SparseLinear(*dense.parameters()).to(torch_device, dtype)
    assert_close(layer(x), dense.to(torch_device, dtype)(x), rtol=0.02, atol=0.01)
    layer(x).sum().backward()
    assert layer.values.grad.dtype is dtype


def test_bad_arguments():
    layer = SparseLinear(torch.eye(3))
    for error, message, call in [
        (TypeError, "weight must be a torch", lambda: SparseLinear([[1.0]])),
        (TypeError, "floats", lambda: SparseLinear(torch.eye(3).long())),
        (ValueError, r"\(out, in\)", lambda: SparseLinear(torch.ones(3))),
        (
            ValueError,
            r"bias must have shape \(3,\)",
            lambda: SparseLinear(torch.eye(3), layer.weight),
        ),
        (ValueError, r"\(\*, 3\)", lambda: layer(torch.ones(3, 2))),
    ]:
        with pytest.raises(error, match=message):
            call()
    layer.indices[1] = 3
    with pytest.raises(ValueError, match=r"indices\[1\] is 3"):
        layer(torch.ones(3))


def test_a_checkpoint_of_another_width_is_refused():
    layer = SparseLinear(torch.eye(4, 8))
    with pytest.raises(RuntimeError, match="not of a layer with 8 features in"):
        layer.load_state_dict(SparseLinear(torch.ones(4, 5)).state_dict())
    torch.testing.assert_close(layer.weight, torch.eye(4, 8))


@pytest.mark.parametrize(
    "write",
    [
        torch.nn.init.zeros_,
        torch.nn.init.normal_,
        torch.nn.init.xavier_uniform_,
        torch.nn.init.kaiming_uniform_,
        torch.nn.init.trunc_normal_,
        torch.nn.init.orthogonal_,
        torch.nn.init.eye_,
        lambda weight: weight.data.normal_(),
        lambda weight: weight.detach().T[0].zero_(),
        lambda weight: weight.chunk(2)[1].__imul__(2),
        lambda weight: weight.__setitem__(0, 1),
        lambda weight: setattr(weight, "data", torch.ones(9, 70)),
        lambda weight: setattr(weight, "requires_grad", False),
        lambda weight: weight.requires_grad_(False),
        lambda weight: torch.neg(weight, out=weight),
        lambda weight: torch._foreach_zero_([weight]),
        lambda weight: torch.nn.functional.relu(weight, inplace=True),
        lambda weight: weight.detach().numpy().fill(0),
    ],
)
def test_a_write_to_the_weight_raises(write):
    dense = pruned()
    layer = SparseLinear(dense.weight)
    with torch.no_grad(), pytest.raises((RuntimeError, ValueError), match="read-only"):
        write(layer.weight)
    assert_close(layer.weight, dense.weight)


def test_the_weight_can_be_read_saved_and_differentiated():
    dense, other, x = pruned(), pruned(seed=1), torch.randn(2, 70)
    layer = SparseLinear(dense.weight)
    torch.nn.functional.linear(x, layer.weight).sum().backward()
    assert_close(layer.values.grad, *torch.autograd.grad(layer(x).sum(), layer.values))
    with torch.no_grad():
        other.weight.copy_(weight := layer.weight)
    assert weight.shape.numel() == 9 * 70
    for twin in other.weight, saved_and_loaded(weight), copy.deepcopy(weight), weight.clone():
        assert_close(twin.detach().mul_(2), 2 * dense.weight)


@pytest.mark.parametrize("frozen", ["weight", "bias"])
def test_what_was_frozen_stays_frozen(frozen):
    dense = pruned()
    getattr(dense, frozen).requires_grad_(False)
    layer = SparseLinear(dense.weight, dense.bias)
    layer.load_state_dict(SparseLinear(*pruned(seed=1).parameters()).state_dict())
    assert layer.values.requires_grad == layer.weight.requires_grad == (frozen != "weight")
    assert layer.bias.requires_grad == (frozen != "bias")
    assert SparseLinear(dense.weight.detach()).values.requires_grad


@pytest.mark.parametrize("trains", [True, False])
def test_a_layer_made_from_another_under_no_grad_trains_if_that_one_does(trains):
    layer = SparseLinear(torch.eye(3)).requires_grad_(trains)
    with torch.no_grad():
        assert SparseLinear(layer.weight).values.requires_grad == trains


def test_resizing_a_layer_before_its_backward_pass_raises():
    layer = SparseLinear(torch.eye(3))
    y = layer(torch.ones(3, requires_grad=True))
    layer.values.data, layer.indices.data = layer.values.data[:1], layer.indices.data[:1]
    with pytest.raises((RuntimeError, ValueError), match="shape"):
        y.sum().backward()


def test_a_released_checkpoint_and_module_load_whole():
    released = torch.load(Path(__file__).parents[1] / "data/released_linear.pt", weights_only=False)
    fresh = SparseLinear(torch.ones(2, 3), torch.ones(2))
    fresh.load_state_dict(released["state_dict"])
    for layer in fresh, released["module"]:
        assert layer.weight.tolist() == [[1, 0, 2], [0, 0, 3]]
        layer(torch.tensor([1.0, 2, 3])).square().sum().backward()
        assert (layer.values.grad.tolist(), layer.bias.grad.tolist()) == ([34, 102, 174], [34, 58])


def test_distributed_training_can_send_the_buffers():
    assert {buffer.dtype for buffer in SparseLinear(torch.eye(4)).buffers()} <= {
        torch.int32,
        torch.int64,
    }


def test_a_large_batch_has_second_and_batched_gradients():
    dense, x = pruned().double(), torch.randn(2000, 70, dtype=torch.float64, requires_grad=True)
    directions, results = torch.randn(2, 2000, 9, dtype=torch.float64), []
    for layer in dense, SparseLinear(dense.weight, dense.bias):
        (first,) = torch.autograd.grad(layer(x).relu_().pow(3).sum(), x, create_graph=True)
        second = torch.autograd.grad(first.square().sum(), x)
        results.append(
            (second, torch.autograd.grad(layer(x), x, directions, is_grads_batched=True))
        )
    assert_close(*results)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("is_padded", [False, True])
def test_an_evaluating_transformer_needs_no_dense_weight(is_padded, monkeypatch):
    block = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder, x = torch.nn.TransformerEncoder(block, 2).eval(), torch.randn(2, 5, 8)
    mask = torch.arange(5) >= torch.tensor([[5], [3]]) if is_padded else None
    monkeypatch.delattr(SparseLinear, "weight")
    with torch.no_grad():
        expected = encoder(x, src_key_padding_mask=mask)
        encoder.layers[1].linear1 = SparseLinear(*block.linear1.parameters())
        assert_close(copy.deepcopy(encoder)(x, src_key_padding_mask=mask), expected)


def test_a_whole_layer_loads_once_its_class_is_trusted():
    layer, x = SparseLinear(*pruned().parameters()), torch.randn(2, 70)
    with torch.serialization.safe_globals([SparseLinear]):
        assert_close(saved_and_loaded(layer)(x), layer(x))


def test_a_layer_keeps_one_copy_of_its_indices(traceable_memory):
    first, layer = (SparseLinear(torch.ones(100, 2000)) for _ in range(2))
    first(x := torch.ones(2, 2000))  # loads the kernels
    tracemalloc.start()
    try:
        layer(x)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert layer.indices.nbytes <= held < 1.2 * layer.indices.nbytes


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.indices[-1:].fill_(1),
        lambda layer: layer.indices.data[-1:].fill_(1),
        lambda layer: layer.indices.numpy()[-1:].fill(1),
        lambda layer: layer.indptr.numpy()[1:2].fill(0),
        lambda layer: setattr(layer, "indices", layer.indices.flip(0).long()),
        lambda layer: layer.load_state_dict(SparseLinear(torch.eye(4).flip(0)).state_dict()),
        lambda layer: layer.load_state_dict(
            SparseLinear(torch.ones(4, 4)).state_dict(), assign=True
        ),
        lambda layer: layer.share_memory().to(torch.float32).indices.zero_(),
    ],
)
def test_a_layer_follows_its_indices(change):
    layer, x = SparseLinear(torch.eye(4)), torch.arange(1.0, 5)
    before, twin = layer(x), copy.deepcopy(layer)
    change(layer)
    assert_close(layer(x), layer.weight @ x)
    assert not layer(x).equal(before)
    assert_close(twin(x), before)


def test_a_loaded_layer_keeps_its_other_hooks(monkeypatch):
    layer = SparseLinear(torch.eye(3))
    handle = layer.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    monkeypatch.setattr(type(handle), "next_id", handle.id)  # as it may be in another process
    assert copy.deepcopy(layer)(torch.ones(3)).tolist() == [2, 2, 2]
