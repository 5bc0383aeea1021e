"""`msparse.interop.pyg`, against the layers that it replaces."""

import copy
import functools
import pickle

import pytest

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")
pytestmark = [
    pytest.mark.usefixtures("pyg_graphs_of_any_size"),
    pytest.mark.filterwarnings("ignore:Sparse .* (beta|implicitly disabled)"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]


from msparse.interop import pyg as ours  # noqa: E402

assert_close = torch.testing.assert_close
NAMES, NODES = ["GATConv", "GCNConv", "SAGEConv"], 6
GRAPHS = {
    "repeats, loops and an isolated node": [
        [0, 1, 1, 2, 2, 2, 4, 3, 1],
        [1, 2, 2, 2, 2, 0, 0, 3, 0],
    ],
    "no edges": [[], []],
}
LAYERS = [
    ("GCNConv", {}),
    ("GCNConv", {"improved": True, "bias": False}),
    ("GCNConv", {"cached": True}),
    ("GCNConv", {"add_self_loops": False}),
    ("GCNConv", {"normalize": False, "aggr": "mean"}),
    ("GCNConv", {"flow": "target_to_source"}),
    ("SAGEConv", {}),
    ("SAGEConv", {"aggr": "sum", "project": True, "normalize": True}),
    ("SAGEConv", {"root_weight": False, "flow": "target_to_source"}),
    ("GATConv", {}),
    ("GATConv", {"heads": 3, "dropout": 0.3, "residual": True}),
    ("GATConv", {"heads": 2, "concat": False, "add_self_loops": False, "bias": False}),
    ("GATConv", {"heads": 2, "edge_dim": 1, "negative_slope": 0.5}),
    ("GATConv", {"flow": "target_to_source"}),
]


def leaf(*shape, device="cpu"):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator).to(device).requires_grad_()


@pytest.fixture(params=GRAPHS)
def edges(request, torch_device):
    return torch.tensor(GRAPHS[request.param], dtype=torch.int64, device=torch_device)


def some_edges():
    return torch.tensor(next(iter(GRAPHS.values())))


def twins(name, features=4, device="cpu", **options):
    torch.manual_seed(0)
    theirs = getattr(pyg.nn, name)(features, 3, **options).to(device, torch.float64)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    layer = getattr(ours, name)(features, 3, **options).to(device, torch.float64)
    layer.load_state_dict(theirs.state_dict())
    return layer, theirs


def outcome(layer, leaves, *arguments, **options):
    """The result, its gradients, and whether PyG made a message for each edge."""
    torch.manual_seed(1)
    found = layer(*arguments, **options)
    out = found[0] if isinstance(found, tuple) else found
    inputs = [*leaves, *layer.parameters()]
    loss = out.sin().sum()
    return found, torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)


def assert_same(layers, leaves, *arguments, **options):
    assert_close(*(outcome(layer, leaves, *arguments, **options) for layer in layers))


def is_accelerated(out):
    def names(node):
        return [node.name(), *(it for each, _ in node.next_functions if each for it in names(each))]

    return any("msparse" in name for name in names(out.grad_fn))


@pytest.mark.parametrize(("name", "options"), LAYERS)
def test_outputs_and_gradients(name, options, edges):
    layers, x = twins(name, device=edges.device, **options), leaf(NODES, 4, device=edges.device)
    for _ in range(2):
        assert_same(layers, [x], x, edges)
    assert is_accelerated(layers[0](x, edges)) or not edges.numel()


@pytest.mark.parametrize(("name", "options"), [it for it in LAYERS if it[0] != "SAGEConv"])
def test_edge_weights(name, options, edges):
    layers, x = twins(name, device=edges.device, **options), leaf(NODES, 4, device=edges.device)
    weights = leaf(edges.shape[1], device=edges.device)
    assert_same(layers, [x, weights], x, edges, weights.exp())
    weights = weights.detach().exp()
    for _ in range(2):
        assert_same(layers, [x], x, edges, weights)
        weights += 1


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
@pytest.mark.parametrize("targets", [4, 8])
def test_bipartite(name, targets, edges):
    layers = twins(name, (4, 2), edges.device)
    pair = leaf(NODES, 4, device=edges.device), leaf(targets, 2, device=edges.device)
    assert_same(layers, pair, pair, edges)
    assert_same(layers, pair, pair, edges, size=(NODES, targets))
    assert_same(layers, pair, (pair[0], None), edges, size=(NODES, targets))
    assert is_accelerated(layers[0](pair, edges)) or not edges.numel()


