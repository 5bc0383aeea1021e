"""Multigrid's set-up and two solves, beside pyamg's smoothed aggregation and PETSc's GAMG.

Each problem has two sizes. A peer tries several options on the smaller, and keeps its best.
PETSc takes part with `--petsc`, on a rank for each core. `--side` makes all problems that small.
"""

import math
import os
import statistics
import subprocess
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks import problems
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import CORES, print_machine
from benchmarks.harness.processes import Measured, compare, run_apart
from benchmarks.harness.tables import Row, duration, print_table, ratio, verdict
from benchmarks.libraries import SUBJECT, is_installed
from benchmarks.matrices import random_values
from benchmarks.problems import Problem

RTOL, MOST_ITERATIONS = 1e-8, 300
FAMILIES = {
    "Poisson, 2-D": (problems.poisson, 2, (316, 1000)),
    "Poisson, 3-D": (problems.poisson, 3, (46, 100)),
    "Anisotropic, 3-D": (problems.anisotropic, 3, (46, 100)),
    "Rough, 2-D": (problems.rough, 2, (224, 708)),
    "Rough, 3-D": (problems.rough, 3, (37, 80)),
    "Elasticity, 2-D": (problems.elasticity, 2, (112, 354)),
    "Elasticity, 3-D": (problems.elasticity, 3, (20, 43)),
}
ONE_WAY = {
    "presmoother": ("block_gauss_seidel", {"sweep": "forward"}),
    "postsmoother": ("block_gauss_seidel", {"sweep": "backward"}),
    "improve_candidates": None,
}
FILTERED = {"smooth": ("jacobi", {"filter_entries": True})}


class Peer(NamedTuple):
    options: list[Any]
    target: float
    worst_target: float


PEERS = {
    "pyamg": Peer(
        [
            {"strength": ("symmetric", {"theta": theta}), **smoothers, **smoothing}
            for theta, smoothing in ((0, {}), (0.02, {}), (0.08, FILTERED))
            for smoothers in ({}, ONE_WAY)
        ]
        + [{"strength": "evolution", **ONE_WAY}],
        5,
        2.5,
    ),
    "PETSc": Peer(
        [
            f"-pc_gamg_threshold {threshold} -pc_gamg_aggressive_coarsening {levels}"
            for threshold, levels in ((-1, 1), (0.02, 1), (0.06, 1), (0.02, 0), (0.06, 0))
        ],
        1.5,
        1,
    ),
}
REUSING = f"{SUBJECT}, on a known pattern"


def save(problem: Problem, path: Path, seconds: float) -> None:
    matrix, near_null, block_size = problem
    np.savez(
        path,
        indptr=matrix.indptr.astype(np.int32),
        indices=matrix.indices.astype(np.int32),
        data=matrix.data,
        sources=random_values((2, matrix.shape[0]), seed=2),
        **({} if near_null is None else {"near_null_space": near_null}),
        **{"block_size": block_size, "rtol": RTOL, "maxiter": MOST_ITERATIONS, "seconds": seconds},
    )


Solves = Callable[[], list[tuple[np.ndarray, int]]]  # each solution, and its iterations


def with_msparse(problem: Problem, sources: np.ndarray, is_known: bool) -> Solves:
    known = ms.from_scipy(problem.matrix)

    def solves() -> list[tuple[np.ndarray, int]]:
        A = known if is_known else ms.from_scipy(problem.matrix)
        M = ms.linalg.amg(A, *problem[1:])
        results = [ms.linalg.cg(A, b, None, RTOL, 0, MOST_ITERATIONS, M) for b in sources]
        return [(result.x.asnumpy(), result.iterations) for result in results]

    solves()  # which loads the kernels
    return solves


def with_pyamg(problem: Problem, sources: np.ndarray, options: dict[str, Any]) -> Solves:
    import pyamg

    matrix, near_null, block = problem
    A = matrix.tobsr((block, block)) if block > 1 else matrix

    def solves() -> list[tuple[np.ndarray, int]]:
        levels = pyamg.smoothed_aggregation_solver(
            A, near_null, max_coarse=300, coarse_solver="splu", **options
        )
        found = []
        for b in sources:
            norms: list[float] = []
            x = levels.solve(b, tol=RTOL, maxiter=MOST_ITERATIONS, accel="cg", residuals=norms)
            found.append((x, len(norms) - 1))
        return found

    return solves


