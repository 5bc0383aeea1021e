"""Time jobs written for their usual library, and the same jobs written for msparse."""

import argparse
import itertools
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter, process_time
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import LinearOperator, cg, norm

import msparse as ms
from benchmarks import matrices, report
from benchmarks.__main__ import positive
from benchmarks.apart import run_apart
from benchmarks.machine import processor, versions
from examples import graph_algorithms, matrix_factorization, poisson_cg, recommend

ENTRIES = 3_000_000
WORST_TARGET = 1.0
TIME_STEPS, EPOCHS = 5, 10
SIDES = "usual", "msparse"


def neighbours_in_scipy(ratings: Any) -> Any:
    """A block of items at a time, since the matrix of all pairs would be nearly full."""
    unit = ratings @ sp.diags_array(1 / np.maximum(norm(ratings, axis=0), 1e-12))
    items, total = unit.T.tocsr(), 0.0
    for start in range(0, items.shape[0], 1000):
        block = items[start : start + 1000] @ unit
        for first, last in itertools.pairwise(block.indptr):
            row, count = block.data[first:last], min(last - first, recommend.NEIGHBOURS + 1)
            total += np.partition(row, -count)[-count:].sum() - 1 if count else 0
    return total


def neighbours(ratings: Any) -> Any:
    return recommend.similar_items(ms.from_scipy(ratings)).sum().item()


def weighted_graph(entries: int) -> sp.csr_array:
    return abs(
        matrices.with_random_values(matrices.rmat((entries // 100).bit_length(), 16), "float64")
    )


def graph_in_scipy(edges: Any) -> Any:
    lower, lengths = sp.tril((edges + edges.T).sign(), -1, format="csr"), dijkstra(edges, indices=0)
    return (lower @ lower).multiply(lower).sum(), lengths[np.isfinite(lengths)].sum()


def graph(matrix: Any) -> Any:
    edges = ms.from_scipy(matrix)
    lengths = graph_algorithms.distances(edges, 0)
    return graph_algorithms.triangles(edges), lengths[lengths < np.inf].sum().item()


def plate(entries: int) -> poisson_cg.Plate:
    return poisson_cg.Plate(round((entries / 30) ** 0.5))


def heat_in_scipy(plate: poisson_cg.Plate) -> Any:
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


def heat(plate: poisson_cg.Plate) -> Any:
    return poisson_cg.simulate(plate, TIME_STEPS, ms.linalg.jacobi)[0].mean()


class Training(NamedTuple):
    tables: list[np.ndarray]  # of users and of items, before training
    batches: list[np.ndarray]


def training(entries: int) -> Training:
    users, items = entries // 60, entries // 150
    pairs = matrix_factorization.generated(users, items, entries // 3)
    batches = list(matrix_factorization.batches(pairs, items, seed=0))
    return Training(matrix_factorization.initial_tables(users, items), batches)


def factorization_in_pytorch(training: Training) -> Any:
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


def factorization(training: Training) -> Any:
    tables = [ms.tensor(table, requires_grad=True) for table in training.tables]
    optimizer = ms.optim.Adam(tables, matrix_factorization.LEARNING_RATE)
    loss = matrix_factorization.train(*tables, optimizer, training.batches)
    return loss, *(table.detach().abs().mean().item() for table in tables)


def citations(entries: int) -> Any:
    from examples import pyg_model

    return pyg_model.generated_graph(entries // 150)


def classification_in_pyg(graph: Any, layers: Any = None) -> Any:
    """The example's network, with PyG's layers unless others are given."""
    import torch_geometric

    from examples import pyg_model

    return pyg_model.train(graph, EPOCHS, layers or torch_geometric.nn)


def classification(graph: Any) -> Any:
    return classification_in_pyg(graph, ms.interop.pyg)


class Job(NamedTuple):
    """Two programs on one input. Both return numbers, on which they must agree."""

    usual: Callable[[Any], Any]
    msparse: Callable[[Any], Any]
    make_input: Callable[[int], Any] = matrices.word_counts
    target: float = WORST_TARGET


JOBS = {
    "item-to-item": Job(neighbours_in_scipy, neighbours),
    "graph": Job(graph_in_scipy, graph, weighted_graph),
    "heat": Job(heat_in_scipy, heat, plate, target=3),
    "embeddings": Job(factorization_in_pytorch, factorization, training),
    "PyG": Job(classification_in_pyg, classification, citations),
}


def run_here(job: str, side: str, entries: int) -> dict[str, Any]:
    """The second call is timed, since the first imports libraries and loads kernels."""
    warnings.simplefilter("ignore")  # of iterations that are capped on purpose
    program, matrix = getattr(JOBS[job], side), JOBS[job].make_input(entries)
    program(matrix)
    started, started_cpu = perf_counter(), process_time()
    answer = program(matrix)
    seconds = {"wall": perf_counter() - started, "cpu": process_time() - started_cpu}
    return seconds | {"answer": np.ravel(answer).tolist()}


def table(names: list[str], entries: int, rounds: int) -> Iterator[str]:
    yield "| Job | Usual | With msparse | Speed-up | Processor time saved | Target |"
    yield "| --- | --- | --- | --- | --- | --- |"
    for job in names:
        runs = [
            [run_apart("jobs", "run_here", job, side, entries) for side in SIDES]
            for _ in range(rounds)
        ]
        usual, ours = zip(*runs, strict=True)
        np.testing.assert_allclose(ours[0]["answer"], usual[0]["answer"], rtol=1e-3, err_msg=job)
        wall, cpu = (
            [statistics.median(run[clock] for run in side) for side in (usual, ours)]
            for clock in ("wall", "cpu")
        )
        speedup = wall[0] / wall[1]
        cells = (
            *map(report.duration, wall),
            report.ratio(speedup),
            f"{1 - cpu[1] / cpu[0]:.0%}",
        )
        yield f"| {job} | {' | '.join(cells)} | {report.verdict(JOBS[job].target, speedup)} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), help="jobs to time")
    parser.add_argument("--entries", type=positive, default=ENTRIES, help="of the count matrix")
    parser.add_argument("--rounds", type=positive, default=3, help="processes for each side")
    options = parser.parse_args(arguments)
    print(f"{processor()}; {versions([])}\n")
    for line in table(options.only, options.entries, options.rounds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