def test_attention_weights_come_in_pygs_order(edges):
    layers, x = twins("GATConv", 4, edges.device, heads=2), leaf(NODES, 4, device=edges.device)
    assert_same(layers, [x], x, edges, return_attention_weights=True)
    _, (returned, _) = layers[0](x, edges, return_attention_weights=True)
    returned.zero_()
    assert_same(layers, [x], x, edges, return_attention_weights=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_that_is_changed_in_place(name):
    layers, x, edges = twins(name), leaf(NODES, 4), some_edges()
    with torch.inference_mode():
        layers[0](x, edges)
    assert_same(layers, [x], x, edges)
    edges.numpy()[0, 0] = 5
    assert_same(layers, [x], x, edges)
    edges[1, 0] = NODES
    with pytest.raises((ValueError, RuntimeError, IndexError), match=str(NODES)):
        layers[0](x, edges)


@pytest.mark.parametrize("name", NAMES)
def test_other_graphs_aggregations_and_hooks(name):
    layers, x, edges = twins(name), leaf(NODES, 4), some_edges()
    assert_same(layers, [x], x, pyg.utils.to_torch_csr_tensor(edges, size=NODES).double())
    assert_same(layers, [x], x, pyg.EdgeIndex(edges))
    for aggr in "max", "median":
        assert_same(twins(name, aggr=aggr), [x], x, edges)
    for layer in layers:
        layer.register_message_forward_hook(lambda layer, inputs, message: 2 * message)
    assert_same(layers, [x], x, edges)


def doubled(step):
    return functools.wraps(step)(lambda *arguments, **options: 2 * step(*arguments, **options))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("on_class", [False, True])
@pytest.mark.parametrize(
    "path",
    ["message", "aggregate", "update", "propagate", "aggr_module.forward", "aggr_module.reduce"],
)
def test_a_patched_step_is_followed(name, on_class, path, monkeypatch):
    layers, x, edges = twins(name), leaf(NODES, 4), some_edges()
    plain = layers[0](x, edges)
    module, _, step = path.rpartition(".")
    owners = [layer.get_submodule(module) for layer in layers]
    if on_class:  # ours inherit all but `propagate`
        owners = map(type, owners if step == "propagate" else owners[1:])
    for owner in owners:
        monkeypatch.setattr(owner, step, doubled(getattr(owner, step)))
    assert_same(layers, [x], x, edges)
    assert not torch.allclose(layers[0](x, edges), plain)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
def test_a_hook_on_the_aggregation_is_called(name, is_global, kind):
    (layer, _), x, called = twins(name), leaf(NODES, 4), []
    if is_global:
        register = getattr(torch.nn.modules.module, f"register_module_{kind}_hook")
    else:
        register = getattr(layer.aggr_module, f"register_{kind}_hook")
    with register(lambda module, *_: called.append(module)):
        layer(x, some_edges()).sum().backward()
    assert called.count(layer.aggr_module) == 1
    assert is_accelerated(layer(x, some_edges()))


def test_a_subclass_keeps_its_own_message():
    class Squaring(ours.SAGEConv):
        def message(self, x_j):
            return x_j.square()

    (_, theirs), layer, x = twins("SAGEConv"), Squaring(4, 3).double(), leaf(NODES, 4)
    layer.load_state_dict(theirs.state_dict())
    assert_close(layer(x, some_edges()), theirs((x.square(), x), some_edges()))


@pytest.mark.parametrize("name", NAMES)
def test_one_seed_gives_pygs_lazy_weights(name):
    results = []
    for module in ours, pyg.nn:
        torch.manual_seed(0)
        layer = getattr(module, name)(-1, 2, **({"residual": True} if name == "GATConv" else {}))
        results.append(layer(leaf(NODES, 4).float(), some_edges()))
    assert_close(*results)


@pytest.mark.parametrize("name", NAMES)
def test_scripting_and_tracing(name):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = twins(name)[0]

        def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
            return self.layer(x, edges)

    model, given = Model(), (leaf(NODES, 4), some_edges())
    scripted = [] if name == "GATConv" else [torch.jit.script(model)]  # nor does PyG's script
    for twin in torch.jit.trace(model, given), *scripted:
        assert_close(twin(*given), twins(name)[1](*given))
    assert is_accelerated(model(*given))


@pytest.mark.parametrize("name", NAMES)
@torch._functorch.config.patch(donated_buffer=False)  # for retain_graph
def test_copies_lazy_sizes_and_compiling(name):
    (layer, theirs), x, edges = twins(name), leaf(NODES, 4), some_edges()
    layer(x, edges)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), compiled:
        for graph in edges, edges.flip(0):
            assert_same((twin, theirs), [x], x, graph)
    assert is_accelerated(getattr(ours, name)(-1, 3).double()(x, edges))


@pytest.mark.parametrize("name", NAMES)
def test_an_explainer_masks_the_edges(name):
    from torch_geometric.explain.algorithm.utils import set_masks

    pair, x, edges, mask = twins(name), leaf(NODES, 4), some_edges(), leaf(9)
    for layer in pair:
        set_masks(layer, mask, edges)
    assert_close(*(layer(x, edges) for layer in pair))


@pytest.mark.parametrize("name", NAMES)
def test_transforms_that_the_operators_lack(name):
    x, edges = leaf(NODES, 4).detach(), some_edges()

    def derivatives(layer):
        def call(x):
            return layer(x, edges)

        return (
            torch.func.jvp(call, (x,), (x.cos(),)),
            torch.func.grad(lambda x: call(x).square().sum())(x),
            torch.autograd.functional.jacobian(call, x, vectorize=True),
        )

    assert_close(*map(derivatives, twins(name)))


@pytest.mark.parametrize("name", NAMES)
def test_a_replaced_aggregation_or_propagation_is_followed(name):
    class Silent(getattr(ours, name)):
        def propagate(self, *arguments, **options):
            return 0 * super().propagate(*arguments, **options)

    pair, x, edges = twins(name), leaf(NODES, 4), some_edges()
    silent = Silent(4, 3).double()
    assert_close(silent(x, edges), silent(x, edges[:, :0]))
    for layer in pair:
        layer.aggr_module = pyg.nn.MaxAggregation()
    assert_same(pair, [x], x, edges)


def test_overlapping_windows_of_edges_are_not_all_kept():
    from msparse.interop.torch._memory import _by_address

    (layer, _), edges = twins("GCNConv"), torch.randint(NODES, (2, 100))
    for start in range(50):
        layer(leaf(NODES, 4), edges[:, start : start + 50])
    assert len(_by_address[edges.data_ptr()]._plans) <= 16
