"""From COO to CSR, from CSR to CSC, and from CSR to a dense array."""

import numpy as np

from msparse._base.arrays import Array
from msparse.kernels_cpu import sorting
from msparse.kernels_cpu.compiler.intrinsics import accumulate, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.scipy_routines.arguments import (
    CSRArrays,
    Indices,
    OutIndices,
    OutValues,
    Values,
)
from msparse.kernels_cpu.scipy_routines.pages import claim_pages, rows_of
from msparse.kernels_cpu.storage import as_bits

_AHEAD = 16  # entries


def coo_tocsr(
    rows: int,
    columns: int,
    nnz: int,
    row_indices: Indices,
    indices: Indices,
    values: Values,
    out_indptr: OutIndices,
    out_indices: OutIndices,
    out_values: OutValues,
) -> None:
    bounds = sorting.split(nnz, rows)
    _, slots = sorting.allot_slots(row_indices, rows, bounds)
    entries = row_indices, indices, as_bits(values)
    launch = sorting.launch_over(slots, row_indices)
    _place_entries(*launch, bounds, slots, entries, out_indices, as_bits(out_values))
    _copy_ends(slots, out_indptr)


def csr_tocsc(
    rows: int,
    columns: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    out_indptr: OutIndices,
    out_indices: OutIndices,
    out_values: OutValues,
) -> None:
    payload = as_bits(values), as_bits(out_values)
    _copy_ends(
        sorting.transpose_into(indptr, indices, columns, out_indices, *payload)[1], out_indptr
    )


def _copy_ends(slots: Array, indptr: Array) -> None:
    indptr[0], indptr[1:] = 0, slots[-1]


def csr_todense(
    rows: int, columns: int, indptr: Indices, indices: Indices, values: Values, out: OutValues
) -> None:
    """It adds to `out`."""
    claim_pages(out, len(indices), lambda some: rows_of(some, indptr) * columns + indices[some])
    work = 4 * len(indices) + rows
    _add_to_dense(
        rows, indptr, work, CSRArrays(indptr, indices, values), out.reshape(rows, columns)
    )


@ParallelKernel
def _place_entries(
    worker: int,
    start: int,
    stop: int,
    bounds: Array,
    slots: Array,
    entries: tuple[Array, Array, Array],
    out_indices: Array,
    out_values: Array,
) -> None:
    rows, columns, values = entries
    for part in range(start, stop):
        own, last = slots[part], np.intp(bounds[part + 1])
        for entry in range(bounds[part], last):
            upcoming = own[rows[min(entry + _AHEAD, last - 1)]]
            prefetch(out_indices, upcoming)
            prefetch(out_values, upcoming)
            row = rows[entry]
            slot = own[row]
            own[row], out_indices[slot], out_values[slot] = slot + 1, columns[entry], values[entry]


@ParallelKernel
def _add_to_dense(worker: int, start: int, stop: int, matrix: CSRArrays, out: Array) -> None:
    for row in range(start, stop):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            column = matrix.indices[entry]
            out[row, column] = accumulate(out[row, column], matrix.values[entry])
