"""A forward and backward pass of two-layer PyG models, with the switch off and on.

The graphs are the given ones, a new one in each step, and new batches of molecule-sized ones.
"""

import contextlib
import ctypes
import itertools
import math
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric import nn
from torch_geometric.utils import to_torch_csr_tensor

import msparse
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import run_apart
from benchmarks.harness.tables import ABSENT, Row, duration, print_table, ratio, verdict

FEATURES, HIDDEN, CLASSES, HEADS, RELATIONS = 128, 64, 16, 8, 4
WAYS = "PyG", "PyG with CSR", "msparse"
BATCH_NODES, BATCH_EDGES = 3000, 30_000  # of the graphs that are new in each step
MOLECULES, ATOMS = 64, 25
NEW, SMALL = "A new graph each step", "Molecules"
TARGETS = {NEW: (1.4, 1.0), SMALL: (None, 0.97), "Whole graphs": (7, 1.2)}  # the mean, the worst
Graph = Path | str


def attending(layer: type) -> Callable[[int, int], torch.nn.Module]:
    return lambda given, width: layer(given, 8, HEADS) if width == HIDDEN else layer(given, width)


def after_linear(layer: Callable[[], torch.nn.Module]) -> Callable[[int, int], torch.nn.Module]:
    def build(given: int, width: int) -> torch.nn.Module:
        steps = [(torch.nn.Linear(given, width), "x -> x"), (layer(), "x, edges -> x")]
        return nn.Sequential("x, edges", steps)

    return build


LAYERS: dict[str, Callable[[int, int], torch.nn.Module]] = {
    "GCN": nn.GCNConv,
    "SAGE": nn.SAGEConv,
    "GAT": attending(nn.GATConv),
    "GATv2": attending(nn.GATv2Conv),
    "GIN": lambda given, width: nn.GINConv(nn.MLP([given, width, width], norm=None)),
    "APPNP": after_linear(partial(nn.APPNP, 5, 0.1)),
    "Cheb": partial(nn.ChebConv, K=3),
    "LightGCN": after_linear(nn.LGConv),
    "Transformer": attending(nn.TransformerConv),
    "RGCN": partial(nn.RGCNConv, num_relations=RELATIONS),
    "Max": partial(nn.SAGEConv, aggr="max"),
}
WITHOUT_CSR = "Cheb", "RGCN"  # which take only a list of edges


def molecules() -> torch.Tensor:
    """Trees of atoms, each bonded to one of the three before it."""
    atoms = torch.arange(MOLECULES * ATOMS).view(-1, ATOMS)
    earlier = torch.maximum(atoms - torch.randint(1, 4, atoms.shape), atoms[:, :1])
    bonds = torch.stack([atoms[:, 1:].flatten(), earlier[:, 1:].flatten()])
    return torch.cat([bonds, bonds.flip(0)], 1)


def edge_lists(graph: Graph) -> tuple[int, Iterator[torch.Tensor]]:
    """The number of nodes, and the edges of each step."""
    if graph == NEW:
        return BATCH_NODES, (
            torch.randint(BATCH_NODES, (2, BATCH_EDGES)) for _ in itertools.count()
        )
    if graph == SMALL:
        return MOLECULES * ATOMS, (molecules() for _ in itertools.count())
    matrix = sp.load_npz(graph)
    edges = torch.tensor(np.array((abs(matrix) + abs(matrix.T)).tocoo().coords, np.int64))
    return matrix.shape[0], itertools.repeat(edges)


