"""Rank the nodes of a directed graph with msparse and with SciPy, and compare the two.

python examples/pagerank.py [GRAPH]

GRAPH is a square matrix in a .npz or .mtx file, whose entry (i, j) links i to j.
"""

import argparse
import time
from typing import Any

import numpy as np
import scipy.sparse as sp

import msparse as ms

DAMPING = 0.85
TOLERANCE = 1e-10


def generated_graph(nodes: int = 100_000, links: int = 1_200_000) -> ms.CSRTensor:
    """A few nodes get most of the links, as on the web."""
    random = np.random.default_rng(0)
    ends = random.permutation(nodes)[(nodes * random.random((links, 2)) ** 3).astype(int)]
    return ms.COOTensor(ends, np.ones(links), (nodes, nodes)).coalesce().to_csr()


def transition_matrix(graph: ms.CSRTensor) -> ms.CSRTensor:
    """Entry (j, i) is the chance of following a link from i to j."""
    weights = graph.astype(ms.float64).abs().eliminate_zeros()
    outgoing = weights.sum(1, keepdims=False).asnumpy()
    incoming = weights.T
    return incoming.with_values(incoming.values.asnumpy() / outgoing[incoming.indices.asnumpy()])


def pagerank(transitions: Any) -> tuple[np.ndarray, int]:
    """The power method, on a matrix of either library. Returns the ranks and the steps taken."""
    nodes = transitions.shape[0]
    ranks, steps, change = np.full(nodes, 1 / nodes), 0, np.inf
    while change > TOLERANCE:
        updated = np.asarray(transitions @ ranks)
        updated *= DAMPING
        updated += (1 - updated.sum()) / nodes  # random jumps, and those from nodes with no link
        ranks -= updated
        ranks, steps, change = updated, steps + 1, np.abs(ranks, out=ranks).sum()
    return ranks, steps


def timed_pagerank(transitions: Any) -> tuple[np.ndarray, int, float]:
    start = time.perf_counter()
    return *pagerank(transitions), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description="PageRank with msparse and with SciPy.")
    parser.add_argument("graph", nargs="?", help="a .npz or .mtx file (default: a generated graph)")
    path = parser.parse_args().graph
    try:
        graph = generated_graph() if path is None else ms.load(path).to_csr()
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if graph.shape[0] != graph.shape[1] or not graph.shape[0]:
        parser.error(f"a graph's matrix is square and not empty, but this has shape {graph.shape}")
    print(f"{graph.shape[0]:,} nodes, {graph.nnz():,} links, {ms.get_num_threads()} threads")

    transitions = transition_matrix(graph)
    peer: sp.csr_array = transitions.to_scipy()
    *_, first_seconds = timed_pagerank(transitions)
    ranks, steps, seconds = timed_pagerank(transitions)
    expected, _, peer_seconds = timed_pagerank(peer)

    for node in np.argsort(-ranks)[:5]:
        print(f"  node {node:>8}  rank {ranks[node]:.6f}")
    np.testing.assert_allclose(ranks, expected, rtol=0, atol=TOLERANCE)
    print(f"Agrees with SciPy to {np.abs(ranks - expected).max():.1e} after {steps} steps")
    print(f"msparse {seconds * 1e3:8.1f} ms (first run, with compiling: {first_seconds:.2f} s)")
    print(f"SciPy   {peer_seconds * 1e3:8.1f} ms")


if __name__ == "__main__":
    main()
