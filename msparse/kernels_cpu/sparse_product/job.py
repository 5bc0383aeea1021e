"""A sparse product's two patterns, and how its rows are shared among threads."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE
from msparse.kernels_cpu.compiler.jit import ParallelKernel, worker_count
from msparse.kernels_cpu.matrices import Sparsity, sparsity
from msparse.kernels_cpu.row_groups import repeating_rows
from msparse.kernels_cpu.selection import take_rows
from msparse.kernels_cpu.sparse_product.bitmap import as_words
from msparse.kernels_cpu.storage import empty

_UNUSED_RATIO = 8  # entries of the right factor for each multiplication


class Left(NamedTuple):
    """The left factor as the kernels take it, with two fields of its `Job`."""

    indptr: Array
    indices: Array
    values: Array  # None in a kernel that only finds the pattern
    products_before: Array
    most_sorted: int


class Job(NamedTuple):
    """A product's two patterns, and the multiplications before each of its rows."""

    left: CSRIndex
    right: CSRIndex
    products_before: Array
    work: int
    threads: int
    most_sorted: int = -1  # rows of up to this many terms are left to `short_rows`
    has_long_rows: bool = True

    @classmethod
    def of(cls, left: CSRIndex, right: CSRIndex, products_before: Array) -> Self:
        work = 4 * int(products_before[-1]) + left.nnz + left.rows
        return cls(left, right, products_before, work, worker_count(work, right.columns))

    def for_result(self, nnz: int) -> Self:
        """This job on no more threads than its factors and result justify a dense row for."""
        if not self.has_long_rows:
            return self
        entries = self.left.nnz + self.right.nnz + nnz
        return self._replace(threads=worker_count(self.work, self.right.columns, entries))

    @property
    def repeats(self) -> Array:
        """Which rows have the columns of the row before, on the left and so in the product."""
        return self.left.plan(repeating_rows, 0)

    def run(self, kernel: ParallelKernel, left_values: Array | None, *arguments: object) -> None:
        """Launch `kernel(rows, worker, left, *arguments)`."""
        before = self.products_before
        left = self.left.indptr, self.left.indices, left_values, before, self.most_sorted
        kernel(self.left.rows, before, self.work, left, *arguments, threads=self.threads)

    def scratch(self, length: int, dtype: DTypeLike) -> Array:
        """A row of zeros for each thread, with a cache line to spare."""
        return np.zeros((self.threads, length + CACHE_LINE), dtype)


def job_of(left: CSRIndex, right: CSRIndex) -> Job:
    products = empty((left.rows + 1,), np.dtype(np.int64))
    products[0] = 0
    _count_products(left.rows, left.indptr, left.nnz, sparsity(left), right.indptr, products[1:])
    return Job.of(left, right, np.cumsum(products, out=products))


def without_unused_rows(job: Job, right_values: Array) -> tuple[Job, Array]:
    """If a product reads little of the right factor, the same product with only the rows it reads.

    Finding the pattern lays out every row of that factor.
    """
    left, right = job.left, job.right
    if _UNUSED_RATIO * int(job.products_before[-1]) >= right.nnz or right.kept(as_words):
        return job, right_values
    chosen, values = take_rows(right, right_values[:, None], left.indices)
    in_order = CSRIndex(left.indptr, np.arange(left.nnz), left.nnz)
    return job._replace(left=in_order, right=chosen), values.reshape(-1)


@ParallelKernel
def _count_products(rows: range, left: Sparsity, right_indptr: Array, products: Array) -> None:
    """Count the multiplications in each row of the product."""
    indptr, indices = left
    for row in rows:
        total = 0
        for entry in range(indptr[row], indptr[row + 1]):
            total += right_indptr[indices[entry] + 1] - right_indptr[indices[entry]]
        products[row] = total
