"""A repeated sparse product as a flat list of multiplications, with no loop to mispredict."""

from collections.abc import Callable
from typing import Any

from msparse._base.arrays import Array, DType, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.compiler.unrolling import in_batches
from msparse.kernels_cpu.sparse_product.job import Job
from msparse.kernels_cpu.storage import empty

_PRODUCTS_PER_RESULT = 1.5  # which keeps the list in proportion to the result
_SHORT_LOOP = 24  # products for each entry of the left operand


def is_worth_recording(job: Job, product: CSRIndex, spare_bytes: int) -> bool:
    most = min(_PRODUCTS_PER_RESULT * product.nnz, _SHORT_LOOP * job.left.nnz)
    step_bytes = 3 * _step_dtype(job, product).itemsize
    return job.products_before[-1] <= min(most, spare_bytes // step_bytes)


def record(job: Job, product: CSRIndex) -> Callable[[Array, Array], Array]:
    """A function from the left and the right values to those of the product."""
    right, count, dtype = job.right, int(job.products_before[-1]), _step_dtype(job, product)
    steps = empty((3, count), dtype)
    patterns = right.indptr, right.indices, product.indptr, product.indices
    job.run(
        _spgemm_record, *patterns, job.products_before, job.scratch(right.columns, dtype), steps
    )
    launch = product.rows, job.products_before, 2 * count + product.rows

    def replay(left_values: Array, right_values: Array) -> Array:
        out = empty((product.nnz,), left_values.dtype)
        _spgemm_replay(
            *launch, job.products_before, product.indptr, steps, left_values, right_values, out
        )
        return out

    return replay


def _step_dtype(job: Job, product: CSRIndex) -> DType:
    return position_dtype(max(job.left.nnz, job.right.nnz, product.nnz))


@ParallelKernel
def _spgemm_record(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    right_indptr: Array,
    right_indices: Array,
    out_indptr: Array,
    out_indices: Array,
    products_before: Array,
    slots: Array,
    steps: Array,
) -> None:
    step = products_before[start]
    for row in range(start, stop):
        for slot in range(out_indptr[row], out_indptr[row + 1]):
            slots[worker, out_indices[slot]] = slot
        for entry in range(indptr[row], indptr[row + 1]):
            for k in range(right_indptr[indices[entry]], right_indptr[indices[entry] + 1]):
                steps[0, step], steps[1, step] = entry, k
                steps[2, step] = slots[worker, right_indices[k]]
                step += 1


@in_batches
def _take_steps(step: int, slot: int, operands: Any) -> None:
    steps, left, right, out = operands
    out[slot] = multiply_add(left[steps[0, step]], right[steps[1, step]], out[slot])


@ParallelKernel
def _spgemm_replay(
    worker: int,
    start: int,
    stop: int,
    products_before: Array,
    out_indptr: Array,
    steps: Array,
    left: Array,
    right: Array,
    out: Array,
) -> None:
    for slot in range(out_indptr[start], out_indptr[stop]):
        out[slot] = 0
    _take_steps(steps[2], products_before[start], products_before[stop], (steps, left, right, out))
