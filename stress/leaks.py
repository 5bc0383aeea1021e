"""Train a small graph network for many steps, and check that the process does not grow.

The edge weights are trained too, and the graph is replaced every hundred steps. Then the toolbox,
the solvers, the optimizers, the layers and the SciPy switch are called once for each such graph.
It needs Linux.
"""

import gc
import math
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import msparse as ms
from msparse.kernels_cpu.compiler.driver import driver_address
from stress import footprint
from stress.scipy_calls import scipy_calls
from stress.toolbox_calls import shared_dense_calls, toolbox_calls
from stress.vector_calls import grouped_gradients, uneven, verify

STEPS_PER_GRAPH = 100
NODES = range(40, 60)  # of each graph in a round
ROUND = STEPS_PER_GRAPH * len(NODES)
THREADED_NODES, THREADED_STEPS = 900, 4  # a graph that ends each round, with steps of its own
DEGREE, FEATURES = 10, 16
LEARNING_RATE = 0.01


class Usage(NamedTuple):
    resident_bytes: int
    objects: int  # those that the garbage collector tracks
    blocks: int  # of Python's allocator, which include arrays and numbers


# A full run has 1,000 graphs, so one object leaked for each would exceed this.
ALLOWANCE = Usage(resident_bytes=2 << 20, objects=50, blocks=500)
# Calls of so many kinds take hundreds of graphs to spread over the allocators' pages.
TOOLBOX_ALLOWANCE = ALLOWANCE._replace(resident_bytes=4 << 20)


def usage() -> Usage:
    gc.collect()
    # Python's cache of attribute lookups holds up to 4,096 names, and fills slowly.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return Usage(footprint.resident_bytes(), len(gc.get_objects()), sys.getallocatedblocks())


class Training:
    """A graph convolution that learns to average random features over random graphs."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.weights = (self._normal(FEATURES, FEATURES) / FEATURES).requires_grad_()

    def _normal(self, *shape: int) -> ms.Tensor:
        return ms.from_numpy(self.random.standard_normal(shape, np.float32))

    def fit(self, nodes: int, steps: int) -> None:
        """On a new graph: CSR if `nodes` is even, and otherwise unsorted COO with duplicates."""
        edges = self.random.integers(nodes, size=(DEGREE * nodes, 2))
        graph = ms.COOTensor(edges, ms.ones(len(edges)) / DEGREE, (nodes, nodes))
        graph = graph if nodes % 2 else graph.coalesce().to_csr()
        features = self._normal(nodes, FEATURES)
        targets, edge_weights = ms.relu(graph @ features), graph.values.clone().requires_grad_()
        for _ in range(steps):
            hidden = ms.relu(graph.with_values(edge_weights) @ (features @ self.weights))
            (hidden - targets).square().mean().backward()
            with ms.no_grad():
                for parameter in (self.weights, edge_weights):
                    parameter -= LEARNING_RATE * parameter.grad
                    parameter.grad = None

    def run_round(self, steps_per_graph: int = STEPS_PER_GRAPH) -> None:
        for nodes in NODES:
            self.fit(nodes, steps_per_graph)
        self.fit(THREADED_NODES, THREADED_STEPS)


def toolbox_round() -> None:
    for nodes in NODES:
        verify(toolbox_calls(nodes, "float32"))
        verify(grouped_gradients([3, 0, nodes], FEATURES, DEGREE, "float32"))
        verify(scipy_calls(uneven(nodes, nodes, "float32")))
    verify(shared_dense_calls("float32"))


def growth(work: Callable[[], None], rounds: int) -> Usage:
    """What `rounds` of `work` add, after one more that compiles kernels and fills caches."""
    for is_crowded in False, True:  # or else a busy machine could load one of them halfway
        driver_address(1 << 40, is_crowded)
    work()
    before = usage()
    for _ in range(rounds):
        work()
    return Usage(*(new - old for new, old in zip(usage(), before, strict=True)))


def run(*, steps: int = 100_000) -> None:
    rounds = math.ceil(steps / ROUND)
    for name, work, allowance in (
        (f"{rounds * ROUND:,} steps", Training().run_round, ALLOWANCE),
        ("the toolbox and the other calls", toolbox_round, TOOLBOX_ALLOWANCE),
    ):
        start = time.perf_counter()
        grown = growth(work, rounds)
        print(
            f"{name} on {rounds * len(NODES):,} graphs in {time.perf_counter() - start:.0f} s: "
            f"{grown.resident_bytes / 1e6:+.2f} MB resident, "
            f"{grown.objects:+,} objects, {grown.blocks:+,} blocks"
        )
        if any(found > allowed for found, allowed in zip(grown, allowance, strict=True)):
            sys.exit(f"That is a leak: the allowance is {allowance}")
