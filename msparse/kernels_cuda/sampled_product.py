"""Products computed only at the entries of a pattern: what the gradient of stored values needs.

Each entry has its own group of lanes, so long rows of the pattern need no balancing.
"""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.convert import expand_rows
from msparse.kernels_cuda.runtime import cuda, kernel, kernel_factory, launch
from msparse.kernels_cuda.storage import empty, flat
from msparse.kernels_cuda.warp import group_sum_for, lanes_for, lower_bound, total_dtype

_COLUMNS_PER_LANE = 4  # so that a lane has several loads in flight, and the shuffles are fewer


def sddmm(mask: CSRIndex, left: Array, right: Array) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`."""
    width, out = left.shape[1], empty((mask.nnz,), left.dtype)
    lanes = lanes_for(-(-width // _COLUMNS_PER_LANE))
    operands = mask.plan(expand_rows), mask.indices, flat(left), flat(right), width, out
    launch(_sampling_kernel(out.dtype, lanes), mask.nnz * lanes, *operands)
    return out


def masked_product(
    mask: CSRIndex, left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`, for two sparse matrices.

    Row i of `left` is sorted, and stores every column that row j of `right` does.
    """
    out = empty((mask.nnz,), left_values.dtype)
    lanes = lanes_for(right.nnz // max(right.rows, 1))
    arrays = mask.plan(expand_rows), mask.indices, left.indptr, left.indices, flat(left_values)
    others = right.indptr, right.indices, flat(right_values), out
    launch(_masked_kernel(out.dtype, lanes), mask.nnz * lanes, *arrays, *others)
    return out


@kernel_factory
def _sampling_kernel(dtype: DType, lanes: int) -> Any:
    Element, Total, Index = dtype.type, total_dtype(dtype).type, np.uint64
    group_sum = group_sum_for(total_dtype(dtype), lanes)
    lane_bits, stride = lanes.bit_length() - 1, lanes * _COLUMNS_PER_LANE

    @kernel
    def sample(
        rows: Array, columns: Array, left: Array, right: Array, width: int, out: Array
    ) -> None:
        thread = np.int64(cuda.grid(1))
        entry, lane = thread >> lane_bits, thread & (lanes - 1)
        total = Total(0)
        if entry < len(out):
            left_start = np.int64(rows[Index(entry)]) * width
            right_start = np.int64(columns[Index(entry)]) * width
            for first_column in range(lane, width, stride):
                for slot in range(_COLUMNS_PER_LANE):
                    column = first_column + slot * lanes
                    if column < width:
                        own = Total(left[Index(left_start + column)])
                        total += own * Total(right[Index(right_start + column)])
        total = group_sum(total)
        if entry < len(out) and lane == 0:
            out[Index(entry)] = Element(total)

    return sample


@kernel_factory
def _masked_kernel(dtype: DType, lanes: int) -> Any:
    Total, group_sum = dtype.type, group_sum_for(dtype, lanes)

    @kernel
    def multiply_masked(
        rows: Array,
        columns: Array,
        left_indptr: Array,
        left_indices: Array,
        left_values: Array,
        right_indptr: Array,
        right_indices: Array,
        right_values: Array,
        out: Array,
    ) -> None:
        entry, lane = cuda.grid(1) // lanes, cuda.threadIdx.x % lanes
        total = Total(0)
        if entry < len(out):
            row, other_row = rows[entry], columns[entry]
            match, last = int(left_indptr[row]), left_indptr[row + 1]
            for k in range(right_indptr[other_row] + lane, right_indptr[other_row + 1], lanes):
                match = lower_bound(left_indices, match, last, right_indices[k])
                total += left_values[match] * right_values[k]
        total = group_sum(total)
        if entry < len(out) and lane == 0:
            out[entry] = total

    return multiply_masked
