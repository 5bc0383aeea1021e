"""Sparse @ sparse, in SciPy's two calls: one counts the entries, and one fills them.

A row of the product lists its columns from the last that it met to the first, and has no zeros.
Whether a term's column is new is best left to a branch if the processor can predict it. So both
passes have a way with that branch and a way without, and choose by the row before.
"""

import threading
import weakref
from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, add_rounded_product, as_element
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.row_dot import chosen_row
from msparse.kernels_cpu.scipy_routines.arguments import Indices, OutIndices, OutValues, Values
from msparse.kernels_cpu.scipy_routines.compacting import csr_eliminate_zeros
from msparse.kernels_cpu.scipy_routines.counting import running_total, workers_with_rows
from msparse.kernels_cpu.tiles import is_scattered

_AHEAD = 4  # entries of the left factor
_CACHED_ENTRIES = 1 << 17  # of the right factor


class _Count(NamedTuple):
    """What the first call leaves for the second, which has no argument for it."""

    patterns: list[weakref.ref[Array]]
    lengths: Array
    looks_ahead: bool


class _Latest(threading.local):
    count: _Count | None = None


_latest = _Latest()


def csr_matmat_maxnnz(
    rows: int,
    columns: int,
    indptr: Indices,
    indices: Indices,
    right_indptr: Indices,
    right_indices: Indices,
) -> int:
    _latest.count = None
    count = _count_entries(columns, indptr, indices, right_indptr, right_indices)
    if nnz := int(count.lengths.sum()):  # or else no second call comes
        _latest.count = count
    return nnz


