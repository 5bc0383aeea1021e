"""Heat flows into a plate whose conductivity grows with its temperature.

python examples/poisson_cg.py [--points N] [--steps N] [--plot convergence.png]

Each time step assembles a Poisson matrix, holds two sides at their temperatures, and solves. Only
the values change, so whatever msparse works out from the pattern serves every step.
"""

import argparse
import time
from typing import Any

import numpy as np

import msparse as ms
from msparse import linalg

TIME_STEP, TOLERANCE = 0.002, 1e-8
PRECONDITIONERS = {"none": lambda matrix: None, "jacobi": linalg.jacobi, "ic0": linalg.ic0}


class Plate:
    """A square grid. Its first row is held at 1, and its last at 0."""

    def __init__(self, points: int) -> None:
        nodes = np.arange(points**2).reshape(points, points)
        self.starts = np.concatenate([nodes[:, :-1].ravel(), nodes[:-1].ravel()])
        self.ends = np.concatenate([nodes[:, 1:].ravel(), nodes[1:].ravel()])
        self.rows = np.concatenate([self.starts, self.ends, self.starts, self.ends, nodes.ravel()])
        self.columns = np.concatenate(
            [self.starts, self.ends, self.ends, self.starts, nodes.ravel()]
        )
        self.is_held = np.isin(nodes, nodes[[0, -1]]).ravel()
        self.held = np.isin(nodes, nodes[0]).ravel().astype(float)
        self.points, self.shape = points, (nodes.size, nodes.size)

    def contributions(self, heat: np.ndarray) -> np.ndarray:
        """What each link and each node adds to an implicit step, at `rows` and `columns`."""
        flow = TIME_STEP * self.points**2 * (1 + 2 * (heat[self.starts] + heat[self.ends]))
        return np.concatenate([flow, flow, -flow, -flow, np.ones(len(heat))])

    def boundary_masks(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        """Which entries join two free nodes, and which are the diagonal of a held one."""
        return ~(self.is_held[rows] | self.is_held[columns]), self.is_held[rows] & (rows == columns)


def simulate(plate: Plate, steps: int, preconditioner: Any) -> tuple[np.ndarray, Any, np.ndarray]:
    """The final temperatures, and the matrix and right-hand side of the last step."""
    heat, positions = plate.held, np.column_stack([plate.rows, plate.columns])
    listed = ms.COOTensor(positions, plate.contributions(heat), plate.shape)
    is_free, is_one = plate.boundary_masks(*listed.coalesce().indices.asnumpy().T)
    for _ in range(steps):
        whole = listed.with_values(plate.contributions(heat)).coalesce().to_csr()
        b = np.where(plate.is_held, plate.held, heat - whole @ plate.held)
        matrix = whole.with_values(whole.values * is_free + is_one)
        result = linalg.cg(matrix, b, heat, TOLERANCE, M=preconditioner(matrix))
        if not result.converged:
            raise RuntimeError(f"the residual is still {result.residual_norm:.1e}")
        heat = result.x.asnumpy()
    return heat, matrix, b


def residuals(matrix: Any, b: np.ndarray, M: Any) -> list[float]:
    """The relative residual after each iteration, starting from zero."""
    found: list[float] = []

    def note(x: ms.Tensor) -> None:
        found.append(np.linalg.norm(b - matrix @ x.asnumpy()) / np.linalg.norm(b))

    linalg.cg(matrix, b, rtol=TOLERANCE, M=M, callback=note)
    return found


def plot(histories: dict[str, list[float]], path: str) -> None:
    from matplotlib.figure import Figure

    axes = Figure(layout="constrained").add_subplot(xlabel="Iteration", ylabel="Relative residual")
    for name, history in histories.items():
        axes.semilogy(range(1, len(history) + 1), history, label=name)
    axes.legend(title="Preconditioner")
    axes.figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Nonlinear heat flow, by conjugate gradients.")
    parser.add_argument("--points", type=int, default=200, help="along each side (default: 200)")
    parser.add_argument("--steps", type=int, default=10, help="in time (default: 10)")
    parser.add_argument("--plot", metavar="FILE", help="draw the convergence, with Matplotlib")
    options = parser.parse_args()
    if options.points < 3 or options.steps < 1:
        parser.error("--points must be at least 3, and --steps at least 1")

    plate, histories = Plate(options.points), {}
    for name, preconditioner in PRECONDITIONERS.items():
        simulate(plate, 1, preconditioner)  # compiles the kernels, or loads them
        start = time.perf_counter()
        heat, matrix, b = simulate(plate, options.steps, preconditioner)
        seconds = time.perf_counter() - start
        histories[name] = residuals(matrix, b, preconditioner(matrix))
        print(
            f"{name:<8}{seconds:6.2f} s {len(histories[name]):5} iterations from zero"
            f"   mean temperature {heat.mean():.6f}"
        )
    if options.plot:
        plot(histories, options.plot)


if __name__ == "__main__":
    main()
