"""Whole jobs written for their usual library, and the same jobs written for msparse."""

import itertools
import statistics
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter, process_time
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import LinearOperator, cg, norm, splu

import msparse as ms
from benchmarks import matrices
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import Measured, compare
from benchmarks.harness.tables import Row, comparison, print_table
from examples import graph_algorithms, matrix_factorization, poisson_cg, recommend
from examples import topology_optimization as topology

TIME_STEPS, EPOCHS = 5, 10


def neighbours_in_scipy(ratings: sp.csr_array) -> ArrayLike:
    """A block of items at a time, since the matrix of all pairs would be nearly full."""
    unit = ratings @ sp.diags_array(1 / np.maximum(norm(ratings, axis=0), 1e-12))
    items, total = unit.T.tocsr(), 0.0
    for start in range(0, items.shape[0], 1000):
        block = items[start : start + 1000] @ unit
        for first, last in itertools.pairwise(block.indptr):
            row, count = block.data[first:last], min(last - first, recommend.NEIGHBOURS + 1)
            total += np.partition(row, -count)[-count:].sum() - 1 if count else 0
    return total


def neighbours(ratings: sp.csr_array) -> ArrayLike:
    return recommend.similar_items(ms.from_scipy(ratings)).sum().item()


def weighted_graph(entries: int) -> sp.csr_array:
    return matrices.with_random_values(matrices.rmat((entries // 100).bit_length(), 16), "float64")


def graph_in_scipy(edges: sp.csr_array) -> ArrayLike:
    lower, lengths = sp.tril((edges + edges.T).sign(), -1, format="csr"), dijkstra(edges, indices=0)
    return (lower @ lower).multiply(lower).sum(), lengths[np.isfinite(lengths)].sum()


def graph(matrix: sp.csr_array) -> ArrayLike:
    edges = ms.from_scipy(matrix)
    lengths = graph_algorithms.distances(edges, 0)
    return graph_algorithms.triangles(edges), lengths[lengths < np.inf].sum().item()


def plate(entries: int) -> poisson_cg.Plate:
    return poisson_cg.Plate(round((entries / 30) ** 0.5))


def heat_in_scipy(plate: poisson_cg.Plate) -> ArrayLike:
    """The steps of the example, with the same preconditioner."""
    heat, positions = plate.held, (plate.rows, plate.columns)
    assembled = sp.csr_array((plate.contributions(heat), positions), plate.shape)
    is_free, is_one = plate.boundary_masks(*assembled.tocoo().coords)
    for _ in range(TIME_STEPS):
        matrix = sp.csr_array((plate.contributions(heat), positions), plate.shape)
        b = np.where(plate.is_held, plate.held, heat - matrix @ plate.held)
        matrix.data = matrix.data * is_free + is_one
        jacobi = LinearOperator(
            plate.shape, partial(np.multiply, 1 / matrix.diagonal()), dtype=float
        )
        heat, _ = cg(matrix, b, heat, rtol=poisson_cg.TOLERANCE, M=jacobi)
    return heat.mean()


def heat(plate: poisson_cg.Plate) -> ArrayLike:
    return poisson_cg.simulate(plate, TIME_STEPS, ms.linalg.jacobi)[0].mean()


def beam(entries: int) -> topology.Beam:
    return topology.Beam(round((entries / 300) ** 0.5))


def design_in_scipy(beam: topology.Beam) -> ArrayLike:
    """The example's steps, with SuperLU's fastest options and the adjoint worked out by hand.

    The adjoint of this deflection is the displacement itself, so it takes no second solve.
    """
    blur, cell, shape = beam.blur().to_scipy(), topology.cell_stiffness(), (len(beam.load),) * 2
    design, deflections = np.full(beam.cells, topology.VOLUME), []
    options = {"relax": 1, "panel_size": 8, "options": {"SymmetricMode": True}}
    for _ in range(TIME_STEPS):
        density = blur @ design
        values = beam.terms * (topology.VOID + density**3)[beam.owners]
        matrix = sp.csc_array((values, beam.positions.T), shape)
        x = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, **options).solve(beam.load)
        moved = np.where(beam.unknowns >= 0, x[beam.unknowns], 0)
        energies = np.einsum("ci,ci->c", moved @ cell, moved)
        design = topology.improved(design, blur.T @ (-3 * density**2 * energies))
        deflections.append(beam.load @ x)
    return deflections


def design(beam: topology.Beam) -> ArrayLike:
    return topology.optimize(beam, TIME_STEPS)[1]


class Training(NamedTuple):
    tables: list[np.ndarray]  # of users and of items, before training
    batches: list[np.ndarray]


def training(entries: int) -> Training:
    users, items = entries // 60, entries // 150
    pairs = matrix_factorization.generated(users, items, entries // 3)
    batches = list(matrix_factorization.batches(pairs, items, seed=0))
    return Training(matrix_factorization.initial_tables(users, items), batches)


def factorization_in_pytorch(training: Training) -> ArrayLike:
    """An epoch of the example. The answer is its mean loss, and each table's mean magnitude."""
    import torch

    users, items = (
        torch.nn.Embedding.from_pretrained(torch.tensor(table), freeze=False, sparse=True)
        for table in training.tables
    )
    tables, losses = [users.weight, items.weight], []
    optimizer = torch.optim.SparseAdam(tables, matrix_factorization.LEARNING_RATE)
    for user, own, other in map(torch.from_numpy, training.batches):
        margins = (users(user) * (items(own) - items(other))).sum(1)
        loss = -torch.nn.functional.logsigmoid(margins).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return statistics.mean(losses), *(table.detach().abs().mean().item() for table in tables)


def factorization(training: Training) -> ArrayLike:
    tables = [ms.tensor(table, requires_grad=True) for table in training.tables]
    optimizer = ms.optim.Adam(tables, matrix_factorization.LEARNING_RATE)
    loss = matrix_factorization.train(*tables, optimizer, training.batches)
    return loss, *(table.detach().abs().mean().item() for table in tables)


def citations(entries: int) -> Any:
    from examples import pyg_model

    return pyg_model.generated_graph(entries // 150)


def classification_in_pyg(graph: Any, layers: ModuleType | None = None) -> ArrayLike:
    """The example's network, with PyG's layers unless others are given."""
    import torch_geometric

    from examples import pyg_model

    return pyg_model.train(graph, EPOCHS, layers or torch_geometric.nn)


def classification(graph: Any) -> ArrayLike:
    return classification_in_pyg(graph, ms.interop.pyg)


class Job(NamedTuple):
    """Two programs on one input. Both return numbers, on which they must agree."""

    usual: Callable[[Any], ArrayLike]
    msparse: Callable[[Any], ArrayLike]
    make_input: Callable[[int], Any] = matrices.word_counts
    target: float = 1.0


JOBS = {
    "item-to-item": Job(neighbours_in_scipy, neighbours),
    "graph": Job(graph_in_scipy, graph, weighted_graph),
    "heat": Job(heat_in_scipy, heat, plate, target=3),
    "topology": Job(design_in_scipy, design, beam),
    "embeddings": Job(factorization_in_pytorch, factorization, training),
    "PyG": Job(classification_in_pyg, classification, citations),
}


def measure(name: str, entries: int, side: str) -> dict[str, Measured]:
    """The second call is timed, since the first imports libraries and loads kernels."""
    warnings.simplefilter("ignore")  # of iterations that are capped on purpose
    program, given = getattr(JOBS[name], side), JOBS[name].make_input(entries)
    program(given)
    started, started_cpu = perf_counter(), process_time()
    answer = program(given)
    wall, cpu = perf_counter() - started, process_time() - started_cpu
    return {name: Measured(wall, np.ravel(answer)), "processor time": Measured(cpu)}


def row(name: str, entries: int, rounds: int) -> Row:
    results = compare(partial(measure, name, entries), ["msparse", "usual"], rounds, rtol=1e-3)
    (ours, usual), (our_cpu, usual_cpu) = results.values()
    saved = 1 - our_cpu.seconds / usual_cpu.seconds
    return name, *comparison(ours.seconds, usual.seconds, JOBS[name].target), f"{saved:.0%}"


def run(*, only: Sequence[str] = (), entries: int = 3_000_000, rounds: int = 3) -> None:
    names = select(JOBS, only)
    print_machine("scipy", "torch", "torch_geometric")
    header = ["Job", "With msparse", "Usual", "Speed-up", "Target", "Processor time saved"]
    print_table(header, (row(name, entries, rounds) for name in names))
