"""Sums, products and comparisons of the entries of two matrices with sorted, distinct columns."""

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse.kernels_cuda.convert import expand_rows, running_total
from msparse.kernels_cuda.matrices import Cells
from msparse.kernels_cuda.runtime import cupy
from msparse.kernels_cuda.selection import locate, true_positions, trues_before
from msparse.kernels_cuda.sorting import gather
from msparse.kernels_cuda.storage import empty, zeros


def merge(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """The union of the entries, and their sums. The values are 1-D and have one dtype."""
    left_slots, shared_before = _slots(left, right)
    right_slots, _ = _slots(right, left)
    indptr = left.indptr.astype(int64) + right.indptr - shared_before[left.indptr]
    nnz = int(indptr[-1])
    indices, sums = empty((nnz,), left.indices.dtype), zeros((nnz,), left_values.dtype)
    if left.nnz:
        indices[left_slots], sums[left_slots] = left.indices, left_values
    if right.nnz:
        indices[right_slots], sums[right_slots] = right.indices, sums[right_slots] + right_values
    return CSRIndex(indptr, indices, left.columns), sums


def intersect(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    """The entries that both have, and their products."""
    left_before, right_before = _slots(left, right)[1], _slots(right, left)[1]
    own, other = (
        true_positions(before[1:] > before[:-1]) for before in (left_before, right_before)
    )
    matrix = CSRIndex(gather(left_before, left.indptr), gather(left.indices, own), left.columns)
    return matrix, gather(left_values, own) * gather(right_values, other)


def compare(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, any_difference: bool
) -> tuple[CSRIndex, Array]:
    """The entries at which `left` is greater, or else differs, and a True for each."""
    union, first = merge(left, left_values, right, cupy.zeros_like(right_values))
    _, second = merge(left, cupy.zeros_like(left_values), right, right_values)
    holds = first != second if any_difference else first > second
    indices = gather(union.indices, true_positions(holds))
    matrix = CSRIndex(trues_before(holds, union.indptr), indices, left.columns)
    return matrix, cupy.ones(len(indices), bool)


def _slots(matrix: CSRIndex, other: CSRIndex) -> tuple[Array, Array]:
    """Where each entry lies in the union, and the running count of those that `other` shares."""
    others_before, is_shared = locate(other, Cells(expand_rows(matrix), matrix.indices, matrix.nnz))
    shared_before = running_total(is_shared)
    return cupy.arange(matrix.nnz) + others_before - shared_before[:-1], shared_before
