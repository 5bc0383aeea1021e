"""`SparseLinear`, against `torch.nn.Linear` with the same zeros."""

import copy
import io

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


@pytest.mark.parametrize("batch", [(), (0,), (1,), (3,), (2, 150)])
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


def test_distributed_training_can_send_the_buffers():
    assert {buffer.dtype for buffer in SparseLinear(torch.eye(4)).buffers()} <= {
        torch.int32,
        torch.int64,
    }
