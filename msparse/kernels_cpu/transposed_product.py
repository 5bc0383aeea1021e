"""A matrix's transpose times a vector, which scatters its rows and so needs no plan.

The rows are cut into *parts*, each with sums of its own. The pattern alone decides how many there
are, so the thread count cannot change the result.
"""

import functools

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import Number, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.compiler.unrolling import in_batches
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.parts import equal_shares
from msparse.kernels_cpu.storage import contiguous, empty
from msparse.kernels_cpu.sums import add_parts, part_count


def transposed_mv(matrix: CSRIndex, values: Array, x: Array) -> Array:
    """`matrix.T @ x`, all in one dtype."""
    parts, indptr = part_count(matrix), matrix.indptr
    first_rows = indptr.searchsorted(equal_shares(matrix.nnz, parts, indptr.dtype))
    out, others = empty((matrix.columns,), x.dtype), empty((parts - 1, matrix.columns), x.dtype)
    work = 2 * matrix.nnz + matrix.rows
    _scatter_numbers(parts, None, work, first_rows, csr(matrix, values), contiguous(x), out, others)
    add_parts(out, others)
    return out


@functools.partial(in_batches, streams=True)
def _add_terms(entry: int, column: int, values: Array, factor: Number, totals: Array) -> None:
    totals[column] = multiply_add(factor, values[entry], totals[column])


@ParallelKernel
def _scatter_numbers(
    parts: range, first_rows: Array, matrix: CSR, x: Array, out: Array, others: Array
) -> None:
    """Add up `x[row] * matrix[row]` over each part: the first in `out`, and the rest in `others`.

    One flat loop over the entries of short rows is no faster.
    """
    indptr, indices, values = matrix
    for part in parts:
        totals = others[part - 1] if part else out
        for slot in range(len(totals)):
            totals[slot] = 0
        for row in range(first_rows[part], first_rows[part + 1]):
            _add_terms(indices, indptr[row], indptr[row + 1], values, x[row], totals)
