"""Sparse times sparse, for rows of few products: add them up as they come, then sort the columns.

A column is new to a row unless it bears that row's *stamp*.
"""

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import count_bits, mark_below, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.sparse_product.bitmap import SPILL, sort_numbers
from msparse.kernels_cpu.sparse_product.job import Job, longest_row
from msparse.kernels_cpu.storage import empty

_FEW, SEVERAL = 8, 32  # a row of up to this many columns is ranked by comparing them all


def count_columns(job: Job, out: Array) -> None:
    job.run(_spgemm_count_short, job.right.indptr, job.right.indices, _new_stamps(job), out)


def fill(job: Job, left_values: Array, right_values: Array, product: CSRIndex) -> Array:
    """Write the sorted columns of `product`, and return its values."""
    right, out = job.right, empty((product.nnz,), left_values.dtype)
    scratch = (
        _new_stamps(job),
        job.scratch(right.columns, out.dtype),
        job.scratch(longest_row(product) + SPILL, right.indices.dtype),
        job.scratch(right.columns // 64, np.int64),
    )
    factors = left_values, right.indptr, right.indices, right_values
    job.run(_spgemm_fill_short, *factors, *scratch, product.indptr, product.indices, out)
    return out


def _new_stamps(job: Job) -> Array:
    return job.scratch(job.right.columns, position_dtype(job.left.rows))


@ParallelKernel
def _spgemm_count_short(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    right_indptr: Array,
    right_indices: Array,
    all_stamps: Array,
    counts: Array,
) -> None:
    stamps = all_stamps[worker]
    for row in range(start, stop):
        count = 0
        for entry in range(indptr[row], indptr[row + 1]):
            for k in range(right_indptr[indices[entry]], right_indptr[indices[entry] + 1]):
                column = right_indices[k]
                count += stamps[column] != row + 1
                stamps[column] = row + 1
        counts[row] = count


@inlined
def rank(columns: Array, count: int, k: int) -> int:
    """How many of the row's columns are below the `k`th. Longer rows are sorted beforehand."""
    if count <= _FEW:
        return count_bits(mark_below(columns, _FEW, columns[k]) & (1 << count) - 1)
    if count <= SEVERAL:
        return count_bits(mark_below(columns, SEVERAL, columns[k]) & (1 << count) - 1)
    return k


@ParallelKernel
def _spgemm_fill_short(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    all_stamps: Array,
    dense_rows: Array,
    column_lists: Array,
    summaries: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    stamps, totals, columns = all_stamps[worker], dense_rows[worker], column_lists[worker]
    for row in range(start, stop):
        count, first = 0, out_indptr[row]
        for entry in range(indptr[row], indptr[row + 1]):
            inner, value = indices[entry], values[entry]
            for k in range(right_indptr[inner], right_indptr[inner + 1]):
                column = right_indices[k]
                is_new = stamps[column] != row + 1
                totals[column] = multiply_add(value, right_values[k], totals[column])
                stamps[column], columns[count] = row + 1, column
                count += is_new
        if count > SEVERAL:
            sort_numbers(columns, count, summaries[worker])
        for k in range(count):
            column, slot = columns[k], first + rank(columns, count, k)
            out_indices[slot], out_values[slot] = column, totals[column]
            totals[column] = 0
