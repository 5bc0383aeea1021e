"""The values of a sparse product whose pattern is known, added up in dense rows."""

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.compiler.unrolling import in_batches
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.row_dot import add_scaled_row
from msparse.kernels_cpu.sparse_product.job import Job, Left

_AHEAD = 4  # entries of the left operand


def add_values(
    job: Job, left_values: Array, right_values: Array, product: CSRIndex, out: Array
) -> None:
    """Write the values of the rows with more terms than `job.most_sorted` to `out`."""
    totals = job.scratch(job.right.columns, out.dtype)
    job.run(_spgemm_values, left_values, csr(job.right, right_values), totals, csr(product, out))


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
            later = right.indptr[indices[min(entry + _AHEAD, len(indices) - 1)]]
            prefetch(right.indices, later)
            prefetch(right.values, later)
            first, last = right.indptr[indices[entry]], right.indptr[indices[entry] + 1]
            add_scaled_row(right.indices, first, last, values[entry], right.values, totals)
        _collect_totals(out.indices, out.indptr[row], out.indptr[row + 1], totals, out.values)
