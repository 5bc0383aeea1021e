"""`msparse.interop.pyg.accelerate`, against the same layers with the switch off."""

import copy
import gc
import inspect
import subprocess
import sys
import weakref

import pytest

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")
pytestmark = [
    pytest.mark.usefixtures("pyg_graphs_of_any_size"),
    pytest.mark.filterwarnings("ignore:.*[Ss]parse"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]

from torch_geometric import nn, utils  # noqa: E402

from msparse.interop.pyg import _accelerate, _graphs, accelerate  # noqa: E402

assert_close, leaky_relu = torch.testing.assert_close, torch.nn.functional.leaky_relu
NODES = 7
EDGES = [[0, 1, 1, 2, 2, 2, 4, 3, 1, 6], [1, 2, 2, 2, 2, 0, 0, 3, 0, 4]]


@pytest.mark.parametrize(
    ("edges", "width", "is_taken"),
    [(9_000, 1433, False), (10_556, 64, False), (10_556, 1433, True), (20_000, 16, True)],
)
def test_a_modest_graph_is_taken_only_with_wide_messages(edges, width, is_taken, monkeypatch):
    monkeypatch.undo()
    with accelerate() as switch:
        nn.SimpleConv()(torch.ones(9, width), torch.zeros(2, edges, dtype=int))
    assert ("scatter" in taken(switch.report())) == is_taken


def leaf(*shape, device="cpu"):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator).to(device).requires_grad_()


def outcome(call, leaves, order=1):
    torch.manual_seed(1)
    out = call()
    loss = out.sin().sum()
    for higher in reversed(range(order)):
        found = torch.autograd.grad(loss, leaves, create_graph=bool(higher), materialize_grads=True)
        loss = sum(it.square().sum() for it in found)
    return out, found


def assert_same(call, leaves, order=1):
    """The report of two calls with the switch on, both of which must agree with PyG."""
    expected = outcome(call, leaves, order)
    with accelerate() as switch:
        for _ in range(2):
            assert_close(outcome(call, leaves, order), expected)
    return switch.report()


def taken(report):
    return {line.split()[0] for line in report.splitlines() if line.endswith("msparse")}


def built(make, device="cpu"):
    torch.manual_seed(0)
    return make().to(device, torch.float64)


FUSED = {
    "GCN": lambda: nn.GCNConv(4, 3),
    "SAGE": lambda: nn.SAGEConv(4, 3),
    "max": lambda: nn.SAGEConv(4, 3, "max"),
    "several": lambda: nn.SAGEConv(4, 3, ["min", "mean", "sum"]),
    "GIN": lambda: nn.GINConv(torch.nn.Linear(4, 3), train_eps=True),
    "APPNP": lambda: nn.APPNP(3, 0.1, dropout=0.2),
    "Cheb": lambda: nn.ChebConv(4, 3, 3),
    "LightGCN": lambda: nn.LGConv(flow="target_to_source"),
    "GATv2": lambda: nn.GATv2Conv(4, 3, heads=2, dropout=0.2),
    "Transformer": lambda: nn.TransformerConv(4, 3, heads=2),
    "model": lambda: nn.GraphSAGE(4, 5, 2),
}


@pytest.mark.parametrize("name", FUSED)
def test_no_message_is_made(name, torch_device):
    layer, x = built(FUSED[name], torch_device), leaf(NODES, 4, device=torch_device)
    edges = torch.tensor(EDGES, device=torch_device)
    report = assert_same(lambda: layer(x, edges), [x, *layer.parameters()])
    assert "scatter" in taken(report)
    assert "used in another way" not in report


OTHERS = {
    "GAT": lambda: nn.GATConv(4, 3, heads=2),
    "Edge": lambda: nn.EdgeConv(torch.nn.Linear(8, 9)),
    "median": lambda: nn.SAGEConv(4, 3, "median"),
    "AGNN": nn.AGNNConv,
    "gated": lambda: nn.ResGatedGraphConv(4, 3),
}


