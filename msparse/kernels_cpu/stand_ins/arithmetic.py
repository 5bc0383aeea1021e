"""Sums and products that add in the order of the kernels which they stand in for.

A kernel shares a row's terms among a few *chains*, so that one addition need not wait for another.
NumPy cannot fuse a multiply-add, so two small kernels, which serve every width, do that.
"""

import numpy as np

from msparse._base.arrays import Array, DType, Scale, enumerate_runs
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import widest_dtype
from msparse._base.product_size import require_entries
from msparse.kernels_cpu.compiler.deferral import afford, decline
from msparse.kernels_cpu.compiler.intrinsics import as_element, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.stand_ins.structure import PASS, SORT, cells_of, row_numbers
from msparse.kernels_cpu.storage import contiguous
from msparse.kernels_cpu.tiles import tiling

_LANES = 8  # mv adds a shorter row in one chain


def _sums_at(slots: Array, values: Array, count: int, dtype: DType) -> Array:
    """Each row of `values` is added to its slot, in order."""
    totals = np.zeros((count, values.shape[1]), widest_dtype(dtype))
    cells = slots[:, None] * values.shape[1] + np.arange(values.shape[1])
    np.add.at(totals.reshape(-1), cells.reshape(-1), values.astype(totals.dtype).reshape(-1))
    return totals


def row_sums(matrix: CSRIndex, values: Array, order: Array | None, dtype: DType) -> Array:
    afford(6 * PASS * (matrix.nnz + matrix.rows) * values.shape[1])
    lengths = np.diff(matrix.indptr)
    rows, places = enumerate_runs(lengths)
    chains = places % 4 * (places < (lengths & -4)[rows])
    terms = values[: matrix.nnz] if order is None else values[order]
    totals = _sums_at(chains * matrix.rows + rows, terms, 4 * matrix.rows, dtype)
    a, b, c, d = np.split(totals, 4)
    return ((a + b) + (c + d)).astype(dtype)


def column_sums(matrix: CSRIndex, values: Array, dtype: DType, parts: int) -> Array:
    afford(3 * PASS * (matrix.nnz + parts * matrix.columns) * values.shape[1])
    sizes = np.diff(matrix.nnz * np.arange(parts + 1) // parts)
    slots = np.arange(parts).repeat(sizes) * matrix.columns + matrix.indices
    total, *others = np.split(_sums_at(slots, values, parts * matrix.columns, dtype), parts)
    return sum(others, total).astype(dtype)


def mv(
    matrix: CSRIndex, values: Array, order: Array | None, x: Array, out: Array, scale: Scale
) -> None:
    afford(2 * PASS * (matrix.nnz + matrix.rows))
    if scale is not None or x.dtype.kind == "c" or (np.diff(matrix.indptr) >= _LANES).any():
        decline()
    _multiply(
        matrix, values if order is None else values[order], x.reshape(-1, 1), out.reshape(-1, 1), 1
    )


def mm(matrix: CSRIndex, values: Array, dense: Array, out: Array, scale: Scale) -> None:
    if scale is not None or dense.dtype.kind == "c":
        decline()
    chains = tiling(dense)[0].chains if dense.dtype.kind == "f" else 1
    afford((matrix.nnz + chains * matrix.rows) * (2 * PASS + dense.shape[1] / 4))
    _multiply(matrix, contiguous(values), contiguous(dense), out, chains)


def _multiply(matrix: CSRIndex, values: Array, dense: Array, out: Array, chains: int) -> None:
    operands = csr(matrix, values), dense, out
    _mm_in_chains(matrix.rows, None, 0, *operands, chains, np.zeros((4, out.shape[1]), out.dtype))


def spgemm(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, entry_bytes: int
) -> tuple[CSRIndex, Array]:
    afford(counting := 4 * PASS * (left.nnz + left.rows + right.rows))
    lengths = np.diff(right.indptr)[left.indices]
    afford(3 * SORT * int(lengths.sum()) + counting)
    entries, places = enumerate_runs(lengths)
    others = right.indptr[left.indices][entries] + places
    shape = left.rows, right.columns
    product, order, bounds = cells_of(row_numbers(left)[entries], right.indices[others], shape)
    require_entries(product.nnz, entry_bytes)
    terms = CSRIndex(bounds, others[order], right.nnz)
    out = np.empty((product.nnz, 1), left_values.dtype)
    _multiply(terms, left_values[entries[order]], right_values.reshape(-1, 1).copy(), out, 1)
    return product, out.reshape(-1)


def sddmm(
    mask: CSRIndex, left: Array, right: Array, out: Array, lanes: int, registers: int
) -> None:
    afford(mask.nnz * (4 * PASS + left.shape[1]) + PASS * mask.rows)
    operands = row_numbers(mask), mask.indices, left, right, out
    _sample_in_tiles(mask.nnz, None, 0, *operands, lanes, registers, np.empty(lanes, out.dtype))


@ParallelKernel
def _mm_in_chains(
    rows: range, matrix: CSR, dense: Array, out: Array, chains: int, sums: Array
) -> None:
    """With several chains, the last entry of a row of odd length is added to their total."""
    (indptr, indices, values), width = matrix, out.shape[1]
    for row in rows:
        first, last = indptr[row], indptr[row + 1]
        paired = last - (last - first) % 2 if chains > 1 else last
        for entry in range(first, paired):
            chain, value, source = (entry - first) & (chains - 1), values[entry], indices[entry]
            for k in range(width):
                sums[chain, k] = multiply_add(value, dense[source, k], sums[chain, k])
        for k in range(width):
            total = multiply_add(1, sums[1, k], sums[0, k]) if chains > 1 else sums[0, k]
            if chains > 2:
                total = multiply_add(1, multiply_add(1, sums[2, k], sums[3, k]), total)
            sums[0, k] = sums[1, k] = sums[2, k] = sums[3, k] = 0
            if paired < last:
                total = multiply_add(values[paired], dense[indices[paired], k], total)
            out[row, k] = total


@ParallelKernel
def _sample_in_tiles(
    entries: range,
    rows: Array,
    indices: Array,
    left: Array,
    right: Array,
    out: Array,
    lanes: int,
    registers: int,
    sums: Array,
) -> None:
    """Whole tiles have two chains in each lane. The registers that are left over have one."""
    width, tile, zero = left.shape[1], lanes * registers, as_element(out, 0)
    for entry in entries:
        own, other, total = left[rows[entry]], right[indices[entry]], zero
        for column in range(0, width, tile):
            is_whole = column + tile <= width
            count = registers if is_whole else (width - column) // lanes
            for lane in range(lanes):
                chains = zero, zero
                for register in range(count):
                    k = column + register * lanes + lane
                    if not is_whole:
                        chains = multiply_add(own[k], other[k], chains[0]), zero
                    elif register < 2:
                        chains = own[k] * other[k], chains[0]
                    else:
                        chains = multiply_add(own[k], other[k], chains[1]), chains[0]
                sums[lane] = chains[0] + chains[1] if is_whole and count > 1 else chains[0]
            half = lanes >> 1
            while half:
                for lane in range(half):
                    sums[lane] += sums[lane + half]
                half >>= 1
            total = total + sums[0] if column else sums[0]
        for k in range(width - width % lanes, width):
            total = multiply_add(own[k], other[k], total)
        out[entry] = total
