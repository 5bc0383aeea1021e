"""Choosing rows and columns, by lists and by ranges."""

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse.kernels_cpu import selection
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import CSR, Sparsity
from msparse.kernels_cpu.scipy_routines.arguments import Indices, OutIndices, OutValues, Values
from msparse.kernels_cpu.scipy_routines.counting import running_total
from msparse.kernels_cpu.storage import as_bits

_STRETCH = 4096  # entries that are counted together


def csr_row_index(
    count: int,
    chosen: Indices,
    indptr: Indices,
    indices: Indices,
    values: Values,
    out_indices: OutIndices,
    out_values: OutValues,
) -> None:
    starts, out_indptr = selection.measure_rows(indptr, chosen)
    selection.copy_rows(starts, indices, values, 1, (out_indptr, out_indices, out_values))


def csr_column_index1(
    count: int,
    chosen: Indices,
    rows: int,
    columns: int,
    indptr: Indices,
    indices: Indices,
    out_picks: OutIndices,
    out_indptr: OutIndices,
) -> None:
    """The result's row pointers. `out_picks` ends as the running total of each column's uses."""
    uses = out_picks.copy()
    np.add.at(uses, chosen, uses.dtype.type(1))
    _add_up_uses(rows, indptr, len(indices) + rows, indptr, indices, uses, out_indptr[1:])
    running_total(out_indptr[1:], out_indptr)
    uses.cumsum(out=out_picks)


def csr_column_index2(
    order: Indices,
    picks: Indices,
    nnz: int,
    indices: Indices,
    values: Values,
    out_indices: OutIndices,
    out_values: OutValues,
) -> None:
    """Column `j` goes to the columns `order[picks[j - 1]:picks[j]]`."""
    uses = np.diff(picks, prepend=picks.dtype.type(0))
    places = np.append(order, order.dtype.type(0))  # a column that is not used reads one too
    stretches = np.append(np.arange(0, nnz, _STRETCH), nnz).astype(indices.dtype)
    slots, count = np.zeros_like(stretches), len(stretches) - 1
    _add_up_uses(count, stretches, nnz, stretches, indices, uses, slots[1:])
    out = slots.cumsum(out=slots), out_indices, as_bits(out_values)
    source = stretches, indices, as_bits(values)
    _copy_columns(count, None, 3 * nnz, source, uses, picks, places, out)


def get_csr_submatrix(
    rows: int,
    columns: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    top: int,
    bottom: int,
    left: int,
    right: int,
) -> tuple[Array, Array, Array]:
    own, edges = indptr[top : bottom + 1], (int(left), int(right))
    first, last = int(own[0]), int(own[-1])
    if edges == (0, columns):
        return own - own[0], indices[first:last].copy(), values[first:last].copy()
    pattern = (offsets := own - own[0]), indices[first:last]
    launch = len(own) - 1, offsets, 2 * (last - first) + len(own)
    out_indptr = np.empty_like(own)
    _count_between(*launch, pattern, edges, out_indptr[1:])
    running_total(out_indptr[1:], out_indptr)
    nnz = out_indptr[-1]
    out_indices, out_values = np.empty(nnz, indices.dtype), np.empty(nnz, values.dtype)
    source = *pattern, as_bits(values[first:last])
    _copy_between(*launch, source, edges, (out_indptr, out_indices, as_bits(out_values)))
    return out_indptr, out_indices, out_values


@ParallelKernel
def _add_up_uses(items: range, offsets: Array, indices: Array, uses: Array, counts: Array) -> None:
    """Add up the `uses` of the columns in each run of entries."""
    for item in items:
        count = 0
        for entry in range(offsets[item], offsets[item + 1]):
            count += uses[indices[entry]]
        counts[item] = count


@ParallelKernel
def _copy_columns(
    stretches: range, source: CSR, uses: Array, picks: Array, places: Array, out: CSR
) -> None:
    """Copy each entry to the `places` of its column.

    Every entry is written and only a used one is kept, so there is no branch to miss.
    """
    entry, slot = intp(source.indptr[stretches.start]), intp(out.indptr[stretches.start])
    while slot < out.indptr[stretches.stop]:
        column, value = source.indices[entry], source.values[entry]
        count = uses[column]
        first = picks[column] - count
        out.indices[slot], out.values[slot] = places[first], value
        if count > 1:
            for k in range(1, count):
                out.indices[slot + k], out.values[slot + k] = places[first + k], value
        entry, slot = entry + 1, slot + count


@inlined
def _is_between(column: int, edges: tuple[int, int]) -> bool:
    return (edges[0] <= column) & (column < edges[1])


@ParallelKernel
def _count_between(rows: range, matrix: Sparsity, edges: tuple[int, int], counts: Array) -> None:
    """Count each row's entries in a range of columns."""
    indptr, indices = matrix
    for row in rows:
        count = 0
        for entry in range(indptr[row], indptr[row + 1]):
            count += _is_between(indices[entry], edges)
        counts[row] = count


@ParallelKernel
def _copy_between(rows: range, source: CSR, edges: tuple[int, int], out: CSR) -> None:
    """Copy those entries to `out`, whose row pointers are known."""
    for row in rows:
        entry, slot = intp(source.indptr[row]), intp(out.indptr[row])
        while slot < out.indptr[row + 1]:
            column = source.indices[entry]
            out.indices[slot], out.values[slot] = column - edges[0], source.values[entry]
            entry, slot = entry + 1, slot + _is_between(column, edges)
