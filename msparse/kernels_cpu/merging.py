"""Sums, products and comparisons of the entries of two matrices with sorted, distinct columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import Number
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.matrices import CSR, CSRArrays, csr
from msparse.kernels_cpu.parts import Starts, fill_in_parts
from msparse.kernels_cpu.stand_ins import structure
from msparse.kernels_cpu.storage import empty

MERGE_WORK = 4  # one step of a merge, in multiply-adds


@deferring(structure.merge)
def merge(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """The union of the entries, and their sums. The values are 1-D and have one dtype."""
    operands = csr(left, left_values), csr(right, right_values)
    return _combine(_merge_rows, *operands, left.columns, left_values.dtype)


def intersect(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """The entries that both have, and their products."""
    operands = csr(left, left_values), csr(right, right_values)
    return _combine(_intersect_rows, *operands, left.columns, left_values.dtype)


def compare(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, any_difference: bool
) -> tuple[CSRIndex, Array]:
    """The entries at which `left` is greater, or else differs, and a True for each."""
    kernel = _unequal_rows if any_difference else _greater_rows
    operands = csr(left, left_values), csr(right, right_values)
    return _combine(kernel, *operands, left.columns, np.dtype(bool))


def _combine(
    kernel: ParallelKernel, left: CSRArrays, right: CSRArrays, columns: int, dtype: DType
) -> tuple[CSRIndex, Array]:
    """Run a kernel with room for the entries of both matrices, and keep what it fills."""
    (left_indptr, left_indices, _), (right_indptr, right_indices, _) = left, right
    room = len(left_indices) + len(right_indices)
    indptr = np.add(left_indptr, right_indptr, dtype=position_dtype(room))
    indices, values = empty((room,), left_indices.dtype), empty((room,), dtype)
    work = MERGE_WORK * room + len(indptr) - 1
    fill_in_parts(kernel, worker_count(work), work, (indptr, indices, values), left, right)
    nnz = indptr[-1]
    indices, values = indices[:nnz], values[:nnz]
    if 8 * nnz < room:  # or a small result would hold all that room
        indices, values = indices.copy(), values.copy()
    return CSRIndex(indptr, indices, columns), values


@ParallelKernel
def _merge_rows(parts: range, starts: Starts, out: CSR, left: CSR, right: CSR) -> None:
    """Write the union of each pair of rows, with the sum where both have an entry."""
    indptr, indices, sums = out
    for part in parts:
        first_row, slot, lead = starts.rows[part], starts.slots[part], 0
        i, j = np.int64(left.indptr[first_row]), np.int64(right.indptr[first_row])
        for row in range(first_row, starts.rows[part + 1]):
            left_end, right_end = left.indptr[row + 1], right.indptr[row + 1]
            is_regular = False
            if i < left_end and j < right_end:
                last_lead, lead = lead, left.indices[i] - right.indices[j]
                is_regular = lead == last_lead
            # A row that starts like the last one, as in a band, has branches that are predictable.
            if is_regular:
                while i < left_end and j < right_end:
                    column, other = left.indices[i], right.indices[j]
                    if column == other:
                        indices[slot], sums[slot] = column, left.values[i] + right.values[j]
                        i, j = i + 1, j + 1
                    elif column < other:
                        indices[slot], sums[slot] = column, left.values[i]
                        i += 1
                    else:
                        indices[slot], sums[slot] = other, right.values[j]
                        j += 1
                    slot += 1
            while i < left_end and j < right_end:
                column, other = left.indices[i], right.indices[j]
                left_value, right_value = left.values[i], right.values[j]
                takes_left, takes_right = column <= other, other <= column
                indices[slot] = min(column, other)
                # No branch to miss: a lone value replaces the sum, and any other lands in the
                # next slot, which is still free.
                sums[slot] = left_value + right_value
                sums[slot + takes_right] = left_value
                sums[slot + takes_left] = right_value
                i, j, slot = i + takes_left, j + takes_right, slot + 1
            while i < left_end:
                indices[slot], sums[slot] = left.indices[i], left.values[i]
                i, slot = i + 1, slot + 1
            while j < right_end:
                indices[slot], sums[slot] = right.indices[j], right.values[j]
                j, slot = j + 1, slot + 1
            indptr[row + 1] = slot


class _Outcome(NamedTuple):
    """The result of two values, and whether to store it where both or only one has an entry."""

    value: Number
    if_both: bool
    if_left: bool
    if_right: bool


def _selecting(function: Callable[[Number, Number], _Outcome]) -> ParallelKernel:
    """Make a kernel from a rule for two values."""
    rule = inlined(function)

    def select_rows(parts: range, starts: Starts, out: CSR, left: CSR, right: CSR) -> None:
        """Merge each pair of rows as `_merge_rows` does, and keep what the rule says to store."""
        indptr, indices, values = out
        for part in parts:
            slot, lead = starts.slots[part], 0
            for row in range(starts.rows[part], starts.rows[part + 1]):
                i, left_end = np.int64(left.indptr[row]), left.indptr[row + 1]
                j, right_end = np.int64(right.indptr[row]), right.indptr[row + 1]
                is_regular = False
                if i < left_end and j < right_end:
                    last_lead, lead = lead, left.indices[i] - right.indices[j]
                    is_regular = lead == last_lead
                if is_regular:
                    while i < left_end and j < right_end:
                        column, other = left.indices[i], right.indices[j]
                        value, if_both, if_left, if_right = rule(left.values[i], right.values[j])
                        if column == other:
                            indices[slot], values[slot] = column, value
                            i, j, slot = i + 1, j + 1, slot + if_both
                        elif column < other:
                            indices[slot], values[slot] = column, value
                            i, slot = i + 1, slot + if_left
                        else:
                            indices[slot], values[slot] = other, value
                            j, slot = j + 1, slot + if_right
                while i < left_end and j < right_end:
                    column, other = left.indices[i], right.indices[j]
                    value, if_both, if_left, if_right = rule(left.values[i], right.values[j])
                    indices[slot], values[slot] = min(column, other), value
                    slot += (
                        (if_both & (column == other))
                        | (if_left & (column < other))
                        | (if_right & (other < column))
                    )
                    i, j = i + (column <= other), j + (other <= column)
                for k in range(i, left_end):
                    value, _, if_left, _ = rule(left.values[k], left.values[k])
                    indices[slot], values[slot] = left.indices[k], value
                    slot += if_left
                for k in range(j, right_end):
                    value, _, _, if_right = rule(right.values[k], right.values[k])
                    indices[slot], values[slot] = right.indices[k], value
                    slot += if_right
                indptr[row + 1] = slot

    select_rows.__name__ = f"{function.__name__}_kernel"
    return ParallelKernel(select_rows)


@_selecting
def _intersect_rows(left: Number, right: Number) -> _Outcome:
    return _Outcome(left * right, if_both=True, if_left=False, if_right=False)


@_selecting
def _greater_rows(left: Number, right: Number) -> _Outcome:
    return _Outcome(True, if_both=left > right, if_left=left > 0, if_right=right < 0)


@_selecting
def _unequal_rows(left: Number, right: Number) -> _Outcome:
    return _Outcome(True, if_both=left != right, if_left=left != 0, if_right=right != 0)
