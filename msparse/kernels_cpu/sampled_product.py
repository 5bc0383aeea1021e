"""Products computed only at the entries of a pattern: SDDMM, and its form for sparse factors."""

import functools

from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, Number, as_element, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.matrices import CSR, Sparsity, csr, sparsity
from msparse.kernels_cpu.row_dot import Row, chosen_row, row_dot
from msparse.kernels_cpu.selection import search_row
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous, empty, zeros
from msparse.kernels_cpu.tiles import TILE_REGISTERS, lookahead, prefetch_tile, product_work

_ROWS_AHEAD = 8
_SEARCH_STEPS = 32  # the multiply-adds that a search of a long row costs


def sddmm(mask: CSRIndex, left: Array, right: Array) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`."""
    left, right = contiguous(left), contiguous(right)
    width, out = left.shape[1], empty((mask.nnz,), left.dtype)
    if left.dtype.kind != "f" or width == 1:
        launch = mask.rows, mask.indptr, product_work(mask, right)
        _sddmm_generic(*launch, sparsity(mask), left, right, out)
    else:
        lanes = min(simd.register_bytes() // left.itemsize, 1 << width.bit_length() - 1)
        _sample_tiles(mask, left, right, out, lanes, min(width // lanes, TILE_REGISTERS))
    return out


@deferring(arithmetic.sddmm)
def _sample_tiles(
    mask: CSRIndex, left: Array, right: Array, out: Array, lanes: int, registers: int
) -> None:
    launch = mask.rows, mask.indptr, product_work(mask, right)
    kernel = _sampling_kernel(lanes, registers)
    kernel(*launch, sparsity(mask), left, right, out, lookahead(mask, right))


def masked_product(
    mask: CSRIndex, left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`, for two sparse matrices.

    The rows of both are sorted and free of duplicates.
    """
    out = empty((mask.nnz,), left_values.dtype)
    work = left.nnz + mask.nnz * (1 + right.nnz // max(right.rows, 1))
    threads = worker_count(work, left.columns, left.nnz + right.nnz + mask.nnz)
    dense_rows = zeros((threads, left.columns + CACHE_LINE), out.dtype)
    operands = csr(left, left_values), csr(right, right_values), dense_rows, csr(mask, out)
    _spgemm_masked(mask.rows, left.indptr, work, *operands, threads=threads)
    return out


@inlined
def _tail_dot(
    left: Array, row: int, right: Array, other: int, column: int, total: Number
) -> Number:
    """Add the product of `left[row]` and `right[other]`, from `column` on, to `total`."""
    for k in range(column, left.shape[1]):
        total = multiply_add(left[row, k], right[other, k], total)
    return total


@functools.cache
def _sampling_kernel(lanes: int, registers: int) -> ParallelKernel:
    tile = lanes * registers

    def _sddmm_tiles(
        rows: range, mask: Sparsity, left: Array, right: Array, out: Array, ahead: int | None
    ) -> None:
        """sddmm, with a tile of the left row in registers while it meets each right row."""
        indptr, indices = mask
        width = left.shape[1]
        tiled_width, vector_width = width - width % tile, width - width % lanes
        shape, single = simd.zeros(left, lanes, registers), simd.zeros(left, lanes, 1)
        for row in rows:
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
def _sddmm_generic(rows: range, mask: Sparsity, left: Array, right: Array, out: Array) -> None:
    """sddmm for any dtype, one term at a time."""
    indptr, indices = mask
    for row in rows:
        for entry in range(indptr[row], indptr[row + 1]):
            out[entry] = _tail_dot(left, row, right, indices[entry], 0, as_element(out, 0))


@ParallelKernel
def _spgemm_masked(
    rows: range, worker: int, left: CSR, right: CSR, dense_rows: Array, out: CSR
) -> None:
    """Fill `out` with the products of rows of `left`, spread in a dense row, and rows of `right`.

    A much longer row of `right` is searched for the left row's columns instead.
    """
    left_row = dense_rows[worker]
    for row in rows:
        own_first, own_last = intp(left.indptr[row]), intp(left.indptr[row + 1])
        for k in range(own_first, own_last):
            left_row[left.indices[k]] = left.values[k]
        for entry in range(out.indptr[row], out.indptr[row + 1]):
            first, last = chosen_row(right, out.indices, entry, _ROWS_AHEAD)
            length = last - first
            other = Row(right.values, first, right.indices, first, length)
            is_read = length <= _SEARCH_STEPS * (own_last - own_first)
            if is_read:
                out.values[entry] = row_dot(other, None, left_row, None)
            # An absent entry can only do harm by meeting NaN or infinity, and then it leaves a NaN.
            if not is_read or out.values[entry] != out.values[entry]:
                out.values[entry] = _searching_dot(left, own_first, own_last, other)
        for k in range(own_first, own_last):
            left_row[left.indices[k]] = 0


@inlined
def _searching_dot(left: CSR, first: int, last: int, other: Row) -> Number:
    """The product of two rows, with each column of the first looked up in the second."""
    total = as_element(left.values, 0)
    if other.length:
        for k in range(first, last):
            found = search_row(other.columns, other.first, other.length, left.indices[k])
            if other.columns[found] == left.indices[k]:
                total = multiply_add(left.values[k], other.values[found], total)
    return total
