"""Inner products and updates of vectors. Each block leaves its *share* of a sum.

CuPy adds the shares. The kernels of `cg` add them in each block instead, which saves launches.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from msparse._base.arrays import Array, DType
from msparse.kernels_cuda.compiler.intrinsics import shared
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, device_function
from msparse.kernels_cuda.storage import empty
from msparse.kernels_cuda.warp import Scalar, divide_for, group_sum_for

_WARPS = BLOCK // WARP
_LEAST_TURNS = 4
_MOST_BLOCKS = 1024  # a constant, so that the order of a sum is the same on every GPU


class _Ratio(NamedTuple):
    """The quotient of two sums, each with a share for every block of the launch."""

    dividend: Array
    divisor: Array


class _Step(NamedTuple):
    direction: Array
    image: Array
    x: Array


def inner_products(rows: Array, x: Array) -> Array:
    """`rows.conj() @ x`, as a vector."""
    return product_shares(rows, x).sum(axis=1)


def product_shares(rows: Array, x: Array) -> Array:
    """A matrix whose rows add up to `inner_products(rows, x)`."""
    blocks, count = _blocks_for(x), rows.size // len(x)
    shares = empty((count, blocks), x.dtype)
    _launch(_product_kernel, count * blocks, x, rows, blocks, shares)
    return shares


def add_rows(y: Array, weights: Array, rows: Array) -> None:
    """`y += weights @ rows`."""
    _launch(_update_kernel, _blocks_for(y), y, len(weights), weights, rows, None)


def subtract_rows(y: Array, weights: Array, rows: Array) -> Array:
    """`y -= weights @ rows`. Return `inner_products(y, y)`."""
    shares = empty((1, _blocks_for(y)), y.dtype)
    _launch(_update_kernel, shares.size, y, len(weights), weights, rows, shares)
    return shares.sum(axis=1)


def cg_advance(
    rho: Array, direction: Array, image: Array, residual: Array, x: Array, square: Array
) -> None:
    """Step along `direction`: update `residual`, and overwrite `image` with the next `x`.

    `rho` holds shares, and `square` gets those of the new residual's squared norm.
    """
    alpha = _Ratio(rho, product_shares(direction, image))
    _launch(_advance_kernel, rho.size, residual, alpha, _Step(direction, image, x), square)


def cg_turn(direction: Array, rho: Array, previous: Array, preconditioned: Array) -> None:
    """`direction = rho / previous * direction + preconditioned`, where both numbers are shares."""
    _launch(_turn_kernel, rho.size, direction, _Ratio(rho, previous), preconditioned)


def scale_and_add(y: Array, factor: Array, x: Array, out: Array) -> Array:
    """`factor * y + x`, in `out`, which may be `y`."""
    _scale_and_add.launch(len(y), len(y), y, factor, x, out)
    return out


def divide(x: Array, divisors: Array) -> Array:
    return x / divisors


def _blocks_for(vector: Array) -> int:
    return min(-(-len(vector) // (_LEAST_TURNS * BLOCK)), _MOST_BLOCKS)


def _launch(factory: Callable[[DType], Kernel], blocks: int, vector: Array, *rest: object) -> None:
    """Launch `kernel(len(vector), vector, *rest)`, with the shared memory of a block's sum."""
    nbytes = _WARPS * vector.itemsize
    factory(vector.dtype).launch(blocks * BLOCK, len(vector), vector, *rest, shared=nbytes)


@functools.cache
def _sums_for(dtype: DType) -> tuple[Callable[[Scalar, Array], None], Callable[[_Ratio], Scalar]]:
    """Two device functions, `store_share` and `quotient`, which the whole block must call."""
    Number, group_sum, divide = dtype.type, group_sum_for(dtype), divide_for(dtype)

    @device_function
    def block_sum(value: Scalar) -> Scalar:
        """The sum of a value over the block. Every thread gets the same bits."""
        of_warps, of_warp = shared(Number, 0), group_sum(value, WARP)
        if cuda.laneid == 0:
            of_warps[cuda.threadIdx.x // WARP] = of_warp
        cuda.syncthreads()
        total = Number(0)
        for warp in range(_WARPS):
            total += of_warps[warp]
        cuda.syncthreads()  # the next sum uses the same memory
        return total

    @device_function
    def store_share(value: Scalar, shares: Array) -> None:
        total = block_sum(value)
        if cuda.threadIdx.x == 0:
            shares[cuda.blockIdx.x] = total

    @device_function
    def quotient(ratio: _Ratio) -> Scalar:
        """Every block adds in the same order, so they all agree on it."""
        dividend = divisor = Number(0)
        for share in range(cuda.threadIdx.x, cuda.gridDim.x, BLOCK):
            dividend += ratio.dividend[share]
            divisor += ratio.divisor[share]
        return divide(block_sum(dividend), block_sum(divisor))

    return store_share, quotient


@kernel_factory
def _product_kernel(dtype: DType) -> Kernel:
    Number, (store_share, _) = dtype.type, _sums_for(dtype)

    @Kernel
    def inner_products(length: int, x: Array, rows: Array, blocks: int, shares: Array) -> None:
        """Each block's share of `rows.conj() @ x`, where a row takes `blocks` blocks."""
        threads, total = blocks * BLOCK, Number(0)
        row, position = divmod(cuda.grid(1), threads)
        while position < length:
            total += rows[row * length + position].conjugate() * x[position]
            position += threads
        store_share(total, shares)

    return inner_products


@kernel_factory
def _update_kernel(dtype: DType) -> Kernel:
    Number, (store_share, _) = dtype.type, _sums_for(dtype)

    @Kernel
    def add_rows(
        length: int, y: Array, count: int, weights: Array, rows: Array, shares: Array | None
    ) -> None:
        """`y += weights @ rows`. With `shares`: subtract, and store each block's share of |y|²."""
        position, total = cuda.grid(1), Number(0)
        while position < length:
            element = y[position]
            for row in range(count):
                weight = weights[row] if shares is None else -weights[row]
                element += weight * rows[row * length + position]
            y[position] = element
            total += element.conjugate() * element
            position += cuda.gridsize(1)
        if shares is not None:
            store_share(total, shares)

    return add_rows


@kernel_factory
def _advance_kernel(dtype: DType) -> Kernel:
    Number, (store_share, quotient) = dtype.type, _sums_for(dtype)

    @Kernel
    def cg_advance(length: int, residual: Array, ratio: _Ratio, step: _Step, shares: Array) -> None:
        position, alpha, total = cuda.grid(1), quotient(ratio), Number(0)
        while position < length:
            element = residual[position] - alpha * step.image[position]
            step.image[position] = step.x[position] + alpha * step.direction[position]
            residual[position] = element
            total += element.conjugate() * element
            position += cuda.gridsize(1)
        store_share(total, shares)

    return cg_advance


@kernel_factory
def _turn_kernel(dtype: DType) -> Kernel:
    _, quotient = _sums_for(dtype)

    @Kernel
    def cg_turn(length: int, direction: Array, ratio: _Ratio, preconditioned: Array) -> None:
        position, beta = cuda.grid(1), quotient(ratio)
        while position < length:
            direction[position] = beta * direction[position] + preconditioned[position]
            position += cuda.gridsize(1)

    return cg_turn


@Kernel
def _scale_and_add(length: int, y: Array, factor: Array, x: Array, out: Array) -> None:
    """`out = factor[0] * y + x`."""
    position = cuda.grid(1)
    if position < length:
        out[position] = factor[0] * y[position] + x[position]
