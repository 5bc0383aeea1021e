"""Counting the threads that a twin can use, and the entries before each row."""

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.jit import ParallelKernel, worker_count

_ROW_WORK = 8  # for each column of the scratch rows, in multiply-adds


def workers_with_rows(work: int, columns: int, entries: int | None = None) -> int:
    """The threads for a launch in which each needs dense rows, which its share must outweigh."""
    return min(worker_count(work, columns, entries), work // (_ROW_WORK * columns + 1) + 1)


def running_total(lengths: Array, indptr: Array) -> None:
    """Row pointers from the rows' lengths. NumPy's `cumsum` is several times slower."""
    _add_up_lengths(len(lengths), None, 0, lengths, indptr)


@ParallelKernel
def _add_up_lengths(rows: range, lengths: Array, indptr: Array) -> None:
    """`indptr[1:] = cumsum(lengths)`. One thread does all."""
    indptr[0] = total = 0
    for row in rows:
        total += lengths[row]
        indptr[row + 1] = total
