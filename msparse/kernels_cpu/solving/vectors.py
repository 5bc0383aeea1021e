"""Inner products and updates of contiguous vectors, all of one float or complex dtype.

`rows` is a vector or a matrix of them. Numbers come and go in arrays, which a GPU need not wait
for. Sums are taken in blocks of a fixed length, so threads cannot change their order.
"""

from collections.abc import Callable

import numpy as np
from numba import types
from numba.extending import overload

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler import complex_simd, simd
from msparse.kernels_cpu.compiler.intrinsics import Number, as_element, multiply_add
from msparse.kernels_cpu.compiler.jit import HELPER_OPTIONS, ParallelKernel
from msparse.kernels_cpu.storage import empty

_BLOCK = 1024  # one of each operand fits the first-level cache


def inner_products(rows: Array, x: Array) -> Array:
    """`rows.conj() @ x`, as a vector."""
    blocks, count = _blocks(x), rows.size // len(x)
    sums = np.empty((count, blocks), x.dtype)
    _inner_products(blocks, None, rows.size, rows.ravel(), x, sums)
    return np.add.reduce(sums, 1)


def add_rows(y: Array, weights: Array, rows: Array) -> None:
    """`y += weights @ rows`."""
    _add_rows(_blocks(y), None, rows.size, y, weights, rows.ravel(), y, False)


def subtract_rows(y: Array, weights: Array, rows: Array) -> Array:
    """`y -= weights @ rows`. Return `inner_products(y, y)`."""
    sums = np.empty(_blocks(y), y.dtype)
    _add_rows(len(sums), None, rows.size, y, weights, rows.ravel(), sums, True)
    return np.add.reduce(sums, keepdims=True)


def scale_and_add(y: Array, factor: Array, x: Array, out: Array) -> Array:
    """`factor * y + x`, in `out`, which may be `y`."""
    _scale_and_add(_blocks(y), None, len(y), y, factor, x, out, out is y)
    return out


def divide(x: Array, divisors: Array) -> Array:
    """`x / divisors`, of which none is 0."""
    out = empty(x.shape, x.dtype)
    _divide(_blocks(x), None, len(x), x, divisors, out)
    return out


def _blocks(vector: Array) -> int:
    return -(-len(vector) // _BLOCK)


@ParallelKernel
def _inner_products(blocks: range, rows: Array, x: Array, sums: Array) -> None:
    """The inner product of each row with `x`, within each block."""
    for block in blocks:
        part = x[block * _BLOCK :][:_BLOCK]
        for row in range(len(sums)):
            sums[row, block] = _dot(rows[row * len(x) + block * _BLOCK :], part)


@ParallelKernel
def _add_rows(
    blocks: range, y: Array, weights: Array, rows: Array, sums: Array, subtracts: bool
) -> None:
    """Add `weights @ rows` to `y`, or subtract it and write each block's squared norm to `sums`."""
    for block in blocks:
        part = y[block * _BLOCK :][:_BLOCK]
        for row in range(len(weights)):
            weight = -weights[row] if subtracts else weights[row]
            terms = rows[row * len(y) + block * _BLOCK :]
            for k in range(len(part)):
                part[k] = multiply_add(weight, terms[k], part[k])
        if subtracts:
            sums[block] = _dot(part, part)


@ParallelKernel
def _scale_and_add(
    blocks: range, y: Array, factor: Array, x: Array, out: Array, is_in_place: bool
) -> None:
    """`out[:] = factor * y + x`."""
    weight, first, last = factor[0], blocks.start * _BLOCK, min(blocks.stop * _BLOCK, len(y))
    if is_in_place:  # with two names for one array, the loop would not use vector instructions
        for k in range(first, last):
            y[k] = multiply_add(weight, y[k], x[k])
    else:
        for k in range(first, last):
            out[k] = multiply_add(weight, y[k], x[k])


@ParallelKernel
def _divide(blocks: range, x: Array, divisors: Array, out: Array) -> None:
    """`out[:] = x / divisors`."""
    for k in range(blocks.start * _BLOCK, min(blocks.stop * _BLOCK, len(x))):
        out[k] = x[k] / divisors[k]


def _dot(left: Array, right: Array) -> Number:
    """The inner product of `right` and the start of `left`."""
    raise TypeError("_dot can only be called from a kernel")


@overload(_dot, jit_options=HELPER_OPTIONS, strict=False)
def _choose_dot(left: types.Array, right: types.Array) -> Callable[..., Number]:
    return _complex_dot if isinstance(left.dtype, types.Complex) else _real_dot


def _real_dot(left: Array, right: Array) -> Number:
    totals, whole = simd.zeros(left, 8, 4), len(right) & -32
    for k in range(0, whole, 32):
        pair = simd.load(totals, left, k, 32), simd.load(totals, right, k, 32)
        totals = simd.multiply_add(pair[0], pair[1], totals)
    total = simd.add_lanes(totals)
    for k in range(whole, len(right)):
        total = multiply_add(left[k], right[k], total)
    return total


def _complex_dot(left: Array, right: Array) -> Number:
    straight = crossed = simd.zeros(left, 8, 2)
    whole = len(right) & -8
    for k in range(0, whole, 8):
        first, second = simd.load(straight, left, k, 16), simd.load(straight, right, k, 16)
        straight = simd.multiply_add(first, second, straight)
        crossed = simd.multiply_add(first, complex_simd.swap_parts(second), crossed)
    parts = simd.add_lanes(straight), simd.add_lanes(complex_simd.conjugate(crossed))
    total = as_element(left, complex(parts[0], parts[1]))
    for k in range(whole, len(right)):
        total = multiply_add(left[k].conjugate(), right[k], total)
    return total
