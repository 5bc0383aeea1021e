"""Finds the stiffest beam that a given amount of material can make.

python examples/topology_optimization.py [--height N] [--steps N] [--plot beam.png]

The beam is a grid of cells, each with a density. It is fixed at its left end and loaded at its
right. Each step solves for the displacements, and `backward` carries the gradient of the
deflection through that solve and the assembly to the densities.
"""

import argparse

import numpy as np

import msparse as ms

VOLUME = 0.4  # the share of the grid that the material may fill
VOID = 1e-6  # the stiffness of an empty cell, which keeps the matrix from being singular
POISSON_RATIO, MOST_CHANGE = 0.3, 0.2


def cell_stiffness() -> np.ndarray:
    """Of a unit square in plane stress, by Gauss's rule. Each corner moves along x and y."""
    nu, total = POISSON_RATIO, np.zeros((8, 8))
    material = np.array([[1, nu, 0], [nu, 1, 0], [0, 0, (1 - nu) / 2]]) / (1 - nu**2)
    for x, y in 0.5 + np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) / 12**0.5:
        along_x, along_y = np.kron([-1, 1], [1 - y, y]), np.kron([1 - x, x], [-1, 1])
        shear = np.kron(along_y, [1, 0]) + np.kron(along_x, [0, 1])
        strains = np.array([np.kron(along_x, [1, 0]), np.kron(along_y, [0, 1]), shear])
        total += strains.T @ material @ strains / 4
    return total


class Beam:
    """The cells, three times as many along x as along y, and what joins them."""

    def __init__(self, height: int) -> None:
        self.grid, self.cells = (3 * height, height), 3 * height**2
        # The nodes of the fixed end get negative numbers, and drop out of the system.
        nodes = np.arange((3 * height + 1) * (height + 1)).reshape(-1, height + 1) - (height + 1)
        corners = np.lib.stride_tricks.sliding_window_view(nodes, (2, 2))
        self.unknowns = (2 * corners.reshape(-1, 4, 1) + [0, 1]).reshape(-1, 8)
        self.load = np.zeros(2 * nodes.max() + 2)
        self.load[2 * nodes[-1, height // 2] + 1] = -1

        rows, columns = self.unknowns.repeat(8, axis=1), np.tile(self.unknowns, 8)
        self.owners, places = np.nonzero((rows >= 0) & (columns >= 0))
        self.positions = np.column_stack([rows[self.owners, places], columns[self.owners, places]])
        self.terms = cell_stiffness().ravel()[places]

    def blur(self) -> ms.CSRTensor:
        """Averages each density with its neighbours', without which checkerboards would win."""
        reach = max(self.grid[1] // 24, 1)
        offsets = range(-reach, reach + 1)
        weights = [reach + 1.0 - abs(offset) for offset in offsets]
        lines = (ms.sparse.diags(weights, offsets, (n, n), dtype=ms.float64) for n in self.grid)
        near = ms.sparse.kron(*lines).to_csr()
        return near * (1 / near.sum(1))


def improved(design: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Moves material to where it helps most. Bisection finds the price that keeps the volume."""
    wanted = design * np.sqrt(np.maximum(-gradient, 0))
    least, most = np.maximum(design - MOST_CHANGE, 0), np.minimum(design + MOST_CHANGE, 1)
    low, high = 0.0, 10 * wanted.max()
    for _ in range(30):
        price = (low + high) / 2
        result = np.clip(wanted / price, least, most)
        low, high = (price, high) if result.mean() > VOLUME else (low, price)
    return result


def optimize(beam: Beam, steps: int) -> tuple[np.ndarray, list[float]]:
    """The last densities, and the deflection under the load at each step."""
    listed = ms.COOTensor(beam.positions, beam.terms, (len(beam.load),) * 2)
    blur, load, owners = beam.blur(), ms.tensor(beam.load), ms.tensor(beam.owners)
    design, deflections = np.full(beam.cells, VOLUME), []
    for _ in range(steps):
        variables = ms.tensor(design, requires_grad=True)
        density = blur @ variables
        stiffness = VOID + density**3  # the cube makes half-filled cells a poor bargain
        matrix = listed.with_values(listed.values * stiffness[owners])
        deflection = (load * ms.linalg.solve(matrix, load)).sum()
        deflection.backward()
        design = improved(design, variables.grad.asnumpy())
        deflections.append(deflection.item())
    return density.detach().asnumpy().reshape(beam.grid), deflections


def plot(density: np.ndarray, path: str) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7.2, 2.4)).add_axes((0, 0, 1, 1))
    axes.imshow(density.T, cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
    axes.set_axis_off()
    axes.figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Topology optimisation of a cantilever.")
    parser.add_argument("--height", type=int, default=48, help="in cells (default: 48)")
    parser.add_argument("--steps", type=int, default=60, help="of the design (default: 60)")
    parser.add_argument("--plot", metavar="FILE", help="draw the beam, with Matplotlib")
    options = parser.parse_args()
    if options.height < 2 or options.steps < 1:
        parser.error("--height must be at least 2, and --steps at least 1")

    density, deflections = optimize(Beam(options.height), options.steps)
    print(f"The material fills {density.mean():.0%} of the grid.")
    print(f"The deflection fell from {deflections[0]:.1f} to {deflections[-1]:.1f}")
    if options.plot:
        plot(density, options.plot)


if __name__ == "__main__":
    main()