@pytest.mark.parametrize("name", FUSED | OTHERS)
def test_second_derivatives(name):
    layer, x, edges = built((FUSED | OTHERS)[name]), leaf(NODES, 4), torch.tensor(EDGES)
    assert_same(lambda: layer(x, edges), [x, *layer.parameters()], order=2)


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_ties_share_a_gradient_as_in_pyg(reduce, torch_device):
    x = leaf(NODES, 8, device=torch_device).detach().round().clamp(-1, 1).requires_grad_()
    layer, edges = nn.SimpleConv(reduce), torch.tensor(EDGES, device=torch_device)
    assert "scatter" in taken(assert_same(lambda: layer(x, edges), [x]))


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_values_that_are_not_finite(reduce):
    x, edges = leaf(NODES, 4).detach(), torch.tensor(EDGES)
    x[1, 0], x[2, 1], x[4, 2], x[6] = torch.nan, torch.inf, -torch.inf, -torch.inf

    def call():
        return nn.SimpleConv(reduce)(x.requires_grad_(), edges)

    expected = outcome(call, [x])
    with accelerate():
        assert_close(outcome(call, [x]), expected, equal_nan=True)


GRAPHS = {
    "EdgeIndex": lambda edges: pyg.EdgeIndex(edges, sparse_size=(NODES, NODES)),
    "sorted": lambda edges: pyg.EdgeIndex(edges, sparse_size=(NODES, NODES)).sort_by("col")[0],
    "CSR": lambda edges: utils.to_torch_csr_tensor(edges, size=NODES).double(),
    "COO": lambda edges: utils.to_torch_coo_tensor(edges, size=NODES).double(),
}


@pytest.mark.parametrize("name", ["GCN", "SAGE", "GATv2"])
@pytest.mark.parametrize("kind", GRAPHS)
def test_other_kinds_of_graph(name, kind):
    layer, x, graph = built(FUSED[name]), leaf(NODES, 4), GRAPHS[kind](torch.tensor(EDGES))
    assert taken(assert_same(lambda: layer(x, graph), [x])) & {"scatter", "spmm"}


def test_relations_and_types_of_node():
    x, y, edges = leaf(NODES, 4), leaf(5, 4), torch.tensor(EDGES)
    relational, kinds = built(lambda: nn.RGCNConv(4, 3, 3)), torch.arange(10) % 2
    assert "scatter" in taken(assert_same(lambda: relational(x, edges, kinds), [x]))
    graphs = {("a", "to", "b"): edges, ("b", "from", "a"): edges.flip(0)}
    layer = built(
        lambda: nn.HeteroConv({it: nn.GATv2Conv(4, 3, add_self_loops=False) for it in graphs})
    )
    report = assert_same(lambda: torch.cat([*layer({"a": x, "b": y}, graphs).values()]), [x, y])
    assert {"scores", "softmax", "scatter"} <= taken(report)


@pytest.mark.parametrize("pool", [nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool])
def test_pooling(pool, torch_device):
    x, batch = leaf(NODES, 8, device=torch_device), torch.tensor([0, 0, 2, 2, 2, 3, 0])
    assert taken(assert_same(lambda: pool(x, batch.to(torch_device)), [x])) == {"scatter"}


class Doubling(torch.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: 2 * x)


def in_place_after_use(x_j, weights):
    scaled = x_j * weights.detach()
    x_j += 1
    return scaled + x_j


def with_a_gradient_hook(x_j, weights):
    scaled = x_j * weights
    x_j.register_hook(lambda gradient: 3 * gradient)
    return scaled


def partly_without_gradients(x_j, weights):
    with torch.no_grad():
        constant = x_j * weights
    return constant * x_j


def doubled_in_script(x: torch.Tensor) -> torch.Tensor:
    return x + x.relu()


def tripled_in_place(x: torch.Tensor) -> torch.Tensor:
    return x.mul_(3)


def written_by_script_and_python(x_j, weights):
    torch.jit.script(tripled_in_place)(x_j)
    x_j.add_(weights)
    return x_j


MESSAGES = {
    "in place in script": lambda x_j, w: torch.jit.script(tripled_in_place)(x_j) * w,
    "written twice": written_by_script_and_python,
    "custom function": lambda x_j, w: Doubling.apply(x_j * w),
    "scripted": lambda x_j, w: torch.jit.script(doubled_in_script)(x_j * w) + x_j,
    "checkpoint": lambda x_j, w: torch.utils.checkpoint.checkpoint(
        torch.mul, x_j, w, use_reentrant=False
    ),
    "two weights": lambda x_j, w: w * x_j * w.float(),
    "own weights": lambda x_j, w: x_j * (x_j * x_j).sum(-1, keepdim=True),
    "in place": in_place_after_use,
    "hook": with_a_gradient_hook,
    "no_grad": partly_without_gradients,
    "copy": lambda x_j, w: copy.deepcopy(x_j.detach()) * torch.cat([x_j[:, 1:], w], 1),
}


class Custom(nn.MessagePassing):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, edges, weights):
        return self.propagate(edges, x=x, weights=weights).relu_()

    def message(self, x_j, weights):
        return self.function(x_j, weights)


