"""The values of a sparse product whose pattern is known, added up in dense rows."""

from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.compiler.simd import Vector
from msparse.kernels_cpu.compiler.unrolling import in_batches
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.row_dot import add_scaled_row, chosen_row
from msparse.kernels_cpu.row_groups import total_in
from msparse.kernels_cpu.sparse_product.job import Job, Left

_AHEAD = 4  # entries of the left operand
_LANES = 4  # equal rows that are added up at once


def add_values(
    job: Job, left_values: Array, right_values: Array, product: CSRIndex, out: Array
) -> None:
    """Write the values of the rows with more terms than `job.most_sorted` to `out`."""
    right, result = csr(job.right, right_values), csr(product, out)
    if out.dtype.kind == "f" and _suits_lanes(job, product):
        totals = job.scratch(_LANES * job.right.columns, out.dtype)
        job.run(_spgemm_equal_rows, left_values, job.repeats, right, totals, result)
    else:
        totals = job.scratch(job.right.columns, out.dtype)
        job.run(_spgemm_values, left_values, right, totals, result)


def _suits_lanes(job: Job, product: CSRIndex) -> bool:
    """Whether a third of the terms lie in rows that repeat the pattern of the row before.

    Each thread needs a dense row for every lane, and those must not outgrow the product.
    """
    if _LANES * product.columns > product.nnz:
        return False
    return 3 * total_in(job.repeats, job.products_before) > int(job.products_before[-1])


@in_batches
def _collect_totals(k: int, column: int, totals: Array, out: Array) -> None:
    out[k], totals[column] = totals[column], 0


@ParallelKernel
def _spgemm_values(
    rows: range, worker: int, left: Left, right: CSR, dense_rows: Array, out: CSR
) -> None:
    """Add up each row's terms in a dense row, and move the totals to the entries of `out`."""
    indptr, indices, values, products_before, most_sorted = left
    totals = dense_rows[worker]
    for row in rows:
        if products_before[row + 1] - products_before[row] <= most_sorted:
            continue
        for entry in range(indptr[row], indptr[row + 1]):
            first, last = chosen_row(right, indices, entry, _AHEAD)
            add_scaled_row(right.indices, first, last, values[entry], right.values, totals)
        _collect_totals(out.indices, out.indptr[row], out.indptr[row + 1], totals, out.values)


@in_batches
def _add_to_lanes(entry: int, column: int, factors: Vector, values: Array, totals: Array) -> None:
    sums = simd.load(factors, totals, _LANES * intp(column), _LANES)
    sums = simd.multiply_add(values[entry], factors, sums)
    simd.store(sums, totals, _LANES * intp(column), _LANES)


@inlined
def _lane_starts(indptr: Array, row: int, end: int) -> tuple[int, int, int, int]:
    """The first entries of the rows from `row` to `end`. Lanes to spare repeat the last row."""
    last = end - 1
    return indptr[row], indptr[min(row + 1, last)], indptr[min(row + 2, last)], indptr[last]


@ParallelKernel
def _spgemm_equal_rows(
    rows: range, worker: int, left: Left, repeats: Array, right: CSR, dense_rows: Array, out: CSR
) -> None:
    """`_spgemm_values` for floats, with a lane for each of up to four rows of one pattern."""
    indptr, indices, values, products_before, most_sorted = left
    padding = -intp(dense_rows[worker].ctypes.data) % CACHE_LINE  # or lanes would straddle lines
    totals = dense_rows[worker, padding // dense_rows.itemsize :]
    zero, end = simd.zeros(values, _LANES, 1), rows.start
    while end < rows.stop:
        row, end = end, end + 1
        if products_before[row + 1] - products_before[row] <= most_sorted:
            continue
        while end < min(row + _LANES, rows.stop) and repeats[end]:
            end += 1
        a, b, c, d = _lane_starts(indptr, row, end)
        for k in range(indptr[row + 1] - a):
            factors = simd.of(zero, (values[a + k], values[b + k], values[c + k], values[d + k]))
            first, last = right.indptr[indices[a + k]], right.indptr[indices[a + k] + 1]
            _add_to_lanes(right.indices, first, last, factors, right.values, totals)
        a, b, c, d = _lane_starts(out.indptr, row, end)
        for k in range(out.indptr[row + 1] - a):
            at = _LANES * intp(out.indices[a + k])
            sums = simd.lanes(simd.load(zero, totals, at, _LANES))
            out.values[a + k], out.values[b + k], out.values[c + k], out.values[d + k] = sums
            simd.store(zero, totals, at, _LANES)
