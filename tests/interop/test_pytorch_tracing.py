"""The operators under PyTorch's tracers: each traced program must follow new inputs."""

import io

import numpy as np
import pytest
from support import SAMPLE

import msparse as ms

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.filterwarnings("ignore:Sparse .* (beta|implicitly disabled)"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning"),
]

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from msparse.interop.torch import SparseLinear, edge_softmax, grouped_mm, sddmm, segment_mm, spmm  # noqa: E402
from msparse.interop.torch._memory import _by_address  # noqa: E402

assert_close = torch.testing.assert_close
MATRICES = {
    "csr": lambda: ms.Tensor(SAMPLE).to_csr(),
    "repeats": lambda: ms.COOTensor([[2, 3], [0, 1], [2, 3], [1, 0]], np.arange(4.0), (3, 4)),
}


def leaf(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()


class Everything(torch.nn.Module):
    def __init__(self, A):
        super().__init__()
        self.A, self.linear = A, SparseLinear(torch.tensor(SAMPLE).T, leaf(4))

    def forward(self, x):
        attention = edge_softmax(self.A, sddmm(self.A, x[:3], x.T))
        y = spmm(self.A, x, attention) + spmm(self.A, x, reduce="max")
        first, second = grouped_mm([y, x], [x.T, y.T])
        return segment_mm(self.linear(second), [0, 1, 4], torch.stack([first.T, second]))


def with_gradient(function, x):
    y = function(x)
    return y, *torch.autograd.grad(y.square().sum(), x)


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(file).module()


TRACERS = {
    "make_fx": lambda model, x: make_fx(model)(x),
    "make_fx before dispatch": lambda model, x: make_fx(model, pre_dispatch=True)(x),
    "compile": lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager"),
    "compile any size": lambda model, x: torch.compile(
        model, fullgraph=True, dynamic=True, backend="aot_eager"
    ),
    "export": lambda model, x: reloaded(torch.export.export(model, (x,))),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("kind", MATRICES)
def test_a_traced_model_follows_new_inputs(kind, tracer):
    torch.compiler.reset()
    model = Everything(MATRICES[kind]())
    model(leaf(4, 2))  # what this call keeps must not become a constant
    traced = TRACERS[tracer](model, leaf(4, 2))
    for seed in 1, 2:
        x = leaf(4, 2, seed=seed)
        assert_close(with_gradient(traced, x), with_gradient(model, x))


def test_strict_export_takes_a_layer_and_refuses_a_tensor_of_msparse():
    model, x = Everything(MATRICES["csr"]()), leaf(2, 3)
    program = torch.export.export(model.linear, (leaf(2, 3, seed=1),), strict=True)
    assert_close(reloaded(program)(x), model.linear(x))
    with pytest.raises(RuntimeError, match="exported with strict=False"):
        torch.export.export(model, (leaf(4, 2),), strict=True)


def test_a_compiled_function_can_ask_for_the_number_of_entries():
    A = MATRICES["repeats"]()
    scaled = torch.compile(lambda x: x * A.nnz(), fullgraph=True, backend="eager")
    assert scaled(torch.ones(1)).item() == 4


def test_a_compiled_product_sees_new_values_and_keeps_its_plans():
    A, x = MATRICES["csr"](), leaf(4, 2)
    compiled = torch.compile(lambda x: spmm(A, x), fullgraph=True, backend="aot_eager")
    compiled(x)
    memos = _by_address[A._pattern.csr.indices.ctypes.data]
    A.values.mul_(2)
    assert_close(compiled(x), 2 * torch.tensor(SAMPLE) @ x)
    assert _by_address[A._pattern.csr.indices.ctypes.data] is memos


@pytest.mark.parametrize("tracer", ["make_fx", "compile", "export"])
def test_a_write_between_a_traced_product_and_its_backward_is_harmless(tracer):
    class Product(torch.nn.Module):
        def forward(self, x):
            return spmm(A, x)

    torch.compiler.reset()
    A, x = MATRICES["csr"](), leaf(4, 2)
    unsaved = {"export": lambda model, x: torch.export.export(model, (x,)).module()}
    y = (TRACERS | unsaved)[tracer](Product(), x)(x)
    A.values.fill_(9)
    y.sum().backward()
    assert_close(x.grad, torch.tensor(SAMPLE).T @ torch.ones_like(y))


def test_a_write_is_noticed_even_if_the_product_changed_in_place():
    A = MATRICES["csr"]()
    y = spmm(A, leaf(4)).mul_(2)
    A.values.fill_(9)
    with pytest.raises(RuntimeError, match="changed in place"):
        y.sum().backward()


def test_a_write_before_a_second_derivative_is_noticed():
    A, x = MATRICES["csr"](), leaf(4, 2)
    (slope,) = torch.autograd.grad(spmm(A, x).square().sum(), x, create_graph=True)
    weights = leaf(3, 2)
    (linear,) = torch.autograd.grad(spmm(A, x), x, weights, create_graph=True)
    A.values.fill_(9)
    for result, source in (slope, x), (linear, weights):
        with pytest.raises(RuntimeError, match="changed in place"):
            torch.autograd.grad(result.sum(), source)


@pytest.mark.parametrize("tracer", ["compile", "export"])
def test_a_traced_model_can_read_a_layers_weight(tracer):
    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = SparseLinear(torch.tensor(SAMPLE))

        def forward(self, x):
            return self.layer(x) @ self.layer.weight

    torch.compiler.reset()
    model, x = Tied(), leaf(2, 4)
    assert_close(with_gradient(TRACERS[tracer](model, x), x), with_gradient(model, x))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap():
    A, x = MATRICES["csr"](), leaf(5, 4, 2).detach()
    assert_close(torch.vmap(lambda x: spmm(A, x))(x), torch.tensor(SAMPLE) @ x)


CSR = torch.tensor([0, 2, 2, 3]), torch.tensor([3, 1, 0]), [3, 4], "csr"
EDGES = torch.tensor([2, 0, 2]), torch.tensor([3, 1, 3]), [3, 4], "edges"
OFFSETS = torch.tensor([0, 1, 3])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("spmm", (*CSR, leaf(3), leaf(4, 2), it, None)) for it in ("sum", "mean", "max")),
        ("spmm", (*EDGES, leaf(3, 2), leaf(2, 4, 5), "sum", None)),
        ("spmm_transposed", (*CSR, leaf(3), leaf(3, 2), "sum", None)),
        ("sddmm", (*EDGES, leaf(2, 3, 5), leaf(2, 4, 5), "sum", None)),
        ("edge_softmax", (*EDGES, leaf(3, 2))),
        ("segment_mm", (leaf(3, 2), OFFSETS, leaf(2, 2, 4))),
        ("segment_sums", (leaf(3, 2), OFFSETS, leaf(3, 4))),
        ("grouped_mm", ([leaf(3, 2), leaf(1, 4)], [leaf(2, 2), leaf(4, 3)])),
    ],
)
def test_opcheck(name, arguments):
    outcomes = torch.library.opcheck(getattr(torch.ops.msparse, name).default, arguments)
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # PyTorch's, on any graph break
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("form", ["to_torch", "optimize", "to_coo"])
def test_what_the_compiler_cannot_follow_runs_eagerly(form, mode):
    A, x = getattr(MATRICES["csr"](), form)(), leaf(4, 2)

    def model(x):
        y = spmm(A, x)
        return edge_softmax(A, sddmm(A, y, x.T)).sum() + y

    torch.compiler.reset()
    with mode():
        assert_close(torch.compile(model, backend="aot_eager")(x), model(x))


