"""Products computed only at the entries of a pattern: SDDMM, and its form for sparse factors."""

import functools
from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, as_element, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.row_dot import row_dot
from msparse.kernels_cpu.selection import search_row
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous, empty, zeros
from msparse.kernels_cpu.tiles import TILE_REGISTERS, lookahead, prefetch_tile, product_work

_SEARCH_STEPS = 32  # the multiply-adds that a search of a long row costs


def sddmm(mask: CSRIndex, left: Array, right: Array) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`."""
    left, right = contiguous(left), contiguous(right)
    width, out = left.shape[1], empty((mask.nnz,), left.dtype)
    if left.dtype.kind != "f" or width == 1:
        launch = mask.rows, mask.indptr, product_work(mask, right)
        _sddmm_generic(*launch, mask.indptr, mask.indices, left, right, out)
    else:
        lanes = min(simd.register_bytes() // left.itemsize, 1 << width.bit_length() - 1)
        _sample_tiles(mask, left, right, out, lanes, min(width // lanes, TILE_REGISTERS))
    return out


@deferring(arithmetic.sddmm)
def _sample_tiles(
    mask: CSRIndex, left: Array, right: Array, out: Array, lanes: int, registers: int
) -> None:
    launch = mask.rows, mask.indptr, product_work(mask, right)
    operands = mask.indptr, mask.indices, left, right, out, lookahead(mask, right)
    _sampling_kernel(lanes, registers)(*launch, *operands)


def masked_product(
    mask: CSRIndex, left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`, for two sparse matrices.

    The rows of both are sorted and free of duplicates.
    """
    out = empty((mask.nnz,), left_values.dtype)
    work = left.nnz + mask.nnz * (1 + right.nnz // max(right.rows, 1))
    threads = worker_count(work)
    dense_rows = zeros((threads, left.columns + CACHE_LINE), out.dtype)
    arrays = mask.indptr, mask.indices, left.indptr, left.indices, contiguous(left_values)
    others = right.indptr, right.indices, contiguous(right_values), dense_rows, out
    _spgemm_masked(mask.rows, left.indptr, work, *arrays, *others, threads=threads)
    return out


@inlined
def _tail_dot(left: Array, row: int, right: Array, other_row: int, column: int, total: Any) -> Any:
    for k in range(column, left.shape[1]):
        total = multiply_add(left[row, k], right[other_row, k], total)
    return total


@functools.cache
def _sampling_kernel(lanes: int, registers: int) -> ParallelKernel:
    """A kernel that keeps a tile of the left row in registers while it meets each right row."""
    tile = lanes * registers

    def _sddmm_tiles(
        worker: int,
        start: int,
        stop: int,
        indptr: Array,
        indices: Array,
        left: Array,
        right: Array,
        out: Array,
        ahead: int | None,
    ) -> None:
        width = left.shape[1]
        tiled_width, vector_width = width - width % tile, width - width % lanes
        shape, single = simd.zeros(left, lanes, registers), simd.zeros(left, lanes, 1)
        for row in range(start, stop):
            for column in range(0, tiled_width, tile):
                held = simd.load(shape, left, row * width + column, tile)
                for entry in range(indptr[row], indptr[row + 1]):
                    prefetch_tile(shape, right, indices, entry, column, ahead)
                    met = simd.load(shape, right, indices[entry] * width + column, tile)
                    total = simd.dot(held, met)
                    out[entry] = out[entry] + total if column else total
            if tiled_width == width:
                continue
            for entry in range(indptr[row], indptr[row + 1]):
                totals = single
                for column in range(tiled_width, vector_width, lanes):
                    own = simd.load(single, left, row * width + column, lanes)
                    other = simd.load(single, right, indices[entry] * width + column, lanes)
                    totals = simd.multiply_add(own, other, totals)
                total = out[entry] + simd.add_lanes(totals)
                out[entry] = _tail_dot(left, row, right, indices[entry], vector_width, total)

    return ParallelKernel(_sddmm_tiles, (lanes, registers))


@ParallelKernel
def _sddmm_generic(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    left: Array,
    right: Array,
    out: Array,
) -> None:
    for row in range(start, stop):
        for entry in range(indptr[row], indptr[row + 1]):
            out[entry] = _tail_dot(left, row, right, indices[entry], 0, as_element(out, 0))


@ParallelKernel
def _spgemm_masked(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    left_indptr: Array,
    left_indices: Array,
    left_values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    dense_rows: Array,
    out: Array,
) -> None:
    left_row = dense_rows[worker]
    for row in range(start, stop):
        own = np.intp(left_indptr[row]), np.intp(left_indptr[row + 1])
        for k in range(own[0], own[1]):
            left_row[left_indices[k]] = left_values[k]
        for entry in range(indptr[row], indptr[row + 1]):
            first, last = (
                np.intp(right_indptr[indices[entry]]),
                np.intp(right_indptr[indices[entry] + 1]),
            )
            is_read = last - first <= _SEARCH_STEPS * (own[1] - own[0])
            if is_read:
                out[entry] = row_dot(
                    right_values, None, left_row, right_indices, (first, first, last - first), None
                )
            # An absent entry can only do harm by meeting NaN or infinity, and then it leaves a NaN.
            if not is_read or out[entry] != out[entry]:
                out[entry] = _searching_dot(
                    left_indices, left_values, own, right_indices, right_values, first, last
                )
        for k in range(own[0], own[1]):
            left_row[left_indices[k]] = 0


@inlined
def _searching_dot(
    columns: Array,
    values: Array,
    span: Any,
    other_columns: Array,
    others: Array,
    first: int,
    last: int,
) -> Any:
    """The product of two rows, with each column of the first looked up in the second."""
    total = as_element(values, 0)
    for k in range(span[0], span[1] if first < last else 0):
        found = search_row(other_columns, first, last - first, columns[k])
        if other_columns[found] == columns[k]:
            total = multiply_add(values[k], others[found], total)
    return total
