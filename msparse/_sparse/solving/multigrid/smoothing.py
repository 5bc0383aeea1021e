"""The smoother: a Chebyshev polynomial of `A` over its diagonal, held as one matrix."""

import math
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._core.backends import kernels_of
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving.multigrid.algebra import scaled_matrix, scaled_vector, times_vector

_LANCZOS_STEPS = 10
_MOST_ROUGHNESS = 0.1  # the norm of the image of a smooth vector, over its own
_RELAXATIONS = 4
_EXHAUSTED = 1e-10  # the length of a Lanczos vector at which the eigenvalues are exact
_LOWEST, _HIGHEST = 0.165, 1.1  # the eigenvalues that it damps, as shares of the estimated radius


class Smoothable(NamedTuple):
    """A matrix, with what smoothing needs to know of it."""

    matrix: Factor
    inverse_diagonal: Array  # real, and 0 for an unknown that takes no part
    radius: float  # the spectral radius of the matrix over its diagonal, estimated from below

    def smoother(self, dtype: DType) -> Factor:
        """Two steps from zero. As a matrix, they cost one product and no other pass."""
        middle, spread = (_HIGHEST + _LOWEST) / 2, (_HIGHEST - _LOWEST) / 8**0.5
        first, second = (1 / (self.radius * root) for root in (middle - spread, middle + spread))
        inverse = self.inverse_diagonal
        added = ((first + second) * inverse).astype(self.matrix.values.dtype)
        return scaled_matrix(-first * second * inverse, self.matrix, inverse, added, dtype)

    def relaxed(self, guess: Array) -> Array:
        """A smoother vector, if that guess is rough: as a constant is, once a matrix is scaled."""
        kernels, A = kernels_of(guess), self.matrix
        image = times_vector(A, guess)
        rough, whole = (abs(kernels.inner_products(it, it).item()) for it in (image, guess))
        if rough <= _MOST_ROUGHNESS**2 * whole:
            return guess
        smoother = self.smoother(guess.dtype)
        for _ in range(_RELAXATIONS):
            times_vector(smoother, times_vector(A, guess), guess, alpha=-1)
        return guess


def spectral_radius(A: Factor, inverse_diagonal: Array) -> float:
    """By Lanczos's method, in the inner product in which `A` over its diagonal is Hermitian."""
    kernels, dtype = kernels_of(A.values), A.values.dtype
    noise = np.random.default_rng(0).random(A.csr.rows)
    noise -= 0.5
    vector = kernels.from_host(noise.astype(dtype, copy=False))
    previous = kernels.zeros(noise.shape, dtype)
    tridiagonal, earlier_length = np.zeros((_LANCZOS_STEPS, _LANCZOS_STEPS)), math.inf
    for step in range(_LANCZOS_STEPS):
        scaled = scaled_vector(inverse_diagonal, vector, dtype)
        length = math.sqrt(kernels.inner_products(vector, scaled).item().real)
        if length < _EXHAUSTED:
            break
        image = times_vector(A, scaled, previous, 1 / length, -length / earlier_length)
        component = kernels.inner_products(scaled, image) / length
        kernels.add_rows(image, -component / length, vector)
        tridiagonal[step, step] = component.item().real
        if step:
            tridiagonal[step, step - 1] = length
        previous, vector, earlier_length = vector, image, length
    return max(np.linalg.eigvalsh(tridiagonal, "L")[-1].item(), 1.0)
