"""A matrix's transpose times a vector, which scatters its rows and so needs no plan.

The rows are cut into *parts*, each with sums of its own. The pattern alone decides how many there
are, so the thread count cannot change the result.
"""

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.row_dot import add_scaled_row
from msparse.kernels_cpu.storage import contiguous, empty
from msparse.kernels_cpu.sums import add_parts, part_count


def transposed_mv(matrix: CSRIndex, values: Array, x: Array) -> Array:
    """`matrix.T @ x`, all in one dtype."""
    parts, indptr = part_count(matrix), matrix.indptr
    shares = [matrix.nnz * part // parts for part in range(parts + 1)]
    first_rows = indptr.searchsorted(np.array(shares, indptr.dtype))
    out, others = empty((matrix.columns,), x.dtype), empty((parts - 1, matrix.columns), x.dtype)
    work = 2 * matrix.nnz + matrix.rows if parts > 1 else 0
    operands = first_rows, indptr, matrix.indices, contiguous(values), contiguous(x)
    _scatter_numbers(parts, None, work, *operands, out, others)
    add_parts(out, others)
    return out


@ParallelKernel
def _scatter_numbers(
    worker: int,
    start: int,
    stop: int,
    first_rows: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    x: Array,
    out: Array,
    others: Array,
) -> None:
    for part in range(start, stop):
        totals = others[part - 1] if part else out
        for slot in range(len(totals)):
            totals[slot] = 0
        for row in range(first_rows[part], first_rows[part + 1]):
            add_scaled_row(indices, indptr[row], indptr[row + 1], (x[row], values, totals))
