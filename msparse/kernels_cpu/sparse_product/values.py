"""The values of a sparse product whose pattern is known, added up in one dense row a thread."""

from typing import Any

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.compiler.unrolling import in_batches
from msparse.kernels_cpu.row_dot import add_scaled_row
from msparse.kernels_cpu.sparse_product.job import Job

_AHEAD = 4  # entries of the left operand


def add_values(
    job: Job, left_values: Array, right_values: Array, product: CSRIndex, out: Array
) -> None:
    right, chosen = job.right, (job.products_before, job.most_sorted)
    factors = left_values, right.indptr, right.indices, right_values
    totals = job.scratch(right.columns, out.dtype)
    job.run(_spgemm_values, *chosen, *factors, totals, product.indptr, product.indices, out)


@in_batches
def _collect_totals(k: int, column: int, operands: Any) -> None:
    totals, out = operands
    out[k], totals[column] = totals[column], 0


@ParallelKernel
def _spgemm_values(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    products_before: Array,
    most_sorted: int,
    values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    dense_rows: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    totals = dense_rows[worker]
    for row in range(start, stop):
        if products_before[row + 1] - products_before[row] <= most_sorted:
            continue
        for entry in range(indptr[row], indptr[row + 1]):
            later = right_indptr[indices[min(entry + _AHEAD, len(indices) - 1)]]
            prefetch(right_indices, later)
            prefetch(right_values, later)
            first, last = right_indptr[indices[entry]], right_indptr[indices[entry] + 1]
            add_scaled_row(right_indices, first, last, (values[entry], right_values, totals))
        _collect_totals(out_indices, out_indptr[row], out_indptr[row + 1], (totals, out_values))
