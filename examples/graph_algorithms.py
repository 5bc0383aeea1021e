"""Count a graph's triangles with a masked product, and find shortest paths with a min-plus one.

python examples/graph_algorithms.py [FILE]

FILE is a square matrix of edge lengths, from row to column. Without it, a graph is generated.
"""

import argparse
import math

import msparse as ms
from msparse import sparse


def triangles(edges: ms.CSRTensor) -> int:
    """Of the undirected graph. Each is counted once, at its two highest nodes."""
    links = edges.with_values(ms.ones(edges.nnz(), dtype=ms.bool))
    lower = sparse.tril(links + links.T, -1).astype(ms.float64)
    return int(sparse.masked_matmul(lower, lower.T, lower).sum().item())


def distances(edges: ms.CSRTensor, source: int) -> ms.Tensor:
    """Bellman and Ford's algorithm. A node that cannot be reached stays infinitely far."""
    incoming, known = edges.T, ms.full((edges.shape[0],), math.inf, dtype=edges.dtype)
    known[source] = 0
    for _ in range(edges.shape[0]):
        shorter = known.minimum(incoming.mv(known, reduce="min", combine="add"))
        if shorter.equal(known):
            return known
        known = shorter
    raise ValueError("the graph has a cycle of negative length")


def main() -> None:
    parser = argparse.ArgumentParser(description="Triangles and shortest paths.")
    parser.add_argument("file", nargs="?", help="of edge lengths, as ms.load reads it")
    file = parser.parse_args().file
    ms.manual_seed(0)
    edges = ms.load(file).to_csr() if file else sparse.random(20_000, 20_000, density=5e-4)
    print(f"{triangles(edges):,} triangles")
    lengths = distances(edges.to(ms.float64), source=0)
    reached = lengths[lengths < math.inf]
    print(f"node 0 reaches {len(reached):,} nodes, the farthest at {reached.max().item():.3f}")


if __name__ == "__main__":
    main()
