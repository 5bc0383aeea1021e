"""Linear systems from partial differential equations, for the solvers' benchmarks and tests."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.matrices import laplacian

POISSON_RATIO = 0.3
# Integrals over a unit interval of two linear shape functions, by which of them is differentiated.
_INTEGRALS = {
    (False, False): np.array([[2, 1], [1, 2]]) / 6,
    (True, False): np.array([[-1, -1], [1, 1]]) / 2,
    (False, True): np.array([[-1, 1], [-1, 1]]) / 2,
    (True, True): np.array([[1.0, -1], [-1, 1]]),
}


class Problem(NamedTuple):
    matrix: sp.csr_array
    near_null_space: np.ndarray | None = None
    block_size: int = 1


def poisson(side: int, dimensions: int) -> Problem:
    return Problem(laplacian(side, dimensions))


def convection(side: int, dimensions: int, drift: float = 0.1) -> Problem:
    """Central differences, with a Peclet number of `drift` in each cell."""
    return Problem(laplacian(side, dimensions, drift))


def anisotropic(side: int, dimensions: int) -> Problem:
    """Finite differences, in a material that conducts 1,000 times as well along the last axis."""
    return Problem(sp.kronsum(laplacian(side, 1), laplacian(side, dimensions - 1) / 1000, "csr"))


def rough(side: int, dimensions: int, patch: int = 4) -> Problem:
    """Finite elements, whose coefficient jumps between patches over six orders of magnitude."""
    exponents = np.random.default_rng(0).uniform(-3, 3, (side // patch + 1,) * dimensions)
    coefficients = 10 ** exponents[np.ix_(*[np.arange(side) // patch] * dimensions)]
    return Problem(assembled(np.trace(gradient_products(dimensions)), coefficients))


def elasticity(side: int, dimensions: int) -> Problem:
    """A beam twice as long as it is wide, with its rigid motions."""
    products, cells = gradient_products(dimensions), (2 * side, *[side] * (dimensions - 1))
    shear = np.eye(dimensions)[:, :, None, None] * np.trace(products) + products.swapaxes(0, 1)
    stiffness = shear + 2 * POISSON_RATIO / (1 - 2 * POISSON_RATIO) * products
    element = stiffness.transpose(2, 0, 3, 1).reshape(2**dimensions * dimensions, -1)
    places = np.indices(np.add(cells, 1), float)[:, 1:].reshape(dimensions, -1).T
    return Problem(assembled(element, np.ones(cells)), rigid_motions(places), dimensions)


def helmholtz(side: int, dimensions: int, wavelength: float = 15) -> Problem:
    """Standing waves, of `wavelength` cells. The matrix is symmetric but not definite."""
    grid = laplacian(side, dimensions)
    return Problem(grid - (2 * math.pi / wavelength) ** 2 * sp.eye_array(grid.shape[0]))


def stokes(side: int, dimensions: int) -> Problem:
    """Slow flow on a staggered grid. The pressures come last, and have no diagonal."""
    difference = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(side, side))
    slopes = [
        sp.kron(sp.kron(sp.eye_array(side**axis), difference), sp.eye_array(side**later))
        for axis, later in enumerate(reversed(range(dimensions)))
    ]
    viscosity = sp.block_diag([laplacian(side, dimensions)] * dimensions)
    divergence = sp.hstack(slopes)
    matrix = sp.block_array([[viscosity, divergence.T], [divergence, None]], format="csr")
    matrix.eliminate_zeros()
    return Problem(matrix)


def rigid_motions(places: np.ndarray) -> np.ndarray:
    """A column for each translation and each rotation."""
    axes = np.eye(places.shape[1])
    motions = [np.broadcast_to(axis, places.shape) for axis in axes]
    for first, second in itertools.combinations(axes, 2):
        motions.append(places @ (np.outer(first, second) - np.outer(second, first)))
    return np.stack([motion.ravel() for motion in motions], axis=1)


def gradient_products(dimensions: int) -> np.ndarray:
    """At `[a, b, i, j]`, a cell's integral of corner i's slope along a, times j's along b."""
    axes = range(dimensions)

    def integrals(a: int, b: int) -> np.ndarray:
        return functools.reduce(np.kron, [_INTEGRALS[axis == a, axis == b] for axis in axes])

    return np.array([[integrals(a, b) for b in axes] for a in axes])


def assembled(element: np.ndarray, coefficients: np.ndarray) -> sp.csr_array:
    """A grid of cells with a coefficient each, held fixed where its first axis starts."""
    shape, block = np.add(coefficients.shape, 1), len(element) >> coefficients.ndim
    nodes = np.arange(shape.prod(), dtype=np.int32).reshape(shape)
    corners = np.lib.stride_tricks.sliding_window_view(nodes, (2,) * nodes.ndim)
    unknowns = block * corners.reshape(coefficients.size, -1, 1) + np.arange(block, dtype=np.int32)
    unknowns = unknowns.reshape(coefficients.size, -1)
    cells = unknowns.repeat(len(element), axis=1).ravel(), np.tile(unknowns, len(element)).ravel()
    matrix = sp.csr_array((np.outer(coefficients, element).ravel(), cells))
    fixed = block * math.prod(shape[1:])
    return matrix[fixed:, fixed:]
