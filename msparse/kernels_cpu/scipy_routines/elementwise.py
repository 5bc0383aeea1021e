"""Sums, differences and products of the entries of two matrices. No zero is stored.

If both are canonical, so is the result. Otherwise duplicates are added first, and a row lists its
columns from the last that it met to the first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import (
    CACHE_LINE,
    Number,
    accumulate,
    as_element,
    or_zero,
)
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.matrices import CSR
from msparse.kernels_cpu.merging import MERGE_WORK
from msparse.kernels_cpu.parts import Starts, fill_in_parts
from msparse.kernels_cpu.scipy_routines.arguments import Indices, OutIndices, OutValues, Values
from msparse.kernels_cpu.scipy_routines.counting import workers_with_rows
from msparse.kernels_cpu.sorting import has_increasing_rows


class _Scratch(NamedTuple):
    """Each thread has two rows of each array, as long as a row of the matrices."""

    lists: Array  # the place of each column among those met, and the columns met
    totals: Array  # of the left and of the right matrix, by place


class _Met(NamedTuple):
    """The columns that a row has met. With a `base` for each row, `places` needs no clearing."""

    places: Array  # by column: `base` plus its position in `columns`
    columns: Array
    base: int


def _combining(operation: Callable[[Number, Number], Number]) -> Callable[..., None]:
    """Make the twin that applies `operation` to the values of each cell."""
    apply = inlined(operation)

    def merge(parts: range, starts: Starts, out: CSR, left: CSR, right: CSR) -> None:
        """Combine rows whose columns are sorted and distinct."""
        zero = as_element(out.values, 0)
        for part in parts:
            slot, lead = starts.slots[part], 0
            for row in range(starts.rows[part], starts.rows[part + 1]):
                i, left_end = intp(left.indptr[row]), left.indptr[row + 1]
                j, right_end = intp(right.indptr[row]), right.indptr[row + 1]
                is_regular = False
                if i < left_end and j < right_end:
                    last_lead, lead = lead, left.indices[i] - right.indices[j]
                    is_regular = (
                        (lead == last_lead)
                        | (left.indices[left_end - 1] < right.indices[j])
                        | (right.indices[right_end - 1] < left.indices[i])
                    )
                # Branches are predictable if the rows start like the last ones, or lie apart.
                if is_regular:
                    while i < left_end and j < right_end:
                        column, other = left.indices[i], right.indices[j]
                        if column == other:
                            result = apply(left.values[i], right.values[j])
                            slot = _append(out, slot, column, result)
                            i, j = i + 1, j + 1
                        elif column < other:
                            slot = _append(out, slot, column, apply(left.values[i], zero))
                            i += 1
                        else:
                            slot = _append(out, slot, other, apply(zero, right.values[j]))
                            j += 1
                while i < left_end and j < right_end:
                    column, other = left.indices[i], right.indices[j]
                    first = or_zero(left.values[i], column <= other)
                    second = or_zero(right.values[j], other <= column)
                    slot = _append(out, slot, min(column, other), apply(first, second))
                    i, j = i + (column <= other), j + (other <= column)
                for k in range(i, left_end):
                    slot = _append(out, slot, left.indices[k], apply(left.values[k], zero))
                for k in range(j, right_end):
                    slot = _append(out, slot, right.indices[k], apply(zero, right.values[k]))
                out.indptr[row + 1] = slot

    def through_lists(
        parts: range, worker: int, starts: Starts, out: CSR, left: CSR, right: CSR, own: _Scratch
    ) -> None:
        """Combine any rows, by adding up each in a list of the columns met."""
        places, met = own.lists[worker, 0], own.lists[worker, 1]
        lefts, rights = own.totals[worker, 0], own.totals[worker, 1]
        for part in parts:
            slot = starts.slots[part]
            for row in range(starts.rows[part], starts.rows[part + 1]):
                lists = _Met(places, met, intp(left.indptr[row]) + right.indptr[row] + 1)
                count = _add_row(right, row, rights, lists, _add_row(left, row, lefts, lists, 0))
                while count:
                    count -= 1
                    slot = _append(out, slot, met[count], apply(lefts[count], rights[count]))
                    lefts[count] = rights[count] = 0
                out.indptr[row + 1] = slot

    for body in merge, through_lists:
        body.__name__ = f"{operation.__name__}_{body.__name__}"
    merging, listing = ParallelKernel(merge), ParallelKernel(through_lists)

    def combine(
        rows: int,
        columns: int,
        indptr: Indices,
        indices: Indices,
        values: Values,
        right_indptr: Indices,
        right_indices: Indices,
        right_values: Values,
        out_indptr: OutIndices,
        out_indices: OutIndices,
        out_values: OutValues,
    ) -> None:
        factors = (indptr, indices, values), (right_indptr, right_indices, right_values)
        room = np.add(indptr, right_indptr, out=out_indptr)
        work = MERGE_WORK * int(room[-1]) + rows
        arguments = work, (out_indptr, out_indices, out_values), *factors
        if all(has_increasing_rows(CSRIndex(*it[:2], columns, narrows=False)) for it in factors):
            fill_in_parts(merging, worker_count(work), *arguments)
            return
        shape = workers_with_rows(work, columns), 2, columns + CACHE_LINE
        scratch = np.zeros(shape, indices.dtype), np.zeros(shape, values.dtype)
        fill_in_parts(listing, shape[0], *arguments, scratch)

    return combine


@inlined
def _append(out: CSR, slot: int, column: int, result: Number) -> int:
    """Write an entry, and return the next free slot. A zero is overwritten, to spare a branch."""
    value = as_element(out.values, result)
    out.indices[slot], out.values[slot] = column, value
    return slot + (value != 0)


@inlined
def _add_row(matrix: CSR, row: int, totals: Array, lists: _Met, count: int) -> int:
    """Add a row to the `totals` of the `count` columns met, and return their new number."""
    places, met, base = lists
    for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
        column = matrix.indices[entry]
        place = places[column] - base
        if np.uintp(place) >= np.uintp(count):
            places[column], met[count], place, count = base + count, column, count, count + 1
        totals[place] = accumulate(totals[place], matrix.values[entry])
    return count


@_combining
def csr_plus_csr(left: Number, right: Number) -> Number:
    return left + right


@_combining
def csr_minus_csr(left: Number, right: Number) -> Number:
    return left - right


@_combining
def csr_elmul_csr(left: Number, right: Number) -> Number:
    return left * right
