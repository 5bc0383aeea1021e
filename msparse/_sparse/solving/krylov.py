"""The Krylov methods, over the back ends' vector launchers.

A method solves `A @ x = residual` from zero, and may overwrite `residual`. After each iteration it
yields the norm that its recurrence gives the residual, and a function that returns that iterate,
even after later ones. It ends early if it breaks down. Scalars are arrays on the device, and only
those norms reach the host.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from msparse._base import cuda_loader
from msparse._base.arrays import Array
from msparse._core.backends import kernels_of
from msparse._sparse.solving.magnitudes import root

Operator: TypeAlias = Callable[[Array], Array]
Iterate: TypeAlias = Callable[[], Array]
Steps: TypeAlias = Iterator[tuple[float, Iterate]]
Recurrence: TypeAlias = Callable[[Operator, Operator, Array, float], Steps]

_MOST_SKEW = 1e-4  # the most loss of orthogonality that GMRES allows in its basis
_LONGEST_BATCH, _MOST_BATCH_BYTES = 8, 256 << 20  # of the iterates that `batched_cg` holds


class Method(NamedTuple):
    name: str
    steps: Recurrence
    is_hermitian: bool = False  # whether A and M must be Hermitian
    bears_rounding: bool = False  # whether M may be linear only to single precision
    batched_steps: Recurrence | None = None  # for a GPU. It may apply M after the last step


def cg(A: Operator, M: Operator, residual: Array, goal: float) -> Steps:
    kernels = kernels_of(residual)
    x, direction = kernels.zeros(residual.shape, residual.dtype), M(residual).copy()
    rho = kernels.inner_products(residual, direction)
    while True:
        image = A(direction)
        alpha = rho / kernels.inner_products(direction, image)
        square = kernels.subtract_rows(residual, alpha, image)
        if not math.isfinite(norm := root(square)):
            return
        x = kernels.scale_and_add(direction, alpha, x, out=image)
        yield norm, _constant(x)
        preconditioned, previous = M(residual), rho
        is_plain = preconditioned is residual
        rho = square if is_plain else kernels.inner_products(residual, preconditioned)
        kernels.scale_and_add(direction, rho / previous, preconditioned, out=direction)


def batched_cg(A: Operator, M: Operator, residual: Array, goal: float) -> Steps:
    """`cg` in four launches an iteration. It waits for the GPU once for each batch of them."""
    kernels = cuda_loader.load()
    x, direction = kernels.zeros(residual.shape, residual.dtype), M(residual).copy()
    rho, square = kernels.product_shares(residual, direction), None
    for count in _batch_lengths(residual.nbytes):
        squares, iterates = kernels.empty((count, rho.size), residual.dtype), []
        for turn in range(count):
            if square is not None:
                preconditioned, previous = M(residual), rho
                is_plain = preconditioned is residual
                rho = square if is_plain else kernels.product_shares(residual, preconditioned)
                kernels.cg_turn(direction, rho, previous, preconditioned)
            image, square = A(direction), squares[turn]
            kernels.cg_advance(rho, direction, image, residual, x, square)
            iterates.append(x := image)
        for total, iterate in zip(kernels.to_host(squares).sum(axis=1), iterates, strict=True):
            if not math.isfinite(norm := root(total)):
                return
            yield norm, _constant(iterate)


def _batch_lengths(vector_bytes: int) -> Iterator[int]:
    """Iterations after the last one are wasted, so batches grow with those that were needed."""
    longest, done = min(_LONGEST_BATCH, 1 + _MOST_BATCH_BYTES // vector_bytes), 0
    while True:
        yield (count := min(1 + done // 4, longest))
        done += count


def bicgstab(A: Operator, M: Operator, residual: Array, goal: float) -> Steps:
    kernels = kernels_of(residual)
    x = kernels.zeros(residual.shape, residual.dtype)
    shadow, direction = residual.copy(), residual.copy()
    rho = kernels.inner_products(shadow, residual)
    while True:
        image = A(step := M(direction))
        alpha = rho / kernels.inner_products(shadow, image)
        if not math.isfinite(norm := root(kernels.subtract_rows(residual, alpha, image))):
            return
        x = kernels.scale_and_add(step, alpha, x, out=kernels.empty(x.shape, x.dtype))
        if norm <= goal:  # the second half would divide by zero at an exact solution
            yield norm, _constant(x)

        second_image = A(step := M(residual))
        omega = kernels.inner_products(second_image, residual)
        omega /= kernels.inner_products(second_image, second_image)
        kernels.add_rows(x, omega, step)
        if not math.isfinite(norm := root(kernels.subtract_rows(residual, omega, second_image))):
            return
        yield norm, _constant(x)
        previous, rho = rho, kernels.inner_products(shadow, residual)
        kernels.add_rows(direction, -omega, image)
        kernels.scale_and_add(direction, rho / previous * (alpha / omega), residual, out=direction)


def gmres(restart: int, A: Operator, M: Operator, residual: Array, goal: float) -> Steps:
    """One cycle. It preconditions on the right, so that it minimises the true residual."""
    kernels, dtype = kernels_of(residual), residual.dtype
    basis = kernels.empty((min(restart, len(residual)), len(residual)), dtype)
    vector, length = residual, kernels.xp.sqrt(kernels.inner_products(residual, residual).real)
    skew = rounding = float(np.finfo(dtype).eps)
    projected = _LeastSquares(length.item(), rounding)

    def solution(count: int) -> Array:
        weights, x = np.array(projected.solve(count), dtype), kernels.zeros(residual.shape, dtype)
        kernels.add_rows(x, kernels.from_host(weights), basis[:count])
        return M(x)

    for count in range(1, len(basis) + 1):
        kernels.xp.multiply(vector, 1 / length, out=basis[count - 1])
        vector = A(M(basis[count - 1]))
        column, length = _orthogonalize(vector, basis[:count])
        # Classical Gram-Schmidt reads the basis only twice, but cancellation magnifies its skew.
        skew = rounding + skew * math.hypot(*map(abs, column)) / (abs(column[-1]) or rounding)
        if skew > _MOST_SKEW:
            rest, length = _orthogonalize(vector, basis[:count])
            column = [*map(sum, zip(column[:-1], rest[:-1], strict=True)), rest[-1]]
            skew = _MOST_SKEW
        if not projected.append(column):
            return
        yield projected.residual_norm, functools.partial(solution, count)


CG = Method("cg", cg, is_hermitian=True, bears_rounding=True, batched_steps=batched_cg)
BICGSTAB = Method("bicgstab", bicgstab, bears_rounding=True)
DEFAULT_RESTART = 20


def restarted_gmres(restart: int) -> Method:
    return Method("gmres", functools.partial(gmres, restart))


def _constant(x: Array) -> Iterate:
    return lambda: x


def _orthogonalize(vector: Array, basis: Array) -> tuple[list[complex], Array]:
    """Remove `vector`'s components along `basis`. Return a Hessenberg column, and its end."""
    kernels = kernels_of(vector)
    components = kernels.inner_products(basis, vector)
    length = kernels.xp.sqrt(kernels.subtract_rows(vector, components, basis).real)
    return [*components.tolist(), length.item()], length


