"""Dropping zeros and adding up duplicates, in place."""

import numpy as np

from msparse._base.arrays import Array
from msparse._base.interrupts import uninterrupted
from msparse.kernels_cpu.compiler.intrinsics import accumulate
from msparse.kernels_cpu.compiler.jit import ParallelKernel, worker_count
from msparse.kernels_cpu.scipy_routines.arguments import CSRArrays, OutIndices, OutValues
from msparse.kernels_cpu.scipy_routines.parts import fill_in_parts


def csr_eliminate_zeros(
    rows: int, columns: int, indptr: OutIndices, indices: OutIndices, values: OutValues
) -> None:
    _compact(_drop_zeros, CSRArrays(indptr, indices, values))


def csr_sum_duplicates(
    rows: int, columns: int, indptr: OutIndices, indices: OutIndices, values: OutValues
) -> None:
    """Duplicates are neighbours, as the rows are sorted."""
    _compact(_add_neighbours, CSRArrays(indptr, indices, values))


@uninterrupted  # the matrix is in pieces until the gaps are closed
def _compact(kernel: ParallelKernel, matrix: CSRArrays) -> None:
    work = 2 * len(matrix.indices) + len(matrix.indptr)
    fill_in_parts(kernel, worker_count(work), work, matrix.indptr, matrix)


@ParallelKernel
def _drop_zeros(
    worker: int, start: int, stop: int, first_rows: Array, first_slots: Array, matrix: CSRArrays
) -> None:
    indptr, indices, values = matrix
    for part in range(start, stop):
        slot = first = first_slots[part]
        for row in range(first_rows[part], first_rows[part + 1]):
            last = np.intp(indptr[row + 1])
            for entry in range(first, last):
                value = values[entry]
                indices[slot], values[slot] = indices[entry], value
                slot += value != 0
            indptr[row + 1], first = slot, last


@ParallelKernel
def _add_neighbours(
    worker: int, start: int, stop: int, first_rows: Array, first_slots: Array, matrix: CSRArrays
) -> None:
    indptr, indices, values = matrix
    for part in range(start, stop):
        slot = entry = first_slots[part]
        for row in range(first_rows[part], first_rows[part + 1]):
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