@pytest.mark.parametrize("name", MESSAGES)
def test_a_users_own_message(name):
    x, weights, edges = leaf(NODES, 4), leaf(10, 1), torch.tensor(EDGES)
    assert_same(lambda: Custom(MESSAGES[name])(x, edges, weights), [x, weights])


def test_a_kept_message_is_right_or_refused():
    x, edges, kept = leaf(NODES, 4).detach(), torch.tensor(EDGES), []
    layer, expected = Custom(lambda x_j, _: kept.append(x_j) or x_j), x[edges[0]]
    with accelerate():
        for _ in range(2):
            layer(x, edges, None)
        with layer.register_message_forward_hook(lambda *_: None):
            layer(x, edges, None)
    assert_close(kept[0], expected)
    x += 1
    assert_close(kept[2], expected)
    with pytest.raises(RuntimeError, match="changed in place"):
        kept[1].sum()


def test_a_message_that_is_kept_in_inference_mode():
    kept = []
    with torch.inference_mode(), accelerate():
        x, weights, edges = leaf(NODES, 4) + 0, leaf(10, 1) + 0, torch.tensor(EDGES)
        expected = x[edges[0]] * weights
        Custom(lambda x_j, w: kept.append(x_j * w) or x_j)(x, edges, weights)
        for each in x, weights, edges:
            each.zero_()
        assert_close(kept[0], expected)


class OnEdges(nn.MessagePassing):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, edges):
        # edge_updater_type: (x: torch.Tensor)
        return self.edge_updater(edges, x=x)

    def edge_update(self, x_i, x_j):
        return self.function(x_i, x_j)


class Pairs(nn.MessagePassing):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, edges):
        return self.propagate(edges, x=x)

    def message(self, x_i, x_j):
        return self.function(x_i, x_j)


def weighted_by(score):
    return lambda x, edges, w: Pairs(lambda x_i, x_j: score(x_i, x_j)[:, None] + x_j)(x, edges)


WRITTEN_AFTERWARDS = {
    "max": lambda x, edges, w: nn.SimpleConv("max")(x, edges) + 0,
    "learned weights": lambda x, edges, w: nn.LGConv()(x, edges, w.exp()),
    "softmax": lambda x, edges, w: utils.softmax(w, edges[1]),
    "edge features": lambda x, edges, w: OnEdges(torch.add)(x, edges),
    "dot products": weighted_by(lambda x_i, x_j: (x_i * x_j).sum(-1)),
    "rectified": weighted_by(lambda x_i, x_j: (leaky_relu(x_i + x_j) * leaf(4)).sum(-1)),
}


@pytest.mark.parametrize("name", WRITTEN_AFTERWARDS)
def test_features_and_results_may_be_changed_in_place(name):
    x, weights, edges = leaf(NODES, 4), leaf(10), torch.tensor(EDGES)

    def call():
        out = WRITTEN_AFTERWARDS[name](hidden := x + 0, edges, weights)
        hidden.zero_()
        return out.mul_(2)

    assert_same(call, [x, weights])


def test_a_gradient_that_would_miss_a_write_is_refused():
    def message(x_j, _):
        x_j.relu_()
        return Doubling.apply(x_j)

    with accelerate(), pytest.raises(RuntimeError, match=r"x_j\.clone"):
        Custom(message)(leaf(NODES, 4), torch.tensor(EDGES), None).sum().backward()


@pytest.mark.parametrize("name", ["SAGE", "max", "GATv2", "Transformer"])
@pytest.mark.parametrize(("end", "wrong"), [(0, NODES), (0, -1), (1, NODES)])
def test_errors_are_pygs(name, end, wrong):
    layer, x, edges = built(FUSED[name]), leaf(NODES, 4), torch.tensor(EDGES)
    edges[end, 0] = wrong
    with pytest.raises((IndexError, ValueError, RuntimeError)) as theirs:
        layer(x, edges)
    with accelerate(), pytest.raises(theirs.type) as ours:
        layer(x, edges)
    assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize("name", ["GCN", "GATv2", "Cheb"])
def test_an_unchanged_graph_is_prepared_once(name, monkeypatch):
    layer, x, edges = built(FUSED[name]).eval(), leaf(NODES, 4), torch.tensor(EDGES)
    with accelerate():
        expected = layer(x, edges)
        monkeypatch.delattr(_graphs, "checked_edges")
        monkeypatch.delattr(torch, "cat")  # with which PyG adds the loops
        assert_close(layer(x, edges), expected)


