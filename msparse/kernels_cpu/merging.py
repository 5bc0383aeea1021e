"""The sum and the elementwise product of two matrices with sorted, distinct columns."""

import itertools

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.jit import ParallelKernel, worker_count
from msparse.kernels_cpu.stand_ins import structure
from msparse.kernels_cpu.storage import contiguous, empty

_MERGE_WORK = 4  # one step of a merge, in multiply-adds


@deferring(structure.merge)
def merge(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """The union of the entries, and their sums. The values are 1-D and have one dtype."""
    return _in_parts(_merge_rows, left, left_values, right, right_values)


def intersect(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """The entries that both have, and their products."""
    matrix, products = _in_parts(_intersect_rows, left, left_values, right, right_values)
    if 8 * matrix.nnz < left.nnz + right.nnz:  # or a small result would hold all that room
        return CSRIndex(matrix.indptr, matrix.indices.copy(), matrix.columns), products.copy()
    return matrix, products


def _in_parts(
    kernel: ParallelKernel, left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """Counting first would cost as much as merging. So each thread's rows get the room that they
    would need for the entries of both, and the gaps are closed afterwards.
    """
    room = left.nnz + right.nnz
    indices, sums = empty((room,), left.indices.dtype), empty((room,), left_values.dtype)
    indptr = np.add(left.indptr, right.indptr, dtype=position_dtype(room))
    work = _MERGE_WORK * room + left.rows
    parts = worker_count(work)
    shares = np.array([room * part // parts for part in range(parts + 1)], indptr.dtype)
    first_rows = indptr.searchsorted(shares)
    first_rows[-1] = left.rows
    starts = indptr[first_rows].tolist()
    kernel(
        *(parts, None, work, first_rows),
        *(left.indptr, left.indices, contiguous(left_values)),
        *(right.indptr, right.indices, contiguous(right_values)),
        *(indptr, indices, sums),
    )
    for start, (first_row, last_row) in zip(starts, itertools.pairwise(first_rows), strict=False):
        if last_row > first_row and (gap := start - indptr[first_row]):
            stop = indptr[last_row]
            indices[start - gap : stop - gap] = indices[start:stop]
            sums[start - gap : stop - gap] = sums[start:stop]
            indptr[first_row + 1 : last_row + 1] -= gap
    nnz = indptr[-1]
    return CSRIndex(indptr, indices[:nnz], left.columns), sums[:nnz]


@ParallelKernel
def _merge_rows(
    worker: int,
    start: int,
    stop: int,
    first_rows: Array,
    left_indptr: Array,
    left_indices: Array,
    left_values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    indptr: Array,
    indices: Array,
    sums: Array,
) -> None:
    for part in range(start, stop):
        first_row = first_rows[part]
        left, right = np.int64(left_indptr[first_row]), np.int64(right_indptr[first_row])
        entry, lead = left + right, 0
        for row in range(first_row, first_rows[part + 1]):
            left_end, right_end = left_indptr[row + 1], right_indptr[row + 1]
            is_regular = False
            if left < left_end and right < right_end:
                last_lead, lead = lead, left_indices[left] - right_indices[right]
                is_regular = lead == last_lead
            # A row that starts like the last one, as in a band, has branches that are predictable.
            while is_regular and left < left_end and right < right_end:
                left_column, right_column = left_indices[left], right_indices[right]
                if left_column == right_column:
                    indices[entry] = left_column
                    sums[entry] = left_values[left] + right_values[right]
                    left += 1
                    right += 1
                elif left_column < right_column:
                    indices[entry], sums[entry] = left_column, left_values[left]
                    left += 1
                else:
                    indices[entry], sums[entry] = right_column, right_values[right]
                    right += 1
                entry += 1
            while left < left_end and right < right_end:
                left_column, right_column = left_indices[left], right_indices[right]
                left_value, right_value = left_values[left], right_values[right]
                takes_left, takes_right = left_column <= right_column, right_column <= left_column
                indices[entry] = min(left_column, right_column)
                # No branch to miss: a lone value replaces the sum, and any other lands in the
                # next slot, which is still free.
                sums[entry] = left_value + right_value
                sums[entry + takes_right] = left_value
                sums[entry + takes_left] = right_value
                left += takes_left
                right += takes_right
                entry += 1
            while left < left_end:
                indices[entry], sums[entry] = left_indices[left], left_values[left]
                left += 1
                entry += 1
            while right < right_end:
                indices[entry], sums[entry] = right_indices[right], right_values[right]
                right += 1
                entry += 1
            indptr[row + 1] = entry


@ParallelKernel
def _intersect_rows(
    worker: int,
    start: int,
    stop: int,
    first_rows: Array,
    left_indptr: Array,
    left_indices: Array,
    left_values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    indptr: Array,
    indices: Array,
    products: Array,
) -> None:
    for part in range(start, stop):
        first_row = first_rows[part]
        entry, lead = np.int64(left_indptr[first_row]) + right_indptr[first_row], 0
        for row in range(first_row, first_rows[part + 1]):
            left, right = np.int64(left_indptr[row]), np.int64(right_indptr[row])
            left_end, right_end = left_indptr[row + 1], right_indptr[row + 1]
            is_regular = False
            if left < left_end and right < right_end:
                last_lead, lead = lead, left_indices[left] - right_indices[right]
                is_regular = lead == last_lead
            while is_regular and left < left_end and right < right_end:
                left_column, right_column = left_indices[left], right_indices[right]
                if left_column == right_column:
                    indices[entry], products[entry] = (
                        left_column,
                        left_values[left] * right_values[right],
                    )
                    left, right, entry = left + 1, right + 1, entry + 1
                elif left_column < right_column:
                    left += 1
                else:
                    right += 1
            while left < left_end and right < right_end:
                left_column, right_column = left_indices[left], right_indices[right]
                indices[entry], products[entry] = (
                    left_column,
                    left_values[left] * right_values[right],
                )
                entry += left_column == right_column
                left += left_column <= right_column
                right += right_column <= left_column
            indptr[row + 1] = entry
