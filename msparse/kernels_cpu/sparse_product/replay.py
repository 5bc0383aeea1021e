"""A repeated sparse product as a flat list of multiplications, with no loop to mispredict."""

from collections.abc import Callable
from typing import NamedTuple

from msparse._base.arrays import Array, DType, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.compiler.unrolling import in_batches
from msparse.kernels_cpu.matrices import Sparsity, sparsity
from msparse.kernels_cpu.sparse_product.job import Job, Left
from msparse.kernels_cpu.storage import empty

_PRODUCTS_PER_RESULT = 1.5  # which keeps the list in proportion to the result
_SHORT_LOOP = 24  # products for each entry of the left operand


class _Recording(NamedTuple):
    """Step `s` is `out[steps[2, s]] += left[steps[0, s]] * right[steps[1, s]]`."""

    steps: Array
    steps_before: Array  # each row of the product
    indptr: Array  # of the product


def is_worth_recording(job: Job, product: CSRIndex, spare_bytes: int) -> bool:
    most = min(_PRODUCTS_PER_RESULT * product.nnz, _SHORT_LOOP * job.left.nnz)
    step_bytes = 3 * _step_dtype(job, product).itemsize
    return job.products_before[-1] <= min(most, spare_bytes // step_bytes)


def record(job: Job, product: CSRIndex) -> Callable[[Array, Array], Array]:
    """A function from the left and the right values to those of the product."""
    right, count, dtype = job.right, int(job.products_before[-1]), _step_dtype(job, product)
    steps = empty((3, count), dtype)
    slots = job.scratch(right.columns, dtype)
    job.run(_spgemm_record, None, sparsity(right), sparsity(product), slots, steps)
    launch = product.rows, job.products_before, 2 * count + product.rows
    recording = steps, job.products_before, product.indptr

    def replay(left_values: Array, right_values: Array) -> Array:
        out = empty((product.nnz,), left_values.dtype)
        _spgemm_replay(*launch, recording, left_values, right_values, out)
        return out

    return replay


def _step_dtype(job: Job, product: CSRIndex) -> DType:
    return position_dtype(max(job.left.nnz, job.right.nnz, product.nnz))


@ParallelKernel
def _spgemm_record(
    rows: range, worker: int, left: Left, right: Sparsity, out: Sparsity, slots: Array, steps: Array
) -> None:
    """Write the steps of a `_Recording`, for a product with the pattern `out`."""
    step = left.products_before[rows.start]
    for row in rows:
        for slot in range(out.indptr[row], out.indptr[row + 1]):
            slots[worker, out.indices[slot]] = slot
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            inner = left.indices[entry]
            for k in range(right.indptr[inner], right.indptr[inner + 1]):
                steps[0, step], steps[1, step] = entry, k
                steps[2, step] = slots[worker, right.indices[k]]
                step += 1


@in_batches
def _take_steps(step: int, slot: int, steps: Array, left: Array, right: Array, out: Array) -> None:
    out[slot] = multiply_add(left[steps[0, step]], right[steps[1, step]], out[slot])


@ParallelKernel
def _spgemm_replay(
    rows: range, recording: _Recording, left: Array, right: Array, out: Array
) -> None:
    """Compute the product's values from those of its factors, by the recorded steps."""
    steps, before, indptr = recording
    for slot in range(indptr[rows.start], indptr[rows.stop]):
        out[slot] = 0
    _take_steps(steps[2], before[rows.start], before[rows.stop], steps, left, right, out)