class _LeastSquares:
    """The small problem of GMRES, which Givens rotations keep triangular as its columns come."""

    def __init__(self, norm: float, rounding: float) -> None:
        self._rounding = rounding
        self._rotations: list[tuple[complex, complex]] = []
        self._columns: list[list[complex]] = []
        self._target: list[complex] = [norm]

    @property
    def residual_norm(self) -> float:
        return abs(self._target[-1])

    def append(self, column: list[complex]) -> bool:
        """Take a column of the Hessenberg matrix, unless it is dependent or not finite."""
        for row, (cosine, sine) in enumerate(self._rotations):
            upper, lower = column[row : row + 2]
            column[row] = cosine.conjugate() * upper + sine * lower
            column[row + 1] = cosine * lower - sine * upper
        *above, upper, lower = column
        noise = 4 * self._rounding * math.hypot(*map(abs, above))
        if not noise < (pivot := math.hypot(abs(upper), abs(lower))) < math.inf:
            return False
        cosine, sine, last = upper / pivot, lower / pivot, self._target.pop()
        self._rotations.append((cosine, sine))
        self._columns.append([*above, pivot])
        self._target += cosine.conjugate() * last, -sine * last
        return True

    def solve(self, count: int) -> list[complex]:
        """The best weights of the first `count` columns."""
        weights = self._target[:count]
        for number, column in reversed(list(enumerate(self._columns[:count]))):
            weights[number] /= column[-1]
            for row in range(number):
                weights[row] -= column[row] * weights[number]
        return weights
