"""Solve Poisson's equation with SciPy's conjugate gradients, with and without msparse.

python examples/poisson_cg.py [--points N]

The solver is SciPy's each time. Only the matrix that it is handed changes.
"""

import argparse
import time
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg

import msparse as ms

TOLERANCE = 1e-8


def laplacian(points: int) -> sp.csr_array:
    """The seven-point stencil on a cube of that many points a side, held at zero around it."""
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(points, points))
    return sp.csr_array(sp.kronsum(sp.kronsum(line, line), line))


def timed_solve(matrix: Any, source: np.ndarray) -> tuple[np.ndarray, float]:
    cg(matrix, source, maxiter=5)  # compiles msparse's kernels, and plans for this pattern
    start = time.perf_counter()
    solution, failure = cg(matrix, source, rtol=TOLERANCE)
    seconds = time.perf_counter() - start
    if failure:
        raise RuntimeError(f"no convergence after {failure} steps")
    return solution, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description="SciPy's cg with and without msparse.")
    parser.add_argument("--points", type=int, default=56, help="along each side (default: 56)")
    points = parser.parse_args().points
    if points < 2:
        parser.error(f"--points must be at least 2, not {points}")
    matrix = laplacian(points)
    source = np.random.default_rng(0).random(points**3)
    print(f"{points**3:,} unknowns, {matrix.nnz:,} entries, {ms.get_num_threads()} threads")

    expected, peer_seconds = timed_solve(matrix, source)
    print(f"{'SciPy':<20}{peer_seconds * 1e3:9.1f} ms")
    tensor = ms.from_scipy(matrix)
    for name, swapped in (("msparse", tensor), ("msparse, optimized", tensor.optimize())):
        solution, seconds = timed_solve(swapped, source)
        difference = np.linalg.norm(solution - expected) / np.linalg.norm(expected)
        if not difference < 100 * TOLERANCE:
            raise RuntimeError(f"the solutions differ by {difference:.1e}")
        print(
            f"{name:<20}{seconds * 1e3:9.1f} ms  {peer_seconds / seconds:5.2f}x"
            f"  agrees with SciPy to {difference:.0e}"
        )


if __name__ == "__main__":
    main()
