"""`linalg.solve` beside each of the methods among which it chooses.

Each call gets a new tensor, and so pays for its own plans. A method is stopped once it has taken
twice as long as `solve`, and its cell is then empty, as it is if it fails.
"""

import math
import multiprocessing
import signal
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.sparse.linalg import splu

import msparse as ms
from benchmarks import problems, solvers
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.tables import ABSENT, Row, duration, judged, print_table, ratio
from benchmarks.matrices import random_values
from benchmarks.problems import Problem
from msparse import linalg

RTOL, TARGET = 1e-8, 1.5
LEAST_LIMIT, LIMIT_OF_SOLVE = 0.05, 120  # seconds
ITERATIVE, DIRECT = ["plain", "jacobi", "amg", "ilu0"], ["lu", "splu"]
Call = Callable[[], ArrayLike]
Suite = dict[str, Callable[[], Problem]]


def solution(method: str, problem: Problem, is_symmetric: bool, b: np.ndarray) -> ArrayLike:
    """`splu` has SciPy's defaults. `amg` gets no near-null space, which only a user could know."""
    if method == "splu":
        return splu(problem.matrix.tocsc()).solve(b)
    A = ms.from_scipy(problem.matrix)
    if method in ("solve", "lu"):
        return linalg.solve(A, b) if method == "solve" else linalg.lu(A)(b)
    options = {"block_size": problem.block_size} if method == "amg" else {}
    M = None if method == "plain" else getattr(linalg, method)(A, **options)
    krylov = linalg.cg if is_symmetric and method != "ilu0" else linalg.gmres
    return krylov(A, b, rtol=RTOL, M=M).x


def timed(call: Call, matrix: sp.csr_array, b: np.ndarray, limit: float) -> float:
    """Seconds, or infinity if the system is still unsolved at the limit."""

    def stop(*_: object) -> None:
        raise TimeoutError

    earlier = signal.signal(signal.SIGALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, limit)
        start, x, end = perf_counter(), call(), perf_counter()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except (ValueError, TimeoutError):
        return math.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    residuals = np.linalg.norm(b - matrix @ np.asarray(x), axis=0) / np.linalg.norm(b, axis=0)
    return end - start if residuals.max() <= 10 * RTOL else math.inf


def finishes(call: Call, limit: float) -> bool:
    """Tries it in a forked process, since nothing interrupts SuperLU."""
    child = multiprocessing.get_context("fork").Process(target=call)
    child.start()
    child.join(limit)
    child.kill()
    child.join()
    return child.exitcode == 0


def measure(problem: Problem, columns: int, rounds: int) -> dict[str, float]:
    """The least seconds of `solve`, and of each method."""
    matrix, b = problem.matrix, random_values((problem.matrix.shape[0], columns), seed=2)
    is_symmetric = abs(matrix - matrix.T).max() <= 1e-14 * abs(matrix).max()
    calls = {
        it: partial(solution, it, problem, is_symmetric, b) for it in ["solve", *ITERATIVE, *DIRECT]
    }
    first = timed(calls["solve"], matrix, b, LIMIT_OF_SOLVE)
    limit = min(max(2 * first, LEAST_LIMIT), LIMIT_OF_SOLVE)
    least = dict.fromkeys(calls, math.inf) | {"solve": first}
    running = [it for it in calls if it not in DIRECT or finishes(calls[it], limit)]
    for _ in range(rounds):
        for name in running:
            least[name] = min(least[name], timed(calls[name], matrix, b, limit))
        running = [it for it in running if least[it] < math.inf]
    return least


def generated(side: int) -> Suite:
    """`side` is that of the cube of Poisson's problem. The others are of about its size or cost."""
    return {
        "Poisson 1-D": partial(problems.poisson, 200 * side, 1),
        "Poisson 2-D": partial(problems.poisson, 6 * side, 2),
        "Poisson 3-D": partial(problems.poisson, side, 3),
        "rough 2-D": partial(problems.rough, 5 * side, 2),
        "elasticity 2-D": partial(problems.elasticity, 2 * side, 2),
        "elasticity 3-D": partial(problems.elasticity, side // 3 + 1, 3),
        "convection 2-D": partial(problems.convection, 5 * side, 2),
        "strong convection 2-D": partial(problems.convection, 5 * side, 2, 5),
        "convection 3-D": partial(problems.convection, side, 3),
        "Helmholtz 2-D": partial(problems.helmholtz, 5 * side, 2),
        "Helmholtz 3-D": partial(problems.helmholtz, 3 * side // 4, 3),
        "Stokes 2-D": partial(problems.stokes, 2 * side, 2),
        "Stokes 3-D": partial(problems.stokes, side // 2, 3),
    }


def stored(folder: Path) -> Suite:
    """Each square matrix as it is, or if it is a graph, its diffusion and PageRank systems."""
    found = {}
    for path in sorted(folder.glob("*.npz")):
        matrix = sp.csr_array(sp.load_npz(path), dtype=float)
        if matrix.shape[0] != matrix.shape[1]:
            continue
        systems = {"": sp.csr_array}
        if not matrix.diagonal().all():
            systems = {", diffusion": solvers.definite, ", PageRank": solvers.unsymmetric}
        for kind, system in systems.items():
            found[path.stem + kind] = partial(as_problem, system, matrix)
    return found


def as_problem(system: Callable[[sp.csr_array], sp.sparray], matrix: sp.csr_array) -> Problem:
    made = sp.csr_array(system(matrix))
    made.sum_duplicates()
    return Problem(made)


def rows(suite: Suite, columns: Sequence[int], rounds: int) -> Iterator[Row]:
    ratios = []
    for name, make in suite.items():
        problem = make()
        for count in columns:
            ours, *others = times = list(measure(problem, count, rounds).values())
            ratios.append(ours / min(*others, 2 * ours) if ours < math.inf else math.inf)
            cells = [duration(it) if it < math.inf else ABSENT for it in times]
            size, verdict = problem.matrix.shape[0], judged(f"{TARGET}x", ratios[-1] <= TARGET)
            yield name, f"{size:,}", str(count), *cells, ratio(ratios[-1]), verdict
    blanks = [""] * (3 + len(ITERATIVE) + len(DIRECT))
    yield "Geometric mean", *blanks, ratio(statistics.geometric_mean(ratios))


def warm_up() -> None:
    """Loads the kernels of every method."""
    for problem in problems.elasticity(12, 2), problems.convection(20, 3):
        for method in [*ITERATIVE, *DIRECT, "solve"]:
            solution(method, problem, problem.block_size > 1, np.ones((problem.matrix.shape[0], 2)))


def run(
    *,
    matrices: Path | None = None,
    only: Sequence[str] = (),
    side: int = 40,
    columns: Sequence[int] = (1, 16),
    rounds: int = 3,
) -> None:
    suite = generated(side) | (stored(matrices) if matrices else {})
    suite = {name: suite[name] for name in select(suite, only)}
    print_machine("scipy")
    header = ["System", "Rows", "Columns", "solve", *ITERATIVE, *DIRECT, "Over the best", "Target"]
    with warnings.catch_warnings(action="ignore"):  # of the methods that fail
        warm_up()
        print_table(header, rows(suite, columns, rounds))
