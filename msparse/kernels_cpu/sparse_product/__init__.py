"""Sparse matrix times sparse matrix (SpGEMM), row by row as in Gustavson's algorithm.

One pass counts each row. A second lists its columns in order, and adds up its values.
"""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.memory import host_room
from msparse._base.product_size import require_entries, require_product_room
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.jit import worker_count
from msparse.kernels_cpu.selection import take_rows
from msparse.kernels_cpu.sparse_product import long_rows, replay, short_rows
from msparse.kernels_cpu.sparse_product.job import Job, job_of, without_unused_rows
from msparse.kernels_cpu.sparse_product.values import add_values
from msparse.kernels_cpu.stand_ins import arithmetic
from msparse.kernels_cpu.storage import contiguous, empty

_MOST_SORTED, _MOST_SORTED_IF_SCATTERED = 96, 2000  # terms in a row
_SAMPLE_ENTRIES, _SCATTERED_SHARE = 4096, 0.85


@deferring(arithmetic.spgemm)
def spgemm(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, entry_bytes: int
) -> tuple[CSRIndex, Array]:
    """The product, with sorted rows, if there is room for `entry_bytes` for each of its entries.

    Scratch space is a dense row or two for each thread, or four if the product is larger than that.
    """
    job = _divided(job_of(left, right))
    if job.has_long_rows:
        job, right_values = without_unused_rows(job, right_values)
    _require_room(job, entry_bytes)
    counts = _count_columns(job)
    nnz = int(np.cumsum(counts, out=counts)[-1])
    require_entries(nnz, entry_bytes)
    product = CSRIndex(counts, empty((nnz,), right.indices.dtype), right.columns)
    job, values = job.for_result(nnz), empty((nnz,), left_values.dtype)
    for strategy in _strategies(job):
        strategy.fill(job, contiguous(left_values), contiguous(right_values), product, values)
    return product, values


def bind_spgemm(
    left: CSRIndex, right: CSRIndex, product: CSRIndex, spare_bytes: int
) -> Callable[[Array, Array], Array]:
    """A function from the factors' values to the product's, which holds up to `spare_bytes`."""
    job = job_of(left, right)
    if replay.is_worth_recording(job, product, spare_bytes):
        multiply = replay.record(job, product)
        return lambda first, second: multiply(contiguous(first), contiguous(second))

    def add_up(first: Array, second: Array) -> Array:
        out, again = empty((product.nnz,), first.dtype), Job.of(left, right, job.products_before)
        add_values(again.for_result(len(out)), contiguous(first), contiguous(second), product, out)
        return out

    return add_up


def _divided(job: Job) -> Job:
    """Sorting costs more for each term than bitmaps do, unless their words are nearly empty."""
    sample = job.right.indices[job.right.nnz // 2 :][:_SAMPLE_ENTRIES] >> 6
    is_scattered = np.count_nonzero(np.diff(sample)) > _SCATTERED_SHARE * len(sample)
    limit = _MOST_SORTED_IF_SCATTERED if is_scattered else _MOST_SORTED
    longest = int(np.diff(job.products_before).max(initial=0))
    if longest > limit:
        return job._replace(most_sorted=limit)
    return job._replace(most_sorted=longest, has_long_rows=False, threads=worker_count(job.work))


def _strategies(job: Job) -> list[ModuleType]:
    return [long_rows, short_rows] if job.has_long_rows else [short_rows]


def _count_columns(job: Job) -> Array:
    """A 0, and then the entries in each row of the product."""
    counts = empty(job.products_before.shape, job.products_before.dtype)
    counts[0] = 0
    for strategy in _strategies(job):
        strategy.count_columns(job, counts[1:])
    return counts


def _require_room(job: Job, entry_bytes: int) -> None:
    def count_rows(rows: Array) -> Array:
        sample, _ = take_rows(job.left, job.left.indices[:, None], rows)
        return _count_columns(_divided(job_of(sample, job.right)))[1:]

    if int(job.products_before[-1]) * entry_bytes > (room := host_room()):
        most = np.minimum(np.diff(job.products_before), job.right.columns)
        require_product_room(most, count_rows, entry_bytes, room)
