"""Sparse times dense with a mean, maximum or minimum in place of the sum, and their gradients.

The *winner* of a maximum or minimum is the first entry that gives it, or -1 in an empty row.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import extreme_identity
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import Number, as_element, peek
from msparse.kernels_cpu.compiler.jit import HELPER_OPTIONS, ParallelKernel, inlined
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.matrix_product import mm
from msparse.kernels_cpu.storage import contiguous, zeros
from msparse.kernels_cpu.tiles import Tile, Tiled, lookahead, prefetch_tile, product_work, tiling


def mean_mm(matrix: CSRIndex, values: Array, dense: Array, out: Array) -> None:
    """`matrix @ dense`, each row over its number of entries. An empty row gives 0."""
    if dense.dtype.kind == "f":
        _reduce_tiles(matrix, values, dense, out, is_mean=True, sign=1)
    else:
        mm(matrix, values, dense, out, None)
        out /= np.maximum(np.diff(matrix.indptr), 1)[:, None]


def extreme_mm(
    matrix: CSRIndex,
    values: Array,
    dense: Array,
    is_max: bool,
    adds: bool,
    out: Array,
    winners: Array | None,
) -> None:
    """`out[i]` is the extreme of `matrix[i, j] * dense[j]`, or of their sum if it `adds`.

    NaN wins, and an empty row gives 0. Of sums it gives the identity, which stands for no path.
    """
    operands = csr(matrix, values), contiguous(dense), out
    if dense.dtype.kind != "f" or winners is not None or (adds and dense.shape[1] > 1):
        empty = extreme_identity(out.dtype, is_max) if adds else out.dtype.type(0)
        _find_winners(*_launch(matrix, dense), *operands, winners, (is_max, adds, empty))
    elif adds:
        _mv_extreme_sums(*_launch(matrix, dense), *operands, is_max)
    else:
        _reduce_tiles(matrix, values, dense, out, is_mean=False, sign=1 if is_max else -1)


def winners_sddmm(mask: CSRIndex, winners: Array, left: Array, right: Array) -> Array:
    """For each entry (i, j), the sum of `left[i] * right[j]` over the columns that it won."""
    out = zeros((mask.nnz,), left.dtype)
    operands = mask.indices, winners, contiguous(left), contiguous(right), out
    _sddmm_winners(mask.rows, None, winners.size, *operands)
    return out


def winners_mm(
    transposed: CSRIndex, values: Array, order: Array, winners: Array, dense: Array
) -> Array:
    """`transposed @ dense`, whose entry k is `order[k]` and counts only in columns that it won."""
    out = zeros((transposed.rows, dense.shape[1]), dense.dtype)
    operands = csr(transposed, values), order, winners, contiguous(dense), out
    _mm_winners(*_launch(transposed, dense), *operands)
    return out


def _launch(matrix: CSRIndex, dense: Array) -> tuple[int, Array, int]:
    return matrix.rows, matrix.indptr, product_work(matrix, dense)


def _reduce_tiles(
    matrix: CSRIndex, values: Array, dense: Array, out: Array, *, is_mean: bool, sign: int
) -> None:
    tile, edges = tiling(dense)
    tiled = contiguous(dense), edges, lookahead(matrix, dense)
    _tiled_kernel(tile, is_mean)(*_launch(matrix, dense), csr(matrix, values), tiled, out, sign)


@functools.cache
def _tiled_kernel(tile: Tile, is_mean: bool) -> ParallelKernel:
    lanes, registers = tile

    def _mm_reduced(rows: range, matrix: CSR, tiled: Tiled, out: Array, sign: int) -> None:
        """The mean or maximum of each row's terms, by tiles. A `sign` of -1 gives the minimum."""
        (indptr, indices, values), (dense, edges, ahead) = matrix, tiled
        width = dense.shape[1]
        nothing = simd.zeros(dense, lanes, registers)
        initial, flip = simd.filled(nothing, 0 if is_mean else -np.inf), as_element(out, sign)
        for row in rows:
            first, last = indptr[row], indptr[row + 1]
            for number in range(len(edges) - 1):
                column, span = edges[number], edges[number + 1] - edges[number]
                held = initial
                for entry in range(first, last):
                    prefetch_tile(held, dense, indices, entry, column, ahead)
                    source = simd.load(held, dense, indices[entry] * width + column, span)
                    if is_mean:
                        held = simd.multiply_add(values[entry], source, held)
                    else:
                        held = simd.maximum(held, simd.multiply(flip * values[entry], source))
                if is_mean:
                    held = simd.divide(held, max(last - first, 1))
                else:
                    held = simd.multiply(flip, held) if first < last else nothing
                simd.store(held, out, row * width + column, span)

    return ParallelKernel(_mm_reduced, (*tile, is_mean))


