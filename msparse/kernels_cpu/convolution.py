"""Sparse convolution: a dense product for each offset of a kernel, on rows that lie anywhere.

`targets` and `sources` have the same row pointers, and a row for each offset. Their entries are the
two ends of each *pair*, and ascend within a row. Rows are multiplied where they lie: gathering and
scattering them would take longer than a narrow product does.
"""

import functools

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import peek
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.compiler.simd import Vector
from msparse.kernels_cpu.matrices import Sparsity, sparsity
from msparse.kernels_cpu.storage import contiguous, empty

_TILE_ROWS = 256  # of the result, which stay in the cache while they meet every offset's weights
_PARTS = 8  # of an offset's pairs, whose sums for the weights are kept apart
_RUN = 48  # pairs whose rows fit the first-level cache
_HEIGHT = 4  # vectors of sums in registers


def convolve(targets: CSRIndex, sources: CSRIndex, x: Array, weights: Array, bias: Array) -> Array:
    """`bias`, plus `x[source] @ weights[offset]` at the target of each pair."""
    lanes, registers, width = _tile(weights.shape[2], x)
    out, work = empty((targets.columns, width), x.dtype), _work(targets, x, width)
    operands = contiguous(x), _widened(weights, width), _widened(bias, width), out
    multiply = _rows_kernel(lanes, registers)
    multiply(-(-len(out) // _TILE_ROWS), None, work, sparsity(targets), sources.indices, *operands)
    return contiguous(out[:, : weights.shape[2]])


def convolution_weights(targets: CSRIndex, sources: CSRIndex, x: Array, gradient: Array) -> Array:
    """For each offset, the sum of `outer(x[source], gradient[target])` over its pairs."""
    lanes, registers, width = _tile(gradient.shape[1], x)
    sums = empty((targets.rows * _PARTS, x.shape[1], width), x.dtype)
    starts = (
        targets.indptr[:-1, None] + np.diff(targets.indptr)[:, None] * np.arange(_PARTS) // _PARTS
    )
    parts = np.append(starts, targets.nnz)
    operands = (
        parts,
        targets.indices,
        sources.indices,
        contiguous(x),
        _widened(gradient, width),
        sums,
    )
    _weights_kernel(lanes, registers)(len(sums), parts, _work(targets, x, width), *operands)
    return sums.reshape(targets.rows, _PARTS, *sums.shape[1:])[..., : gradient.shape[1]].sum(1)


def _tile(channels: int, like: Array) -> tuple[int, int, int]:
    """The lanes and the registers of a vector, and the channels padded to whole vectors."""
    lanes = simd.register_bytes() // like.itemsize
    count = -(-channels // lanes)
    most = 4 if simd.register_bytes() == 64 else 2  # AVX-512 has twice the registers
    return lanes, int(np.gcd(count, most)), count * lanes


def _widened(array: Array, width: int) -> Array:
    if not (padding := width - array.shape[-1]):
        return contiguous(array)
    return contiguous(np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, padding)]))


