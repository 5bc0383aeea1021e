"""Time whole solves, and repeated triangular ones, each beside its peer."""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

import msparse as ms
from benchmarks import matrices, report
from benchmarks.__main__ import positive
from benchmarks.apart import run_apart
from benchmarks.machine import processor, versions

RTOL, MOST_ITERATIONS, RESTART = 1e-8, 4000, 20
Solve = Callable[[], tuple[Any, int]]  # the solution, and the iterations that it took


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
    below = sp.tril(matrices.with_random_values(matrix, "float64"), -1)
    return sp.diags_array(below.sum(1) + 1) - below


def with_msparse(method: str, matrix: sp.csr_array, b: np.ndarray) -> Solve:
    """Each solve gets a new tensor, and so pays for its own plans."""
    if method == "solve_triangular":
        lower = ms.from_scipy(matrix)
        return lambda: (ms.linalg.solve_triangular(lower, b), 0)

    def solve() -> tuple[Any, int]:
        A = ms.from_scipy(matrix)
        M = ms.linalg.ic0(A) if method == "cg with ic0" else None
        result = getattr(ms.linalg, method.split()[0])(A, b, None, RTOL, 0, MOST_ITERATIONS, M)
        return result.x, result.iterations

    return solve


def with_scipy(method: str, matrix: sp.csr_array, b: np.ndarray) -> Solve:
    options: dict[str, Any] = {"maxiter": MOST_ITERATIONS}
    if method == "gmres":
        options = {"maxiter": MOST_ITERATIONS // RESTART, "callback_type": "pr_norm"}

    def solve() -> tuple[Any, int]:
        steps: list[Any] = []
        solver = getattr(scipy.sparse.linalg, method)
        return solver(matrix, b, rtol=RTOL, callback=steps.append, **options)[0], len(steps)

    return solve


def with_petsc4py(method: str, matrix: sp.csr_array, b: np.ndarray) -> Solve:
    from petsc4py import PETSc

    def solve() -> tuple[Any, int]:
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


def with_sparse_dot_mkl(method: str, matrix: sp.csr_array, b: np.ndarray) -> Solve:
    from benchmarks.libraries.mkl import Matrix

    solve = Matrix(matrix).bind_trsv(b)
    return lambda: (solve(), 0)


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
    "solve_triangular": Case("sparse_dot_mkl", triangular, 1, 0.8),
}


def sources(folder: str | None, side: int) -> matrices.Suite:
    grids = {
        f"laplacian-{5 * side}²": partial(matrices.laplacian, 5 * side, 2),
        f"laplacian-{side}³": partial(matrices.laplacian, side, 3),
    }
    return (matrices.mid_size(Path(folder)) if folder else {}) | grids


def time_here(method: str, library: str, folder: str | None, side: int) -> dict[str, list[float]]:
    """The seconds and iterations on each system, or nothing where the library fails."""
    found: dict[str, list[float]] = {}
    for name, load in sources(folder, side).items():
        source = sp.csr_array(load(), dtype=float)
        if source.shape[0] != source.shape[1] or (matrix := CASES[method].system(source)) is None:
            continue
        matrix = sp.csr_array(matrix)
        matrix.sum_duplicates()
        b = matrices.random_values(matrix.shape[0], seed=2)
        solve = globals()[f"with_{library}"](method, matrix, b)
        found[name] = []
        try:
            x, iterations = solve()
        except ValueError:  # IC(0) met a negative pivot
            continue
        if scipy.linalg.norm(b - matrix @ np.asarray(x)) <= 2 * RTOL * scipy.linalg.norm(b):
            first = Timer(solve).timeit(1)
            times = [first, *Timer(solve).repeat(int(0.5 / first), 1)]
            found[name] = [statistics.median(times), iterations]
    return found


def rows(method: str, folder: str | None, side: int, rounds: int) -> Iterator[str]:
    case, speedups = CASES[method], {}
    time = partial(run_apart, "solvers", "time_here", method)
    runs = [[time(each, folder, side) for each in ("msparse", case.peer)] for _ in range(rounds)]
    for name in runs[0][0]:
        if unsolved := [
            it for it, run in zip(("msparse", case.peer), runs[0], strict=True) if not run[name]
        ]:
            yield f"| {method} | {name} | | | unsolved by {' and '.join(unsolved)} | | |"
            continue
        own, peer = np.median([[run[name] for run in pair] for pair in runs], axis=0)
        speedups[name] = peer[0] / own[0]
        times = " | ".join(report.duration(it[0]) for it in (own, peer))
        counts = f"{own[1]:.0f} and {peer[1]:.0f}" if own[1] else ""
        verdict = report.verdict(case.worst_target, speedups[name])
        yield f"| {method} | {name} | {times} | {counts} | {speedups[name]:.2f}x | {verdict} |"
    mean = statistics.geometric_mean(speedups.values())
    yield f"| {method} | Geometric mean | | | | {mean:.2f}x | {report.verdict(case.target, mean)} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.solvers", description=__doc__)
    parser.add_argument("--matrices", type=Path, metavar="DIR", help="SciPy .npz files")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), help="cases")
    parser.add_argument("--side", type=positive, default=60, help="of the generated cube")
    parser.add_argument("--rounds", type=positive, default=3, help="processes for each side")
    options = parser.parse_args(arguments)
    print(f"{processor()}; {versions([])}\n")
    print("| Case | System | msparse | Peer | Iterations | Speed over the peer | Target |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    folder = options.matrices and str(options.matrices.resolve())
    for method in options.only:
        if not find_spec(peer := CASES[method].peer):
            print(f"| {method} | {peer} is not installed | | | | | |")
            continue
        for line in rows(method, folder, options.side, options.rounds):
            print(line, flush=True)


if __name__ == "__main__":
    main()
