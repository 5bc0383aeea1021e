"""Whole solves, and repeated triangular ones, each beside its peer."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.typing import ArrayLike

import msparse as ms
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import Measured, compare
from benchmarks.harness.tables import Row, comparison, print_table, ratio, verdict
from benchmarks.libraries import SUBJECT, is_installed
from benchmarks.matrices import Suite, laplacian, mid_size, random_values, with_random_values

RTOL, MOST_ITERATIONS, RESTART = 1e-8, 4000, 20
Solve = Callable[[], tuple[ArrayLike, int]]  # the solution, and the iterations that it took


def scaled(matrix: sp.sparray) -> sp.csr_array:
    """With a diagonal of ones, since units that differ by row would stall an unaided method."""
    scale = sp.diags_array(abs(matrix.diagonal()) ** -0.5)
    return scale @ matrix @ scale


def definite(matrix: sp.sparray) -> sp.csr_array | None:
    """A stiffness matrix itself, or for a graph a step of diffusion."""
    if matrix.diagonal().all():
        return None if (matrix != matrix.T).nnz else scaled(matrix)
    edges = (abs(matrix) + abs(matrix.T)).sign()
    return scaled(sp.diags_array(edges.sum(1) + 0.01) - edges)


def unsymmetric(matrix: sp.sparray) -> sp.csr_array:
    """For a symmetric matrix, with a drift towards later rows. For a graph, PageRank's system."""
    if not matrix.diagonal().all():
        walk = abs(matrix).T @ sp.diags_array(1 / np.maximum(abs(matrix).sum(1), 1))
        return sp.eye_array(matrix.shape[0]) - 0.85 * walk
    below = sp.tril(matrix, -1)
    return scaled(matrix if (matrix != matrix.T).nnz else matrix + 0.1 * (below - below.T))


def triangular(matrix: sp.sparray) -> sp.csr_array:
    below = sp.tril(with_random_values(matrix, "float64"), -1)
    return sp.diags_array(below.sum(1) + 1) - below


def with_msparse(method: str, matrix: sp.csr_array, b: np.ndarray) -> Solve:
    """Each solve gets a new tensor, and so pays for its own plans."""
    if method == "solve_triangular":
        lower = ms.from_scipy(matrix)
        return lambda: (ms.linalg.solve_triangular(lower, b), 0)

    def solve() -> tuple[ArrayLike, int]:
        A = ms.from_scipy(matrix)
        M = ms.linalg.ic0(A) if method == "cg with ic0" else None
        result = getattr(ms.linalg, method.split()[0])(A, b, None, RTOL, 0, MOST_ITERATIONS, M)
        return result.x, result.iterations

    return solve


