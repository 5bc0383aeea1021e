"""Sparse matrix times sparse matrix: count each row, then list its columns and add its values."""

import numpy as np

from msparse._arrays import Array, Structure
from msparse._memory import require_memory
from msparse.kernels_cpu import product_replay, short_product, word_product
from msparse.kernels_cpu.jit import ParallelKernel
from msparse.kernels_cpu.product_values import Job, add_values
from msparse.kernels_cpu.storage import contiguous, empty

_SHORT_ROW = 64  # products, on average


def spgemm(
    left: Structure, left_values: Array, right: Structure, right_values: Array
) -> tuple[Structure, Array]:
    """The product, with sorted rows. Scratch space is a dense row or two for each thread."""
    entry_bytes = left_values.itemsize + right.indices.itemsize
    products_before, counts = _cost(left, right)
    # Counting a result that is far too large would itself take long.
    require_memory(int(counts.sum()) * entry_bytes, "even the least that this product can store")

    job = Job.of(left, right, products_before)
    strategy = short_product if products_before[-1] <= _SHORT_ROW * left.rows else word_product
    strategy.count_columns(job, counts[1:])
    nnz = int(np.cumsum(counts, out=counts)[-1])
    require_memory(nnz * entry_bytes, f"a product with {nnz:,} stored entries")
    product = Structure(counts, empty((nnz,), right.indices.dtype), right.columns)
    return product, strategy.fill(job, contiguous(left_values), contiguous(right_values), product)


def spgemm_values(
    left: Structure, left_values: Array, right: Structure, right_values: Array, product: Structure
) -> Array:
    """The values of a product whose structure `spgemm` has found before."""
    factors, plans = (contiguous(left_values), contiguous(right_values)), product.plans
    if "products before" not in plans:
        plans["products before"] = _cost(left, right)[0]
    job = Job.of(left, right, plans["products before"])
    if not product_replay.is_worth_recording(job, product):
        return add_values(job, *factors, product)
    if "replay" not in plans:
        plans["replay"] = product_replay.record(job, product)
    out = empty((product.nnz,), left_values.dtype)
    plans["replay"](*factors, out)
    return out


def _cost(left: Structure, right: Structure) -> tuple[Array, Array]:
    """The multiplications before each row, and a 0 followed by each row's fewest entries."""
    products, least_entries = (empty((left.rows + 1,), np.dtype(np.int64)) for _ in range(2))
    products[0] = least_entries[0] = 0
    operands = left.indptr, left.indices, right.indptr
    _estimate(left.rows, left.indptr, left.nnz, *operands, products[1:], least_entries[1:])
    return np.cumsum(products, out=products), least_entries


@ParallelKernel
def _estimate(
    worker: int,
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    right_indptr: Array,
    products: Array,
    least_entries: Array,
) -> None:
    for row in range(start, stop):
        total = longest = 0
        for entry in range(indptr[row], indptr[row + 1]):
            length = right_indptr[indices[entry] + 1] - right_indptr[indices[entry]]
            total, longest = total + length, max(longest, length)
        products[row], least_entries[row] = total, longest
