"""Dropping zeros and adding up duplicates, in place."""

from numba import intp

from msparse._base.interrupts import uninterrupted
from msparse.kernels_cpu.compiler.intrinsics import accumulate
from msparse.kernels_cpu.compiler.jit import ParallelKernel, worker_count
from msparse.kernels_cpu.matrices import CSR, CSRArrays
from msparse.kernels_cpu.parts import Starts, fill_in_parts
from msparse.kernels_cpu.scipy_routines.arguments import OutIndices, OutValues


def csr_eliminate_zeros(
    rows: int, columns: int, indptr: OutIndices, indices: OutIndices, values: OutValues
) -> None:
    _compact(_drop_zeros, (indptr, indices, values))


def csr_sum_duplicates(
    rows: int, columns: int, indptr: OutIndices, indices: OutIndices, values: OutValues
) -> None:
    """Duplicates are neighbours, as the rows are sorted."""
    _compact(_add_neighbours, (indptr, indices, values))


@uninterrupted  # the matrix is in pieces until the gaps are closed
def _compact(kernel: ParallelKernel, matrix: CSRArrays) -> None:
    indptr, indices, _ = matrix
    work = 2 * len(indices) + len(indptr)
    fill_in_parts(kernel, worker_count(work), work, matrix)


@ParallelKernel
def _drop_zeros(parts: range, starts: Starts, matrix: CSR) -> None:
    """Move each part's entries that are not zero to its start."""
    indptr, indices, values = matrix
    for part in parts:
        slot = first = starts.slots[part]
        for row in range(starts.rows[part], starts.rows[part + 1]):
            last = intp(indptr[row + 1])
            for entry in range(first, last):
                value = values[entry]
                indices[slot], values[slot] = indices[entry], value
                slot += value != 0
            indptr[row + 1], first = slot, last


@ParallelKernel
def _add_neighbours(parts: range, starts: Starts, matrix: CSR) -> None:
    """Replace each run of entries in one cell by their sum, and move it up within its part."""
    indptr, indices, values = matrix
    for part in parts:
        slot = entry = starts.slots[part]
        for row in range(starts.rows[part], starts.rows[part + 1]):
            last = indptr[row + 1]
            while entry < last:
                column, total = indices[entry], values[entry]
                entry += 1
                while entry < last and indices[entry] == column:
                    total = accumulate(total, values[entry])
                    entry += 1
                indices[slot], values[slot] = column, total
                slot += 1
            indptr[row + 1] = slot