def with_scipy(method: str, matrix: sp.csr_array, b: np.ndarray) -> Solve:
    options = {"maxiter": MOST_ITERATIONS}
    if method == "gmres":
        options = {"maxiter": MOST_ITERATIONS // RESTART, "callback_type": "pr_norm"}

    def solve() -> tuple[ArrayLike, int]:
        steps = []
        solver = getattr(scipy.sparse.linalg, method)
        return solver(matrix, b, rtol=RTOL, callback=steps.append, **options)[0], len(steps)

    return solve


def with_petsc4py(method: str, matrix: sp.csr_array, b: np.ndarray) -> Solve:
    from petsc4py import PETSc

    def solve() -> tuple[ArrayLike, int]:
        A = PETSc.Mat().createAIJWithArrays(
            matrix.shape, (matrix.indptr, matrix.indices, matrix.data)
        )
        solver, x = PETSc.KSP().create(), np.zeros_like(b)
        solver.setOperators(A)
        solver.setType("cg")
        solver.getPC().setType("icc")
        solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
        solver.setTolerances(RTOL, 0, max_it=MOST_ITERATIONS)
        solver.solve(*(PETSc.Vec().createWithArray(vector) for vector in (b, x)))
        return x, solver.getIterationNumber()

    return solve


def with_mkl(method: str, matrix: sp.csr_array, b: np.ndarray) -> Solve:
    from benchmarks.libraries.mkl import Matrix

    solve = Matrix.of(matrix).bind_trsv(b)
    return lambda: (solve(), 0)


SOLVERS = {SUBJECT: with_msparse, "scipy": with_scipy, "petsc4py": with_petsc4py, "mkl": with_mkl}


class Case(NamedTuple):
    peer: str
    system: Callable[[sp.sparray], sp.csr_array | None]
    target: float
    worst_target: float


CASES = {
    "cg": Case("scipy", definite, 3, 2),
    "bicgstab": Case("scipy", unsymmetric, 3, 2),
    "gmres": Case("scipy", unsymmetric, 2, 1.3),
    "cg with ic0": Case("petsc4py", definite, 1.2, 0.9),
    "solve_triangular": Case("mkl", triangular, 1, 0.8),
}


def measure_solve(solve: Solve, matrix: sp.csr_array, b: np.ndarray, seconds: float) -> Measured:
    """The time is NaN if the system stays unsolved."""
    try:
        x, iterations = solve()
    except ValueError:  # IC(0) met a negative pivot
        return Measured(math.nan)
    if not scipy.linalg.norm(b - matrix @ np.asarray(x)) <= 2 * RTOL * scipy.linalg.norm(b):
        return Measured(math.nan)
    median = timing.median(timing.of_call(solve), seconds, warm_up_calls=0, fewest_samples=1)
    return Measured(median, iterations=iterations)


def measure(method: str, suite: Suite, seconds: float, side: str) -> dict[str, Measured]:
    found = {}
    for name, load in suite.items():
        source = sp.csr_array(load(), dtype=float)
        if source.shape[0] != source.shape[1] or (matrix := CASES[method].system(source)) is None:
            continue
        matrix = sp.csr_array(matrix)
        matrix.sum_duplicates()
        b = random_values(matrix.shape[0], seed=2)
        found[name] = measure_solve(SOLVERS[side](method, matrix, b), matrix, b, seconds)
    return found


def rows(method: str, suite: Suite, rounds: int, seconds: float) -> Iterator[Row]:
    """The mean misses its target if there is a system that only the peer solves."""
    case, speedups, is_complete = CASES[method], [], True
    if not is_installed(case.peer):
        yield method, f"{case.peer} is not installed"
        return
    sides = [SUBJECT, case.peer]
    for name, pair in compare(partial(measure, method, suite, seconds), sides, rounds).items():
        unsolved = [side for side, it in zip(sides, pair, strict=True) if math.isnan(it.seconds)]
        if unsolved:
            yield method, name, f"unsolved by {' and '.join(unsolved)}"
            is_complete &= unsolved != [SUBJECT]
            continue
        ours, theirs = pair
        speedups.append(theirs.seconds / ours.seconds)
        counts = f"{ours.iterations} and {theirs.iterations}" if ours.iterations else ""
        yield method, name, counts, *comparison(ours.seconds, theirs.seconds, case.worst_target)
    if speedups:
        mean = statistics.geometric_mean(speedups)
        outcome = verdict(case.target, mean if is_complete else 0)
        yield method, "Geometric mean", "", "", "", ratio(mean), outcome


def run(
    *,
    matrices: Path | None = None,
    only: Sequence[str] = (),
    side: int = 60,
    rounds: int = 3,
    seconds: float = 0.5,
) -> None:
    methods = select(CASES, only)
    suite = (mid_size(matrices) if matrices else {}) | {
        f"laplacian-{5 * side}²": partial(laplacian, 5 * side, 2),
        f"laplacian-{side}³": partial(laplacian, side, 3),
    }
    print_machine(*(CASES[method].peer for method in methods))
    header = ["Case", "System", "Iterations", "msparse", "Peer", "Speed over the peer", "Target"]
    print_table(header, (row for method in methods for row in rows(method, suite, rounds, seconds)))
