"""From COO to CSR, from CSR to CSC, and from CSR to a dense array."""

from numba import intp

from msparse._base.arrays import Array
from msparse.kernels_cpu import sorting
from msparse.kernels_cpu.compiler.intrinsics import accumulate, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrices import CSR, Entries
from msparse.kernels_cpu.scipy_routines.arguments import Indices, OutIndices, OutValues, Values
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
    entries, out = (indices, as_bits(values)), (out_indices, as_bits(out_values))
    launch = sorting.launch_over(slots, row_indices)
    _place_entries(*launch, bounds, slots, row_indices, entries, out)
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
    _, slots = sorting.transpose_into(indptr, indices, columns, out_indices, *payload)
    _copy_ends(slots, out_indptr)


def _copy_ends(slots: Array, indptr: Array) -> None:
    indptr[0], indptr[1:] = 0, slots[-1]


def csr_todense(
    rows: int, columns: int, indptr: Indices, indices: Indices, values: Values, out: OutValues
) -> None:
    """Add the matrix to `out`."""
    claim_pages(out, len(indices), lambda some: rows_of(some, indptr) * columns + indices[some])
    work = 4 * len(indices) + rows
    _add_to_dense(rows, indptr, work, (indptr, indices, values), out.reshape(rows, columns))


@ParallelKernel
def _place_entries(
    parts: range, bounds: Array, slots: Array, rows: Array, entries: Entries, out: Entries
) -> None:
    """Copy each entry to the next slot of its row."""
    (columns, values), (out_indices, out_values) = entries, out
    for part in parts:
        own, last = slots[part], intp(bounds[part + 1])
        for entry in range(bounds[part], last):
            upcoming = own[rows[min(entry + _AHEAD, last - 1)]]
            prefetch(out_indices, upcoming)
            prefetch(out_values, upcoming)
            row = rows[entry]
            slot = own[row]
            own[row], out_indices[slot], out_values[slot] = slot + 1, columns[entry], values[entry]


@ParallelKernel
def _add_to_dense(rows: range, matrix: CSR, out: Array) -> None:
    """`out += matrix`."""
    for row in rows:
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            column = matrix.indices[entry]
            out[row, column] = accumulate(out[row, column], matrix.values[entry])
