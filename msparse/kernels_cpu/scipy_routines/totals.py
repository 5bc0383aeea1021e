"""Sums and counts along an axis, which SciPy leaves to NumPy."""

from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import Number
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.scipy_routines.arguments import Indices, UnsuitableError, Values

_LANES, _LONGEST_LEAF = 8, 128  # of NumPy's pairwise sum


class _Stacks(NamedTuple):
    """The levels of `_tree_sum`, in a row for each thread."""

    lengths: Array
    totals: Array


def row_sums(indptr: Indices, values: Values) -> Array:
    """`np.add.reduceat` of floats over the rows. The sum of an empty row is left unset."""
    out, work = np.empty(len(indptr) - 1, values.dtype), len(values) // 2 + 4 * len(indptr)
    threads = worker_count(work)
    scratch = np.empty((threads, 64), np.int64), np.empty((threads, 64), values.dtype)
    _add_rows_pairwise(len(out), indptr, work, indptr, values, scratch, out, threads=threads)
    return out


def column_counts(indices: Indices, values: Values, columns: int, counts_zeros: int) -> Array:
    """The entries in each column. The indices are checked, as they are in NumPy."""
    threads = min(worker_count(work := 2 * len(indices)), len(indices) // (columns + 1) + 1)
    counts = np.zeros((threads, columns + 1), np.intp)
    operands = indices, None if counts_zeros else values, counts
    _count_in_columns(len(indices), None, work, *operands, threads=threads)
    if counts[:, -1].any():
        raise UnsuitableError("indices out of bounds")
    return counts[:, :-1].sum(axis=0)


def nonzeros_in_rows(indptr: Indices, values: Values) -> Array:
    out = np.empty(len(indptr) - 1, np.intp)
    _count_in_rows(len(out), indptr, len(values) // 2 + len(out), indptr, values, out)
    return out


@ParallelKernel
def _count_in_columns(
    entries: range, worker: int, indices: Array, values: Array | None, counts: Array
) -> None:
    """Count the entries in each column, or with `values`, those that are not zero.

    The last count is of the indices that are out of bounds.
    """
    own, outside = counts[worker], np.uint64(counts.shape[1] - 1)
    for entry in entries:
        column = min(np.uint64(indices[entry]), outside)
        own[column] += True if values is None else values[entry] != 0


@ParallelKernel
def _count_in_rows(rows: range, indptr: Array, values: Array, out: Array) -> None:
    """Count each row's values that are not zero."""
    for row in rows:
        count = 0
        for entry in range(indptr[row], indptr[row + 1]):
            count += values[entry] != 0
        out[row] = count


@ParallelKernel
def _add_rows_pairwise(
    rows: range, worker: int, indptr: Array, values: Array, stacks: _Stacks, out: Array
) -> None:
    """Add up each row in NumPy's order: its first value, plus the pairwise sum of the others."""
    lengths, totals = stacks.lengths[worker], stacks.totals[worker]
    for row in rows:
        first, last = intp(indptr[row]), intp(indptr[row + 1])
        if last - first > _LANES:
            out[row] = values[first] + _tree_sum(values, first + 1, last, lengths, totals)
        elif last - first > 1:
            out[row] = values[first] + _add_in_order(values[first + 1], values, first + 2, last)
        elif last > first:
            out[row] = values[first]


@inlined
def _tree_sum(values: Array, first: int, last: int, lengths: Array, totals: Array) -> Number:
    """The sum of two halves, each summed likewise, without recursion.

    Each level holds the length of a right half that waits, or else 0 and the sum of the left half.
    """
    length, level = last - first, 0
    while True:
        while length > _LONGEST_LEAF:
            half = length // 2 & -_LANES
            lengths[level], length, level = length - half, half, level + 1
        total, first = _leaf_sum(values, first, first + length), first + length
        while level and not lengths[level - 1]:
            level -= 1
            total = totals[level] + total
        if not level:
            return total
        length, lengths[level - 1], totals[level - 1] = lengths[level - 1], 0, total


@inlined
def _leaf_sum(values: Array, first: int, last: int) -> Number:
    lanes = simd.load(simd.zeros(values, _LANES, 1), values, first, _LANES)
    rest = last - (last - first) % _LANES
    for entry in range(first + _LANES, rest, _LANES):
        lanes = simd.add(lanes, simd.load(lanes, values, entry, _LANES))
    a, b, c, d, e, f, g, h = simd.lanes(lanes)
    return _add_in_order(((a + b) + (c + d)) + ((e + f) + (g + h)), values, rest, last)


@inlined
def _add_in_order(total: Number, values: Array, first: int, last: int) -> Number:
    for entry in range(first, last):
        total += values[entry]
    return total
