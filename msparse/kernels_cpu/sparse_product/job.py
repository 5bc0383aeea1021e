"""A sparse product's two patterns, and how its rows are shared among threads."""

from typing import Any, NamedTuple, Self

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE
from msparse.kernels_cpu.compiler.jit import ParallelKernel, worker_count


class Job(NamedTuple):
    """A product's two patterns, and the multiplications before each of its rows."""

    left: CSRIndex
    right: CSRIndex
    products_before: Array
    work: int
    threads: int

    @classmethod
    def of(cls, left: CSRIndex, right: CSRIndex, products_before: Array) -> Self:
        work = 4 * int(products_before[-1]) + left.nnz + left.rows
        return cls(left, right, products_before, work, worker_count(work))

    def run(self, kernel: ParallelKernel, *arguments: Any) -> None:
        """Launch a kernel over the rows, with the left pattern as its first two arguments."""
        launch = self.left.rows, self.products_before, self.work
        kernel(*launch, self.left.indptr, self.left.indices, *arguments, threads=self.threads)

    def scratch(self, length: int, dtype: Any) -> Array:
        """A row of zeros for each thread, with a cache line to spare."""
        return np.zeros((self.threads, length + CACHE_LINE), dtype)


def longest_row(matrix: CSRIndex) -> int:
    return int(np.diff(matrix.indptr).max(initial=0))