def _work(pairs: CSRIndex, x: Array, width: int) -> int:
    return (pairs.nnz + pairs.columns) * (2 + x.shape[1] * width * x.itemsize // 256)


@inlined
def _first_from(ascending: Array, low: int, high: int, least: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] < least else (low, middle)
    return low


@inlined
def _four_rows(rows: Array, first: int, last: int, width: int) -> tuple[int, int, int, int]:
    """Where they start. Those past `last` repeat it, and so store the same sums again."""
    return (
        intp(rows[first]) * width,
        intp(rows[min(first + 1, last)]) * width,
        intp(rows[min(first + 2, last)]) * width,
        intp(rows[min(first + 3, last)]) * width,
    )


@inlined
def _add_to_rows(
    out: Array, starts: tuple[int, ...], column: int, span: int, sums: tuple[Vector, ...]
) -> None:
    """All are loaded before any is stored, since a row may be named twice."""
    a = simd.add(simd.load(sums[0], out, starts[0] + column, span), sums[0])
    b = simd.add(simd.load(sums[0], out, starts[1] + column, span), sums[1])
    c = simd.add(simd.load(sums[0], out, starts[2] + column, span), sums[2])
    d = simd.add(simd.load(sums[0], out, starts[3] + column, span), sums[3])
    simd.store(a, out, starts[0] + column, span)
    simd.store(b, out, starts[1] + column, span)
    simd.store(c, out, starts[2] + column, span)
    simd.store(d, out, starts[3] + column, span)


@inlined
def _four_numbers(x: Array, starts: tuple[int, ...], at: int) -> tuple[float, ...]:
    a, b, c, d = starts
    return peek(x, a + at), peek(x, b + at), peek(x, c + at), peek(x, d + at)


@functools.cache
def _rows_kernel(lanes: int, registers: int) -> ParallelKernel:
    span = lanes * registers

    def _convolve_rows(
        tiles: range,
        targets: Sparsity,
        sources: Array,
        x: Array,
        weights: Array,
        bias: Array,
        out: Array,
    ) -> None:
        """Fill tiles of rows of `out`, offset by offset, four pairs at a time."""
        (offsets, depth, width), zero = weights.shape, simd.zeros(x, lanes, registers)
        for tile in tiles:
            top, bottom = tile * _TILE_ROWS, min((tile + 1) * _TILE_ROWS, len(out))
            for row in range(top, bottom):
                for column in range(0, width, span):
                    simd.store(simd.load(zero, bias, column, span), out, row * width + column, span)
            for offset in range(offsets):
                stop = intp(targets.indptr[offset + 1])
                first = _first_from(targets.indices, intp(targets.indptr[offset]), stop, top)
                stop = _first_from(targets.indices, first, min(stop, first + _TILE_ROWS), bottom)
                for column in range(0, width, span):
                    for pair in range(first, stop, _HEIGHT):
                        rows, sums = (
                            _four_rows(sources, pair, stop - 1, depth),
                            (zero, zero, zero, zero),
                        )
                        for k in range(depth):
                            terms = simd.load(
                                zero, weights, (offset * depth + k) * width + column, span
                            )
                            sums = simd.multiply_add_each(_four_numbers(x, rows, k), terms, sums)
                        rows = _four_rows(targets.indices, pair, stop - 1, width)
                        _add_to_rows(out, rows, column, span, sums)

    return ParallelKernel(_convolve_rows, (lanes, registers))


@functools.cache
def _weights_kernel(lanes: int, registers: int) -> ParallelKernel:
    span = lanes * registers

    def _convolution_weights(
        parts: range,
        bounds: Array,
        targets: Array,
        sources: Array,
        x: Array,
        gradient: Array,
        out: Array,
    ) -> None:
        """Fill `out[part]` from that part's pairs, a run of them and four channels at a time."""
        (_, depth, width), zero = out.shape, simd.zeros(x, lanes, registers)
        for part in parts:
            top = part * depth * width
            for at in range(top, top + depth * width, span):
                simd.store(zero, out, at, span)
            for first in range(bounds[part], bounds[part + 1], _RUN):
                for column in range(0, width, span):
                    for k in range(0, depth, _HEIGHT):
                        own = k, min(k + 1, depth - 1), min(k + 2, depth - 1), min(k + 3, depth - 1)
                        sums = (zero, zero, zero, zero)
                        for pair in range(first, min(first + _RUN, bounds[part + 1])):
                            terms = simd.load(
                                zero, gradient, intp(targets[pair]) * width + column, span
                            )
                            factors = _four_numbers(x, own, intp(sources[pair]) * depth)
                            sums = simd.multiply_add_each(factors, terms, sums)
                        rows = own[0] * width, own[1] * width, own[2] * width, own[3] * width
                        _add_to_rows(out, rows, top + column, span, sums)

    return ParallelKernel(_convolution_weights, (lanes, registers))
