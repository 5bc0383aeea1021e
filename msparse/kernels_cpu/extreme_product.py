"""Sparse times dense with the largest or smallest product in place of the sum, and its gradients.

The *winner* of an element of the result is the first entry that gives it, or -1 in an empty row.
"""

import functools
from typing import Any

import numpy as np

from msparse._arrays import Array, Structure
from msparse.kernels_cpu import simd
from msparse.kernels_cpu.intrinsics import as_element, prefetch
from msparse.kernels_cpu.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrix_product import lookahead
from msparse.kernels_cpu.storage import CACHE_LINE, contiguous, zeros

_TILE_REGISTERS = 8


def extreme_mm(
    matrix: Structure, values: Array, dense: Array, is_max: bool, out: Array, winners: Array | None
) -> None:
    """`out[i]` is the extreme of `matrix[i, j] * dense[j]`. NaN wins, and an empty row gives 0."""
    dense = contiguous(dense)
    operands = matrix.indptr, matrix.indices, contiguous(values), dense, out
    if dense.dtype.kind != "f" or winners is not None:
        _find_winners(*_launch(matrix, dense), *operands, winners, is_max)
        return
    width = dense.shape[1]
    lanes = min(simd.register_bytes() // dense.itemsize, 1 << width.bit_length() - 1)
    tiles = -(-width // (lanes * _TILE_REGISTERS))
    kernel = _tiled_kernel(lanes, -(-width // (lanes * tiles)), CACHE_LINE // dense.itemsize)
    sign = dense.dtype.type(1 if is_max else -1)
    kernel(*_launch(matrix, dense), *operands, sign, tiles, lookahead(matrix, dense))


def winners_sddmm(mask: Structure, winners: Array, left: Array, right: Array) -> Array:
    """For each entry (i, j), the sum of `left[i] * right[j]` over the columns that it won."""
    out = zeros((mask.nnz,), left.dtype)
    operands = mask.indices, winners, contiguous(left), contiguous(right), out
    _sample_winners(mask.rows, None, winners.size, *operands)
    return out


def winners_mm(
    transposed: Structure, values: Array, order: Array, winners: Array, dense: Array
) -> Array:
    """`transposed @ dense`, whose entry k is `order[k]` and counts only in columns that it won."""
    out = zeros((transposed.rows, dense.shape[1]), dense.dtype)
    sparse = transposed.indptr, transposed.indices, contiguous(values), order
    _multiply_winners(*_launch(transposed, dense), *sparse, winners, contiguous(dense), out)
    return out


def _launch(matrix: Structure, dense: Array) -> tuple[int, Array, int]:
    work = (matrix.nnz + matrix.rows) * (1 + dense.shape[1] * dense.itemsize // 32)
    return matrix.rows, matrix.indptr, work


@functools.cache
def _tiled_kernel(lanes: int, registers: int, line: int) -> ParallelKernel:
    """Keeps a tile of maxima in registers. A `sign` of -1 before and after makes them minima."""

    def _maximise(
        worker: int,
        start: int,
        stop: int,
        indptr: Array,
        indices: Array,
        values: Array,
        dense: Array,
        out: Array,
        sign: Any,
        tiles: int,
        ahead: int | None,
    ) -> None:
        width = dense.shape[1]
        narrow_width, wider_tiles = divmod(width, tiles)
        nothing = simd.zeros(dense, lanes, registers)
        lowest = simd.filled(nothing, -np.inf)
        for row in range(start, stop):
            column, first, last = 0, indptr[row], indptr[row + 1]
            for tile in range(tiles):
                span = narrow_width + (tile < wider_tiles)
                best = lowest
                for entry in range(first, last):
                    if ahead is not None:
                        upcoming = indices[min(entry + ahead, len(indices) - 1)] * width + column
                        for offset in range(0, lanes * registers, line):
                            prefetch(dense, upcoming + offset)
                    source = simd.load(best, dense, indices[entry] * width + column, span)
                    best = simd.maximum(best, simd.multiply(sign * values[entry], source))
                best = simd.multiply(sign, best) if first < last else nothing
                simd.store(best, out, row * width + column, span)
                column += span

    return ParallelKernel(_maximise, (lanes, registers, line))


@inlined
def _beats(product: Any, best: Any, is_max: bool) -> Any:
    """Free of branches, so that a loop over columns becomes vector instructions."""
    is_no_better = (product <= best) if is_max else (product >= best)
    return (not is_no_better) & (best == best)


@ParallelKernel
def _find_winners(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    dense: Array,
    out: Array,
    winners: Array | None,
    is_max: bool,
) -> None:
    for row in range(start, stop):
        first, last = indptr[row], indptr[row + 1]
        for k in range(out.shape[1]):
            out[row, k] = 0
            if winners is not None:
                winners[row, k] = -1
        for entry in range(first, last):
            value, source = values[entry], dense[indices[entry]]
            for k in range(out.shape[1]):
                product, best = as_element(out, value * source[k]), out[row, k]
                wins = (entry == first) | _beats(product, best, is_max)
                out[row, k] = product if wins else best
                if winners is not None:
                    winner = winners[row, k]
                    winners[row, k] = as_element(winners, entry) if wins else winner


@ParallelKernel
def _sample_winners(
    worker: int,
    start: int,
    stop: int,
    indices: Array,
    winners: Array,
    left: Array,
    right: Array,
    out: Array,
) -> None:
    for row in range(start, stop):
        for k in range(left.shape[1]):
            entry = winners[row, k]
            if entry >= 0:
                out[entry] += left[row, k] * right[indices[entry], k]


@ParallelKernel
def _multiply_winners(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    order: Array,
    winners: Array,
    dense: Array,
    out: Array,
) -> None:
    zero = as_element(out, 0)
    for row in range(start, stop):
        for position in range(indptr[row], indptr[row + 1]):
            entry, source = order[position], indices[position]
            value = values[entry]
            for k in range(out.shape[1]):
                term = value * dense[source, k]
                out[row, k] += term if winners[source, k] == entry else zero
