"""Time a forward and backward pass of two-layer PyG models, with PyG's layers and with ours."""

import argparse
import itertools
import statistics
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import scipy.sparse as sp

import msparse
from benchmarks import report
from benchmarks.__main__ import positive
from benchmarks.apart import run_apart
from benchmarks.machine import processor, versions

FEATURES, HIDDEN, CLASSES, HEADS = 128, 64, 16, 8
LAYERS = "GCNConv", "SAGEConv", "GATConv"
WAYS = "PyG", "PyG with CSR", "msparse"
NEW_GRAPHS, BATCH_NODES, BATCH_EDGES = "a new graph each step", 3000, 30_000
MEAN_TARGET, NEW_GRAPH_TARGET = 2.5, 1.2


def edge_lists(graph: str) -> tuple[int, Iterator[Any]]:
    """The number of nodes, and the edges of each step."""
    import torch

    if graph == NEW_GRAPHS:
        return BATCH_NODES, (
            torch.randint(BATCH_NODES, (2, BATCH_EDGES)) for _ in itertools.count()
        )
    matrix = sp.load_npz(graph)
    edges = torch.tensor(np.array((abs(matrix) + abs(matrix.T)).tocoo().coords, np.int64))
    return matrix.shape[0], itertools.repeat(edges)


def training_step(layer: str, way: str, nodes: int) -> Callable[[Any], float]:
    import torch
    import torch_geometric

    layers = msparse.interop.pyg if way == "msparse" else torch_geometric.nn
    torch.manual_seed(0)
    heads = {"heads": HEADS} if layer == "GATConv" else {}
    first = getattr(layers, layer)(FEATURES, HIDDEN // heads.get("heads", 1), **heads)
    second, x = getattr(layers, layer)(HIDDEN, CLASSES), torch.randn(nodes, FEATURES)

    def step(edges: Any) -> float:
        loss = second(first(x, edges).relu(), edges).square().mean()
        torch.autograd.grad(loss, [*first.parameters(), *second.parameters()])
        return loss.item()

    return step


def run_here(graph: str, way: str, seconds: float) -> dict[str, list[float]]:
    """For each layer, the median time of a step, and the first loss."""
    from torch_geometric.utils import to_torch_csr_tensor

    warnings.simplefilter("ignore")  # PyTorch's, that its CSR is in beta
    (nodes, steps), found = edge_lists(graph), {}
    if way == "PyG with CSR":
        steps = (to_torch_csr_tensor(edges.flip(0), size=nodes) for edges in steps)
    for layer in LAYERS:
        step, times = training_step(layer, way, nodes), []
        loss = step(next(steps))
        step(next(steps))
        while len(times) < 3 or sum(times) < seconds:
            edges, started = next(steps), perf_counter()
            step(edges)
            times.append(perf_counter() - started)
        found[layer] = [statistics.median(times), loss]
    return found


def table(graphs: list[str], rounds: int, seconds: float) -> Iterator[str]:
    yield f"| Graph | Layer | {' | '.join(WAYS)} | Over PyG | Over PyG with CSR |"
    yield "| --- | --- | --: | --: | --: | --: | --: |"
    speedups: dict[str, list[float]] = {}
    for graph in [*graphs, NEW_GRAPHS]:
        runs = [
            [run_apart("pyg", "run_here", graph, way, seconds) for way in WAYS]
            for _ in range(rounds)
        ]
        for layer in LAYERS:
            times, losses = np.median([[way[layer] for way in run] for run in runs], axis=0).T
            np.testing.assert_allclose(losses[-1], losses[0], rtol=1e-4, err_msg=layer)
            speedups.setdefault(graph, []).append(times[0] / times[-1])
            cells = *map(report.duration, times), *map(report.ratio, times[:2] / times[-1])
            yield f"| {Path(graph).stem} | {layer} | {' | '.join(cells)} |"
    worst = min(speedups.pop(NEW_GRAPHS))
    mean = statistics.geometric_mean(itertools.chain(*speedups.values()))
    yield f"\nWhole graphs, mean: {report.ratio(mean)}, {report.verdict(MEAN_TARGET, mean)}"
    yield f"New graphs, worst: {report.ratio(worst)}, {report.verdict(NEW_GRAPH_TARGET, worst)}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pyg", description=__doc__)
    parser.add_argument("graphs", nargs="+", help="adjacency matrices, saved by SciPy as .npz")
    parser.add_argument("--rounds", type=positive, default=3, help="processes for each way")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each layer in a round")
    options = parser.parse_args(arguments)
    print(f"{processor()}; {versions(['torch', 'torch_geometric'])}\n")
    for line in table(options.graphs, options.rounds, options.seconds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
