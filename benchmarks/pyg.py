"""A forward and backward pass of two-layer PyG models, with PyG's layers and with ours."""

import itertools
import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
import torch_geometric
from torch_geometric.utils import to_torch_csr_tensor

import msparse
from benchmarks.harness import timing
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import Measured, compare
from benchmarks.harness.tables import Row, duration, print_table, ratio, verdict

FEATURES, HIDDEN, CLASSES, HEADS = 128, 64, 16, 8
LAYERS = "GCNConv", "SAGEConv", "GATConv"
WAYS = "PyG", "PyG with CSR", "msparse"
BATCH_NODES, BATCH_EDGES = 3000, 30_000  # of the graphs that are new in each step
MEAN_TARGET, NEW_GRAPH_TARGET = 2.5, 1.2


def edge_lists(graph: Path | None) -> tuple[int, Iterator[torch.Tensor]]:
    """The number of nodes, and the edges of each step. Without a file, each step has new ones."""
    if graph is None:
        shapes = itertools.repeat((2, BATCH_EDGES))
        return BATCH_NODES, (torch.randint(BATCH_NODES, shape) for shape in shapes)
    matrix = sp.load_npz(graph)
    edges = torch.tensor(np.array((abs(matrix) + abs(matrix.T)).tocoo().coords, np.int64))
    return matrix.shape[0], itertools.repeat(edges)


def measure_layer(layer: str, graph: Path | None, seconds: float, way: str) -> Measured:
    """The answer is the first loss. Each step's edges are made outside the timing."""
    nodes, steps = edge_lists(graph)
    if way == "PyG with CSR":
        steps = (to_torch_csr_tensor(edges.flip(0), size=nodes) for edges in steps)
    layers = msparse.interop.pyg if way == "msparse" else torch_geometric.nn
    torch.manual_seed(0)
    heads = {"heads": HEADS} if layer == "GATConv" else {}
    first = getattr(layers, layer)(FEATURES, HIDDEN // heads.get("heads", 1), **heads)
    second, x = getattr(layers, layer)(HIDDEN, CLASSES), torch.randn(nodes, FEATURES)

    def step(edges: torch.Tensor) -> float:
        loss = second(first(x, edges).relu(), edges).square().mean()
        torch.autograd.grad(loss, [*first.parameters(), *second.parameters()])
        return loss.item()

    def stopwatch(calls: int) -> float:
        return timing.seconds_per_call(partial(step, next(steps)), calls)

    loss = step(next(steps))
    median = timing.median(stopwatch, seconds, warm_up_calls=1)
    # PyG treats self-loops and repeated edges differently in a CSR matrix, so that loss differs.
    return Measured(median, None if way == "PyG with CSR" else loss)


def measure(graph: Path | None, seconds: float, way: str) -> dict[str, Measured]:
    warnings.simplefilter("ignore")  # PyTorch's, that its CSR is in beta
    return {layer: measure_layer(layer, graph, seconds, way) for layer in LAYERS}


def rows(graphs: list[Path], rounds: int, seconds: float) -> Iterator[Row]:
    on_whole_graphs, on_new_graphs = [], []
    for graph in [*graphs, None]:
        for layer, ways in compare(partial(measure, graph, seconds), WAYS, rounds, 1e-4).items():
            usual, with_csr, ours = times = [way.seconds for way in ways]
            (on_whole_graphs if graph else on_new_graphs).append(usual / ours)
            title = graph.stem if graph else "A new graph each step"
            yield title, layer, *map(duration, times), ratio(usual / ours), ratio(with_csr / ours)
    for title, speedup, target in [
        ("Whole graphs, mean", statistics.geometric_mean(on_whole_graphs), MEAN_TARGET),
        ("New graphs, worst", min(on_new_graphs), NEW_GRAPH_TARGET),
    ]:
        yield title, "", "", "", "", ratio(speedup), "", verdict(target, speedup)


def run(graphs: list[Path], *, rounds: int = 3, seconds: float = 0.5) -> None:
    print_machine("torch", "torch_geometric")
    header = ["Graph", "Layer", *WAYS, "Over PyG", "Over PyG with CSR", "Target over PyG"]
    print_table(header, rows(graphs, rounds, seconds))
