"""Inner products and updates of vectors. Each warp leaves its share of a sum, for CuPy to add."""

from msparse._base.arrays import Array, DType
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda
from msparse.kernels_cuda.storage import empty
from msparse.kernels_cuda.warp import group_sum_for

_LEAST_TURNS = 4
_MOST_BLOCKS = 1024  # a constant, so that the order of a sum is the same on every GPU


def inner_products(rows: Array, x: Array) -> Array:
    """`rows.conj() @ x`, as a vector."""
    threads, count = _threads_for(x), rows.size // len(x)
    sums = empty((count, threads // WARP), x.dtype)
    _product_kernel(x.dtype).launch(count * threads, threads, len(x), rows, x, sums)
    return sums.sum(axis=1)


def add_rows(y: Array, weights: Array, rows: Array) -> None:
    """`y += weights @ rows`."""
    _update_kernel(y.dtype).launch(_threads_for(y), len(y), y, len(weights), weights, rows, None)


def subtract_rows(y: Array, weights: Array, rows: Array) -> Array:
    """`y -= weights @ rows`. Return `inner_products(y, y)`."""
    threads = _threads_for(y)
    sums = empty((1, threads // WARP), y.dtype)
    _update_kernel(y.dtype).launch(threads, len(y), y, len(weights), weights, rows, sums)
    return sums.sum(axis=1)


def scale_and_add(y: Array, factor: Array, x: Array, out: Array) -> Array:
    """`factor * y + x`, in `out`, which may be `y`."""
    _scale_and_add.launch(len(y), len(y), y, factor, x, out)
    return out


def divide(x: Array, divisors: Array) -> Array:
    return x / divisors


def _threads_for(vector: Array) -> int:
    return BLOCK * min(-(-len(vector) // (_LEAST_TURNS * BLOCK)), _MOST_BLOCKS)


@kernel_factory
def _product_kernel(dtype: DType) -> Kernel:
    Number, group_sum = dtype.type, group_sum_for(dtype)

    @Kernel
    def inner_products(threads: int, length: int, rows: Array, x: Array, sums: Array) -> None:
        """Each warp's share of `rows.conj() @ x`, where a row takes `threads` threads."""
        thread, total = cuda.grid(1), Number(0)
        row, position = divmod(thread, threads)
        while position < length:
            total += rows[row * length + position].conjugate() * x[position]
            position += threads
        total = group_sum(total, WARP)
        if cuda.laneid == 0:
            sums[thread // WARP] = total

    return inner_products


@kernel_factory
def _update_kernel(dtype: DType) -> Kernel:
    Number, group_sum = dtype.type, group_sum_for(dtype)

    @Kernel
    def add_rows(
        length: int, y: Array, count: int, weights: Array, rows: Array, sums: Array | None
    ) -> None:
        """`y += weights @ rows`. With `sums`: subtract, and store each warp's share of |y|²."""
        position, total = cuda.grid(1), Number(0)
        while position < length:
            element = y[position]
            for row in range(count):
                weight = weights[row] if sums is None else -weights[row]
                element += weight * rows[row * length + position]
            y[position] = element
            total += element.conjugate() * element
            position += cuda.gridsize(1)
        if sums is not None:
            total = group_sum(total, WARP)
            if cuda.laneid == 0:
                sums[cuda.grid(1) // WARP] = total

    return add_rows


@Kernel
def _scale_and_add(length: int, y: Array, factor: Array, x: Array, out: Array) -> None:
    """`out = factor[0] * y + x`."""
    position = cuda.grid(1)
    if position < length:
        out[position] = factor[0] * y[position] + x[position]