def csr_matmat(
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
    patterns = indptr, indices, right_indptr, right_indices
    count, _latest.count = _latest.count, None
    if not count or any(old() is not new for old, new in zip(count.patterns, patterns)):  # noqa: B905
        count = _count_entries(columns, *patterns)
    running_total(count.lengths, out_indptr)
    left = indptr, indices[: indptr[-1]], values
    factors = left, (right_indptr, right_indices, right_values), count.looks_ahead
    out = out_indptr, out_indices, out_values
    work, has_zeros = _work(*patterns), np.zeros(1, bool)
    entries = len(indices) + len(right_indices) + len(out_indices)
    shape = workers_with_rows(work, columns, entries), columns + CACHE_LINE
    scratch = tuple(np.zeros(shape, it.dtype) for it in (indices, indices, indices, values))
    _fill_latest_first(rows, out_indptr, work, factors, scratch, out, has_zeros, threads=shape[0])
    if has_zeros[0]:
        csr_eliminate_zeros(rows, columns, *out)


class _Factors(NamedTuple):
    """For counting, the indices stand in place of the values."""

    left: CSR
    right: CSR
    looks_ahead: bool


class _Scratch(NamedTuple):
    """Rows as long as the product's, one of each for a thread. Only those in use take memory."""

    ends: Array  # one more than the slot of each column
    marks: Array  # one more than the last row that met each column
    met: Array
    totals: Array


def _work(indptr: Array, indices: Array, right_indptr: Array, right_indices: Array) -> int:
    return len(indptr) + len(indices) * (1 + 4 * len(right_indices) // len(right_indptr))


def _count_entries(columns: int, *patterns: Array) -> _Count:
    indptr, indices, right_indptr, right_indices = patterns
    # Looking ahead must not follow an index that is not in use.
    left = CSRIndex(indptr, indices[: indptr[-1]], len(right_indptr) - 1, narrows=False)
    looks_ahead = len(right_indices) > _CACHED_ENTRIES and is_scattered(left)
    work, lengths = _work(*patterns), np.empty(left.rows, indices.dtype)
    threads = workers_with_rows(work, columns, sum(map(len, patterns)))
    marks = np.zeros((threads, columns + CACHE_LINE), indices.dtype)
    factors = csr(left, left.indices), (right_indptr, right_indices, right_indices), looks_ahead
    _count_distinct_columns(left.rows, indptr, work, factors, marks, lengths, threads=len(marks))
    return _Count(list(map(weakref.ref, patterns)), lengths, looks_ahead)


@inlined
def _chosen_row(factors: _Factors, entry: int) -> tuple[int, int]:
    """The span of the right row that an entry chooses. Those of later entries are prefetched."""
    return chosen_row(factors.right, factors.left.indices, entry, _AHEAD * factors.looks_ahead)


@inlined
def _is_predictable(terms: int, length: int, length_before: int) -> bool:
    """Whether nearly all of a row's terms had new columns, or it resembles the row before."""
    return (8 * (terms - length) <= terms) | (length == length_before)


@ParallelKernel
def _count_distinct_columns(
    rows: range, worker: int, factors: _Factors, all_marks: Array, lengths: Array
) -> None:
    """Count the columns in each row of the product."""
    indptr, right_indices, marks = factors.left.indptr, factors.right.indices, all_marks[worker]
    branches, length_before = True, 0
    for row in rows:
        mark, terms, length = as_element(marks, row + 1), 0, 0
        for entry in range(indptr[row], indptr[row + 1]):
            k, last = _chosen_row(factors, entry)
            terms += last - k
            if branches:
                while k < last:
                    if marks[right_indices[k]] != mark:
                        marks[right_indices[k]], length = mark, length + 1
                    k += 1
            else:
                while k < last:
                    column = right_indices[k]
                    marks[column], length, k = mark, length + (marks[column] != mark), k + 1
        lengths[row] = length
        branches, length_before = _is_predictable(terms, length, length_before), length


@ParallelKernel
def _fill_latest_first(
    rows: range, worker: int, factors: _Factors, scratch: _Scratch, out: CSR, has_zeros: Array
) -> None:
    """Fill each row of the product, and set the flag if any value is zero."""
    ends, marks, met, totals = scratch
    own = _Scratch(ends[worker], marks[worker], met[worker], totals[worker])
    branches, length_before = True, 0
    for row in rows:
        if branches:
            terms = _add_in_place(row, factors, own.ends, out)
        else:
            terms = _add_in_dense_row(row, factors, own, out)
        length = intp(out.indptr[row + 1] - out.indptr[row])
        branches, length_before = _is_predictable(terms, length, length_before), length
    zeros = 0
    for slot in range(out.indptr[rows.start], out.indptr[rows.stop]):
        zeros += out.values[slot] == 0
    if zeros:
        has_zeros[0] = True


@inlined
def _add_in_place(row: int, factors: _Factors, ends: Array, out: CSR) -> int:
    """Fill a row from its end, and return the number of its terms."""
    (left, right, _), zero = factors, as_element(out.values, 0)
    first, free, terms = intp(out.indptr[row]), intp(out.indptr[row + 1]), 0
    length = np.uintp(free - first)
    for entry in range(left.indptr[row], left.indptr[row + 1]):
        k, last = _chosen_row(factors, entry)
        value, terms = left.values[entry], terms + last - k
        while k < last:
            column = right.indices[k]
            slot = ends[column] - 1
            if np.uintp(slot - first) < length:  # an earlier row's slot lies outside this row
                out.values[slot] = add_rounded_product(value, right.values[k], out.values[slot])
            else:
                ends[column], free = free, free - 1
                out.indices[free] = column
                out.values[free] = add_rounded_product(value, right.values[k], zero)
            k += 1
    return terms


@inlined
def _add_in_dense_row(row: int, factors: _Factors, scratch: _Scratch, out: CSR) -> int:
    """The same, by Gustavson's algorithm. Every column is listed, but only a new one stays."""
    (left, right, _), (_, marks, met, totals) = factors, scratch
    mark, count, terms = as_element(marks, row + 1), 0, 0
    for entry in range(left.indptr[row], left.indptr[row + 1]):
        k, last = _chosen_row(factors, entry)
        value, terms = left.values[entry], terms + last - k
        while k < last:
            met[count] = column = right.indices[k]
            marks[column], count = mark, count + (marks[column] != mark)
            totals[column] = add_rounded_product(value, right.values[k], totals[column])
            k += 1
    for slot in range(out.indptr[row], out.indptr[row + 1]):
        count -= 1
        column = met[count]
        out.indices[slot], out.values[slot], totals[column] = column, totals[column], 0
    return terms
