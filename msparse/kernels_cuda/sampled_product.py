"""Products computed only at the entries of a pattern: what the gradient of stored values needs.

Each entry has its own group of lanes, so long rows of the pattern need no balancing.
"""

from typing import Any

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.compiler.launching import kernel_factory
from msparse.kernels_cuda.convert import expand_rows
from msparse.kernels_cuda.runtime import cuda, kernel
from msparse.kernels_cuda.storage import contiguous, empty
from msparse.kernels_cuda.warp import group_sum_for, lanes_for, lower_bound, total_dtype

_COLUMNS_PER_LANE = 4  # so that a lane has several loads in flight, and the shuffles are fewer


def sddmm(mask: CSRIndex, left: Array, right: Array) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`."""
    return _sample(mask, None, left, right)


def winners_sddmm(mask: CSRIndex, winners: Array, left: Array, right: Array) -> Array:
    """For each entry (i, j), the sum of `left[i] * right[j]` over the columns that it won."""
    return _sample(mask, contiguous(winners), left, right)


def _sample(mask: CSRIndex, winners: Array | None, left: Array, right: Array) -> Array:
    width, out = left.shape[1], empty((mask.nnz,), left.dtype)
    lanes = lanes_for(-(-width // _COLUMNS_PER_LANE))
    entries = mask.plan(expand_rows), mask.indices, mask.nnz
    operands = winners, contiguous(left), contiguous(right), width, out
    _sampling_kernel(out.dtype, lanes).launch(mask.nnz * lanes, *entries, *operands)
    return out


def masked_product(
    mask: CSRIndex, left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`, for two sparse matrices.

    The rows of both are sorted and free of duplicates.
    """
    out = empty((mask.nnz,), left_values.dtype)
    lanes = lanes_for(right.nnz // max(right.rows, 1))
    _masked_kernel(out.dtype, lanes).launch(
        mask.nnz * lanes,
        *(mask.plan(expand_rows), mask.indices, mask.nnz),
        *(left.indptr, left.indices, contiguous(left_values)),
        *(right.indptr, right.indices, contiguous(right_values)),
        out,
    )
    return out


@kernel_factory
def _sampling_kernel(dtype: DType, lanes: int) -> Any:
    Element, Total = dtype.type, total_dtype(dtype).type
    group_sum, stride = group_sum_for(total_dtype(dtype)), lanes * _COLUMNS_PER_LANE

    @kernel
    def sddmm(
        rows: Array,
        columns: Array,
        entries: int,
        winners: Array,
        left: Array,
        right: Array,
        width: int,
        out: Array,
    ) -> None:
        entry, lane = divmod(cuda.grid(1), lanes)
        total = Total(0)
        if entry < entries:
            left_start, right_start = rows[entry] * width, columns[entry] * width
            for first_column in range(lane, width, stride):
                for slot in range(_COLUMNS_PER_LANE):
                    column = first_column + slot * lanes
                    if column < width:
                        own = left_start + column
                        if winners is None or winners[own] == entry:
                            total += Total(left[own]) * Total(right[right_start + column])
        total = group_sum(total, lanes)
        if entry < entries and lane == 0:
            out[entry] = Element(total)

    return sddmm


@kernel_factory
def _masked_kernel(dtype: DType, lanes: int) -> Any:
    Element, Total = dtype.type, total_dtype(dtype).type
    group_sum = group_sum_for(total_dtype(dtype))

    @kernel
    def masked_product(
        rows: Array,
        columns: Array,
        entries: int,
        left_indptr: Array,
        left_indices: Array,
        left_values: Array,
        right_indptr: Array,
        right_indices: Array,
        right_values: Array,
        out: Array,
    ) -> None:
        entry, lane = divmod(cuda.grid(1), lanes)
        total = Total(0)
        if entry < entries:
            row, other_row = rows[entry], columns[entry]
            match, last = int(left_indptr[row]), left_indptr[row + 1]
            for k in range(right_indptr[other_row] + lane, right_indptr[other_row + 1], lanes):
                match = lower_bound(left_indices, match, last, right_indices[k])
                if match < last and left_indices[match] == right_indices[k]:
                    total += Total(left_values[match]) * Total(right_values[k])
        total = group_sum(total, lanes)
        if entry < entries and lane == 0:
            out[entry] = Element(total)

    return masked_product