def test_a_normalised_graph_is_the_callers_own():
    edges, norm = torch.tensor(EDGES), nn.conv.gcn_conv.gcn_norm
    expected = norm(edges)
    with accelerate():
        for _ in range(3):
            assert_close(found := norm(edges), expected)
            for each in found:
                each.zero_()
        assert norm(edges, add_self_loops=False)[0] is edges


def test_edges_that_each_step_rewrites_keep_no_history():
    from msparse.interop.torch._memory import _home_of

    edges = torch.tensor(EDGES)
    first = weakref.ref(_home_of(edges)[0])
    with accelerate():
        for _ in range(12):
            edges, _ = utils.remove_self_loops(edges)
    assert first() is None


def test_nothing_outlives_its_graph():
    from msparse.interop.torch._memory import _by_address

    layer, x, edges = built(FUSED["GATv2"]), leaf(NODES, 4), torch.tensor(EDGES)
    gc.collect()
    before, features = set(_by_address), weakref.ref(x)
    with accelerate():
        layer(x, edges).sum().backward()
    del x, edges
    assert (set(_by_address), features()) == (before, None)


@pytest.mark.parametrize("dtype", [torch.bfloat16, None], ids=["autocast", "inference"])
@pytest.mark.parametrize("name", FUSED)
def test_modes(name, dtype):
    layer, x, edges = built(FUSED[name]).float().eval(), leaf(NODES, 4).float(), torch.tensor(EDGES)
    with torch.autocast("cpu", dtype) if dtype else torch.inference_mode():
        expected = layer(x, edges)
        with accelerate():
            assert_close(layer(x, edges), expected, rtol=0.05, atol=0.05)


def test_softmax_has_pygs_dtype_under_autocast(torch_device):
    scores = leaf(10, 2, device=torch_device).detach().half()
    index = torch.tensor(EDGES[1], device=torch_device)
    with torch.autocast(scores.device.type, torch.float16):
        expected = utils.softmax(scores, index)
        with accelerate():
            assert_close(utils.softmax(scores, index), expected, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("name", ["GCN", "SAGE", "Transformer"])
def test_scripts_traces_and_exports_hold_pygs_own_code(name):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = built(FUSED[name]).eval()

        def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
            return self.layer(x, edges)

    model, given = Model(), (leaf(NODES, 4).detach(), torch.tensor(EDGES))
    expected = model(*given)
    with accelerate():
        scripted = torch.jit.script(model)
        traced, exported = torch.jit.trace(model, given), torch.export.export(model, given)
        compiled = torch.compile(model, backend="eager", fullgraph=True)
        for twin in scripted, traced, exported.module(), compiled:
            assert_close(twin(*given), expected)
    assert "msparse" not in f"{traced.inlined_graph.str()}{exported.graph}".replace(__file__, "")
    assert_close(torch.jit.script(Model())(*given), expected)


def test_switching_off_restores_pyg():
    before = utils.scatter.__code__, dict(vars(utils.scatter)), inspect.signature(utils.scatter)
    with accelerate():
        with accelerate():
            assert inspect.signature(utils.scatter) == before[2]
        assert utils.scatter.__code__ is not before[0]
    assert (utils.scatter.__code__, vars(utils.scatter)) == before[:2]


def test_a_pyg_that_differs_is_left_alone(monkeypatch):
    monkeypatch.setattr("torch_geometric.utils._softmax.softmax", lambda src: src)
    monkeypatch.setattr(_accelerate, "patches", _accelerate.patches.__wrapped__)
    layer, edges = built(FUSED["SAGE"]), torch.tensor(EDGES)
    with (
        pytest.warns(UserWarning, match="leaves PyG .* as it is.*: softmax"),
        accelerate() as switch,
    ):
        layer(leaf(NODES, 4), edges)
    assert switch.report().splitlines()[1:] == [
        "Left alone, since they differ from those tested: softmax"
    ]


@pytest.mark.parametrize("first", ["torch_geometric", "msparse.interop.pyg"])
def test_a_script_runs_unchanged(first, tmp_path):
    (script := tmp_path / "script.py").write_text(
        f"import torch, {first}\nfrom torch_geometric.nn import SimpleConv\n"
        "print(SimpleConv()(torch.ones(9, 100), torch.zeros(2, 50_000, dtype=int))[0, 0].item())"
    )
    command = [sys.executable, "-m", "msparse", "run", "--report", script]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, "scatter" in taken(done.stderr)) == ("50000.0\n", True)
