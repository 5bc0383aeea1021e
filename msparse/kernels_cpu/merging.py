"""Sums, products and comparisons of the entries of two matrices with sorted, distinct columns."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.stand_ins import structure
from msparse.kernels_cpu.storage import contiguous, empty

_MERGE_WORK = 4  # one step of a merge, in multiply-adds


@deferring(structure.merge)
def merge(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """The union of the entries, and their sums. The values are 1-D and have one dtype."""
    return _in_parts(_merge_rows, left, left_values, right, right_values, left_values.dtype)


def intersect(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """The entries that both have, and their products."""
    return _in_parts(_intersect_rows, left, left_values, right, right_values, left_values.dtype)


def compare(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, any_difference: bool
) -> tuple[CSRIndex, Array]:
    """The entries at which `left` is greater, or else differs, and a True for each."""
    kernel = _unequal_rows if any_difference else _greater_rows
    return _in_parts(kernel, left, left_values, right, right_values, np.dtype(bool))


def _in_parts(
    kernel: ParallelKernel,
    left: CSRIndex,
    left_values: Array,
    right: CSRIndex,
    right_values: Array,
    dtype: DType,
) -> tuple[CSRIndex, Array]:
    """Counting first would cost as much as merging. So each thread's rows get the room that they
    would need for the entries of both, and the gaps are closed afterwards.
    """
    room = left.nnz + right.nnz
    indices, sums = empty((room,), left.indices.dtype), empty((room,), dtype)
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
    copy = True if 8 * nnz < room else None  # or a small result would hold all that room
    indices, sums = (np.array(each[:nnz], copy=copy) for each in (indices, sums))
    return CSRIndex(indptr, indices, left.columns), sums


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


def _selecting(function: Callable[[Any, Any], tuple[Any, Any, Any, Any]]) -> ParallelKernel:
    """A kernel from a rule for two values. It gives the result, and whether to store that where
    both matrices have an entry, where the left one alone has, and where the right one alone has.
    """
    rule = inlined(function)

    def select_rows(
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
        out: Array,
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
                    result, shared, own, other = rule(left_values[left], right_values[right])
                    if left_column == right_column:
                        indices[entry], out[entry] = left_column, result
                        left, right, entry = left + 1, right + 1, entry + shared
                    elif left_column < right_column:
                        indices[entry], out[entry] = left_column, result
                        left, entry = left + 1, entry + own
                    else:
                        indices[entry], out[entry] = right_column, result
                        right, entry = right + 1, entry + other
                while left < left_end and right < right_end:
                    left_column, right_column = left_indices[left], right_indices[right]
                    result, shared, own, other = rule(left_values[left], right_values[right])
                    indices[entry], out[entry] = min(left_column, right_column), result
                    entry += (
                        (shared & (left_column == right_column))
                        | (own & (left_column < right_column))
                        | (other & (right_column < left_column))
                    )
                    left += left_column <= right_column
                    right += right_column <= left_column
                for at in range(left, left_end):
                    result, _, own, _ = rule(left_values[at], left_values[at])
                    indices[entry], out[entry] = left_indices[at], result
                    entry += own
                for at in range(right, right_end):
                    result, _, _, other = rule(right_values[at], right_values[at])
                    indices[entry], out[entry] = right_indices[at], result
                    entry += other
                indptr[row + 1] = entry

    select_rows.__name__ = f"{function.__name__}_kernel"
    return ParallelKernel(select_rows)


@_selecting
def _intersect_rows(left: Any, right: Any) -> tuple[Any, Any, Any, Any]:
    return left * right, True, False, False


@_selecting
def _greater_rows(left: Any, right: Any) -> tuple[Any, Any, Any, Any]:
    return True, left > right, left > 0, right < 0


@_selecting
def _unequal_rows(left: Any, right: Any) -> tuple[Any, Any, Any, Any]:
    return True, left != right, left != 0, right != 0