def steps_of(layer: str, graph: Graph, way: str) -> Iterator[Callable[[], float]]:
    """Each gives its loss. Its edges are made outside the timing."""
    warnings.simplefilter("ignore")  # PyTorch's, that its CSR is in beta
    torch.manual_seed(0)
    (nodes, lists), build = edge_lists(graph), LAYERS[layer]
    first, second, x = build(FEATURES, HIDDEN), build(HIDDEN, CLASSES), torch.randn(nodes, FEATURES)

    def step(*given: torch.Tensor) -> float:
        loss = second(first(x, *given).relu(), *given).square().mean()
        torch.autograd.grad(loss, [*first.parameters(), *second.parameters()])
        return loss.item()

    for edges in lists:
        kinds = [edges.sum(0) % RELATIONS] if layer == "RGCN" else []
        is_csr = way == "PyG with CSR"
        yield partial(
            step, to_torch_csr_tensor(edges.flip(0), size=nodes) if is_csr else edges, *kinds
        )


def switched(way: str) -> contextlib.AbstractContextManager[object]:
    return msparse.interop.pyg.accelerate() if way == "msparse" else contextlib.nullcontext()


def measure(layer: str, graph: Graph, seconds: float) -> list[float]:
    """The ways take turns step by step, since two processes can differ by more than a small gain.

    PyTorch and msparse share one pool of threads, so neither spins beside the other.
    """
    ways = [way for way in WAYS if way != "PyG with CSR" or layer not in WITHOUT_CSR]
    steps, losses = {}, {}
    for way in ways:
        steps[way] = steps_of(layer, graph, way)
        with switched(way):
            losses[way] = next(steps[way])()
    # PyG treats self-loops and repeated edges differently in a CSR matrix, so that loss differs.
    np.testing.assert_allclose(losses["msparse"], losses["PyG"], rtol=1e-4, err_msg=layer)

    def stopwatch(way: str, _: int) -> float:
        step = next(steps[way])
        with switched(way):
            return timing.seconds_per_call(step)

    found = timing.medians([partial(stopwatch, way) for way in ways], seconds, warm_up_calls=1)
    return [dict(zip(ways, found, strict=True)).get(way, math.nan) for way in WAYS]


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def peaks(layers: list[str], graph: Graph, way: str) -> list[str]:
    """How far the first step of each raises the resident memory, on Linux."""
    found = []
    for layer in layers if Path("/proc/self/clear_refs").exists() else []:
        with switched(way):
            next(steps_of(layer, NEW, way))()  # which loads the kernels
            step = next(steps_of(layer, graph, way))
            msparse.empty_cache()
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            Path("/proc/self/clear_refs").write_text("5")
            before = resident_bytes("VmRSS")
            step()
        found.append(f"{(resident_bytes('VmHWM') - before) >> 20} MB")
    return found or [ABSENT] * len(layers)


def rows(graphs: list[Path], layers: list[str], seconds: float) -> Iterator[Row]:
    speedups: dict[str, list[float]] = {kind: [] for kind in TARGETS}
    for graph in [*graphs, NEW, SMALL]:
        is_whole = isinstance(graph, Path)
        memory = [run_apart(it, peaks, layers, graph, it) for it in WAYS[::2] if is_whole]
        for at, layer in enumerate(layers):
            usual, with_csr, ours = times = measure(layer, graph, seconds)
            speedups["Whole graphs" if is_whole else graph].append(usual / ours)
            cells = [ABSENT if math.isnan(it) else duration(it) for it in times]
            cells += ratio(usual / ours), ratio(None if math.isnan(with_csr) else with_csr / ours)
            yield (
                getattr(graph, "stem", graph),
                layer,
                *cells,
                " and ".join(it[at] for it in memory),
            )
    for kind, found in speedups.items():
        figures = {"Mean": statistics.geometric_mean(found), "Worst": min(found)}
        for (name, figure), target in zip(figures.items(), TARGETS[kind], strict=True):
            yield kind, name, "", "", "", ratio(figure), "", "", verdict(target, figure)


def run(graphs: list[Path], *, only: Sequence[str] = (), seconds: float = 1.5) -> None:
    print_machine("torch", "torch_geometric")
    header = ["Graph", "Layer", *WAYS, "Over PyG", "Over PyG with CSR"]
    header += "Peak memory of PyG and msparse", "Target over PyG"
    print_table(header, rows(graphs, select(LAYERS, only), seconds))