def test_forward_mode_through_a_layer_is_refused():
    layer, x = SparseLinear(torch.eye(3)), torch.ones(2, 3)
    program = torch.export.export(layer, (x,)).module()
    values = layer.values.detach()
    for call, point in [
        (program, x),
        (lambda values: torch.func.functional_call(layer, {"values": values}, x), values),
    ]:
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(call, (point,), (point,))


def test_forward_mode_through_a_traced_grouped_product_is_refused():
    x, weights = torch.ones(3, 2), torch.ones(2, 2, 4)
    for product in lambda x: segment_mm(x, OFFSETS, weights), lambda x: grouped_mm([x], [x.T])[0]:
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(make_fx(product)(x), (x,), (x,))


@pytest.mark.parametrize("tracer", ["compile", "compile any size", "export"])
def test_a_traced_product_broadcasts(tracer):
    class Product(torch.nn.Module):
        def forward(self, x):
            return spmm(A, x)

    torch.compiler.reset()
    dense, x = torch.tensor(np.stack([SAMPLE, np.flip(SAMPLE)])[:, None]), leaf(5, 1, 3, 4, 2)
    A = ms.from_torch(dense.to_sparse())
    traced = TRACERS[tracer](Product(), x)
    assert_close(with_gradient(traced, x), with_gradient(dense.matmul, x))


def test_too_few_winners_are_refused():
    winners = torch.zeros(3, 1, dtype=torch.int64)
    with pytest.raises(ValueError, match="shape"):
        torch.ops.msparse.sddmm(*CSR, leaf(3, 2), leaf(4, 2), "max", winners)