def in_petsc(python: Path, path: Path, options: str) -> Measured:
    """The ranks talk through shared memory alone."""
    ranks = [
        python.with_name("mpiexec"),
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        str(CORES),
    ]
    program = [
        python,
        "-P",
        Path(__file__).parent / "libraries" / "gamg.py",
        path,
        *options.split(),
    ]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "OMPI_MCA_btl": "self,sm"}
    output = subprocess.run([*ranks, *program], stdout=subprocess.PIPE, check=True, env=variables)
    seconds, iterations = output.stdout.split()
    return Measured(float(seconds), iterations=int(iterations))


def measure(side: str, path: Path, options: Any, petsc: Path | None) -> Measured:
    """The time is infinite if a system stays unsolved."""
    if petsc and side == "PETSc":
        return in_petsc(petsc, path, options)
    system = dict(np.load(path))
    matrix, sources = (
        sp.csr_array((system["data"], system["indices"], system["indptr"])),
        system["sources"],
    )
    problem = Problem(matrix, system.get("near_null_space"), int(system["block_size"]))
    if side == "pyamg":
        solves = with_pyamg(problem, sources, options)
    else:
        solves = with_msparse(problem, sources, is_known=side == REUSING)
    found = []
    stopwatch = timing.of_call(lambda: found.extend(solves()))
    seconds = timing.median(stopwatch, float(system["seconds"]), warm_up_calls=0, fewest_samples=1)
    for b, (x, _) in zip(sources, found, strict=False):
        if not np.linalg.norm(b - matrix @ x) <= 2 * RTOL * np.linalg.norm(b):
            seconds = math.inf
    return Measured(seconds, iterations=found[-1][1])


def best_options(peer: str, path: Path, petsc: Path | None) -> Any:
    return min(PEERS[peer].options, key=lambda it: measure(peer, path, it, petsc).seconds)


def measure_side(
    path: Path, options: dict[str, Any], petsc: Path | None, side: str
) -> dict[str, Measured]:
    return {"": measure(side, path, options.get(side), petsc)}


def rows(
    names: Sequence[str],
    peers: list[str],
    side: int | None,
    petsc: Path | None,
    pace: tuple[int, float],
) -> Iterator[Row]:
    (rounds, seconds), speedups = pace, {peer: [] for peer in peers}
    with TemporaryDirectory() as folder:
        path = Path(folder, "system.npz")
        for name in names:
            (build, dimensions, sides), options = FAMILIES[name], {}
            for problem in (build(each, dimensions) for each in ([side] if side else sides)):
                if not options:
                    save(problem, path, 0)
                    options = {it: run_apart(it, best_options, it, path, petsc) for it in peers}
                save(problem, path, seconds)
                turn = partial(measure_side, path, options, petsc)
                ours, again, *others = compare(turn, [SUBJECT, REUSING, *peers], rounds)[""]
                cells = [timed(ours), duration(again.seconds)]
                for peer, theirs in zip(peers, others, strict=True):
                    speedups[peer].append(speedup := theirs.seconds / ours.seconds)
                    cells += (
                        timed(theirs),
                        ratio(speedup),
                        verdict(PEERS[peer].worst_target, speedup),
                    )
                yield name, f"{problem.matrix.shape[0]:,}", *cells
    cells = []
    for peer, found in speedups.items():
        mean = statistics.geometric_mean(filter(math.isfinite, found))
        cells += "", ratio(mean), verdict(PEERS[peer].target, mean)
    yield "Geometric mean", "", "", "", *cells


def timed(measured: Measured) -> str:
    return f"{duration(measured.seconds)} ({measured.iterations})"


def run(
    *,
    only: Sequence[str] = (),
    side: int | None = None,
    petsc: Path | None = None,
    rounds: int = 3,
    seconds: float = 1.0,
) -> None:
    peers = [*filter(is_installed, ["pyamg"]), *(["PETSc"] if petsc else [])]
    print_machine("pyamg")
    header = ["Problem", "Unknowns", "msparse (iterations)", "On a known pattern"]
    header += (cell for peer in peers for cell in (peer, "Speed over it", "Target"))
    print_table(header, rows(select(FAMILIES, only), peers, side, petsc, (rounds, seconds)))
