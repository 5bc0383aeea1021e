"""What gcn.py and graph_attention.py share: the data, the loss and the command line."""

import argparse
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import msparse as ms

TRAIN, VALIDATION, TEST = slice(0, 140), slice(140, 640), slice(1708, 2708)


class Graph(NamedTuple):
    adjacency: ms.CSRTensor
    features: ms.CSRTensor
    labels: ms.Tensor


def load_cora(folder: Path) -> Graph:
    labels = ms.tensor(np.load(folder / "cora_labels.npy"), dtype=ms.int64)
    return Graph(ms.load(folder / "cora.npz"), ms.load(folder / "cora_features.npz"), labels)


def generated_graph(nodes: int = 2708, classes: int = 7, words_per_class: int = 100) -> Graph:
    """Nodes link mostly within their class, and somewhat favour its words."""
    ms.manual_seed(0)
    labels = ms.arange(nodes) % classes

    def draw(count: int, per_class: int, loyalty: float) -> ms.Tensor:
        """`count` pairs of a node and an item, which is of the node's class with that chance."""
        sources = ms.randint(nodes, (count,))
        kinds = ms.where(ms.rand(count) < loyalty, labels[sources], ms.randint(classes, (count,)))
        return ms.stack([sources, ms.randint(per_class, (count,)) * classes + kinds], dim=1)

    def matrix(pairs: ms.Tensor, columns: int) -> ms.CSRTensor:
        return ms.COOTensor(pairs, ms.ones(len(pairs)), (nodes, columns)).coalesce().to_csr()

    links = draw(2 * nodes, nodes // classes, 0.8)
    words = matrix(draw(18 * nodes, words_per_class, 0.3), words_per_class * classes)
    return Graph(matrix(ms.cat([links, links[:, [1, 0]]]), nodes), words, labels)


def normalised(graph: Graph, device: str) -> Graph:
    """Add self-loops and scale by both ends' degrees; make each node's features sum to 1."""
    links, nodes = graph.adjacency.to_coo(), ms.arange(len(graph.labels))
    pairs = ms.cat([links.indices, ms.stack([nodes, nodes], dim=1)])
    looped = ms.COOTensor(pairs, ms.ones(len(pairs)), links.shape)
    weights = looped.sum(1, keepdims=False) ** -0.5
    adjacency = looped.with_values(weights[pairs[:, 0]] * weights[pairs[:, 1]]).coalesce()

    words = graph.features.astype(ms.float32).to_coo()
    words = words.with_values(words.values / words.sum(1, keepdims=False)[words.indices[:, 0]])
    return Graph(adjacency.to_csr().to(device), words.to_csr().to(device), graph.labels.to(device))


def glorot(*shape: int, device: ms.device) -> ms.Tensor:
    bound = (6 / sum(shape[-2:])) ** 0.5
    return ms.empty(*shape, device=device).uniform_(-bound, bound).requires_grad_()


def dropout(x: ms.Tensor, rate: float) -> ms.Tensor:
    return x * (ms.rand_like(x) >= rate) / (1 - rate) if rate else x


def training_loss(scores: ms.Tensor, labels: ms.Tensor) -> ms.Tensor:
    return ms.cross_entropy(scores[TRAIN], labels[TRAIN])


def accuracy(scores: ms.Tensor, labels: ms.Tensor, nodes: slice) -> float:
    return (scores[nodes].argmax(dim=1) == labels[nodes]).to(ms.float32).mean().item()


def show_progress(seed: int, epoch: int, epochs: int, loss: ms.Tensor) -> None:
    if epoch % 10 == 0 or epoch == epochs:
        bar = ("#" * (30 * epoch // epochs)).ljust(30, "-")
        line = f"\rseed {seed} [{bar}] {epoch}/{epochs} loss {loss.item():.3f}"
        print(line, end="\n" if epoch == epochs else "", file=sys.stderr, flush=True)


def run(description: str, train: Callable[[Graph, int, int], ms.Tensor]) -> None:
    """Report on the class scores that `train(graph, seed, epochs)` ends with."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, help="Cora (default: a generated graph)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=200)
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    try:
        graph = load_cora(options.folder) if options.folder else generated_graph()
        graph = normalised(graph, options.device)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(str(error))

    results = [train(graph, seed, options.epochs) for seed in range(options.seeds)]
    tests = [accuracy(scores, graph.labels, TEST) for scores in results]
    for seed, scores in enumerate(results):
        validation = accuracy(scores, graph.labels, VALIDATION)
        print(f"seed {seed}: validation {validation:.1%}, test {tests[seed]:.1%}")
    print(f"Mean test accuracy: {statistics.mean(tests):.1%}")