@inlined
def _beats(product: Number, best: Number, is_max: bool) -> bool:
    """Whether `product` wins. With no branch, a loop over columns becomes vector instructions."""
    is_no_better = (product <= best) if is_max else (product >= best)
    return (not is_no_better) & (best == best)


def _path_sum(first: Number, second: Number, no_path: Number) -> Number:
    """`first + second`. Integers saturate, and a nonzero `no_path` behaves like an infinity."""
    raise TypeError("_path_sum can only be called from a kernel")


@overload(_path_sum, jit_options=HELPER_OPTIONS, strict=False)
def _choose_path_sum(
    first: types.Type, second: types.Type, no_path: types.Type
) -> Callable[..., Number]:
    Element = np.dtype(first.name).type
    if not isinstance(first, types.Integer):
        return lambda first, second, no_path: Element(first + second)
    lowest, highest, zero = Element(first.minval), Element(first.maxval), Element(0)

    def clamped_sum(first: Number, second: Number, no_path: Number) -> Number:
        least, most = Element(lowest - min(first, zero)), Element(highest - max(first, zero))
        total = Element(first + min(max(second, least), most))
        return no_path if (no_path != zero) & ((first == no_path) | (second == no_path)) else total

    return clamped_sum


class _Extreme(NamedTuple):
    is_max: bool
    adds: bool  # whether a term is a sum, and not a product
    empty: Number  # the result of an empty row


@ParallelKernel
def _find_winners(
    rows: range, matrix: CSR, dense: Array, out: Array, winners: Array | None, rule: _Extreme
) -> None:
    """The extreme of each row's terms in each column, and its winner if that is wanted."""
    (indptr, indices, values), (is_max, adds, empty) = matrix, rule
    for row in rows:
        first, last = indptr[row], indptr[row + 1]
        for k in range(out.shape[1]):
            out[row, k] = empty
            if winners is not None:
                winners[row, k] = -1
        for entry in range(first, last):
            value, source = values[entry], dense[indices[entry]]
            for k in range(out.shape[1]):
                product = (
                    _path_sum(value, source[k], empty)
                    if adds
                    else as_element(out, value * source[k])
                )
                best = out[row, k]
                wins = (entry == first) | _beats(product, best, is_max)
                out[row, k] = product if wins else best
                if winners is not None:
                    winner = winners[row, k]
                    winners[row, k] = as_element(winners, entry) if wins else winner


@ParallelKernel
def _mv_extreme_sums(rows: range, matrix: CSR, x: Array, out: Array, is_max: bool) -> None:
    """The extreme of `matrix[i, j] + x[j]` in each row, for one column of floats."""
    indptr, indices, values = matrix
    sign = as_element(out, 1 if is_max else -1)
    for row in rows:
        best, has_nan = as_element(out, -np.inf), False
        for entry in range(indptr[row], indptr[row + 1]):
            term = sign * (values[entry] + peek(x, indices[entry]))
            best, has_nan = term if term > best else best, has_nan | (term != term)
        out[row, 0] = np.nan if has_nan else sign * best


@ParallelKernel
def _sddmm_winners(
    rows: range, indices: Array, winners: Array, left: Array, right: Array, out: Array
) -> None:
    """Add the product in each column to the entry that won it."""
    for row in rows:
        for k in range(left.shape[1]):
            entry = winners[row, k]
            if entry >= 0:
                out[entry] += left[row, k] * right[indices[entry], k]


@ParallelKernel
def _mm_winners(
    rows: range, matrix: CSR, order: Array, winners: Array, dense: Array, out: Array
) -> None:
    """Add up the terms of each row, in the columns that their entries won."""
    indptr, indices, values = matrix
    zero = as_element(out, 0)
    for row in rows:
        for position in range(indptr[row], indptr[row + 1]):
            entry, source = order[position], indices[position]
            value = values[entry]
            for k in range(out.shape[1]):
                term = value * dense[source, k]
                out[row, k] += term if winners[source, k] == entry else zero
