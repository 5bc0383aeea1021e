"""Products computed only at the entries of a pattern: what the gradient of stored values needs.

Each group of lanes has the same number of entries, so long rows of the pattern need no balancing.
"""

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.compiler.intrinsics import copy_vector, registers
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.convert import expand_rows
from msparse.kernels_cuda.matrices import Cells, Heads, Matrix, heads_of, matrix_of
from msparse.kernels_cuda.runtime import cuda
from msparse.kernels_cuda.storage import contiguous, empty
from msparse.kernels_cuda.warp import (
    adjacent_for,
    group_sum_for,
    lanes_for,
    lower_bound,
    total_dtype,
)

_RUN = 8  # neighbouring entries, which share the loads of their left row if they have the same
_COLUMNS_PER_LANE = 8  # so that the shuffles are few beside the multiplications


def sddmm(mask: CSRIndex, left: Array, right: Array) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`."""
    return _sample(mask, None, left, right)


def sddmm_by_head(mask: CSRIndex, left: Array, right: Array, count: int) -> Array:
    """`sddmm` in a column for each of `count` heads. An operand that is 2-D serves them all."""
    return _sample(mask, None, left, right, count).reshape(mask.nnz, count)


def winners_sddmm(mask: CSRIndex, winners: Array, left: Array, right: Array) -> Array:
    """For each entry (i, j), the sum of `left[i] * right[j]` over the columns that it won."""
    return _sample(mask, contiguous(winners), left, right)


def _sample(
    mask: CSRIndex, winners: Array | None, left: Array, right: Array, count: int = 1
) -> Array:
    width, out = left.shape[-1], empty((mask.nnz * count,), left.dtype)
    heads = heads_of(count, left, right) if count > 1 else None
    lanes = lanes_for(-(-width // _COLUMNS_PER_LANE))
    adjacent = adjacent_for(out.dtype, width)
    factors = _aligned(left, adjacent), _aligned(right, adjacent)
    _sampling_kernel(out.dtype, lanes, adjacent).launch(
        -(-mask.nnz // _RUN) * count * lanes, _cells_of(mask), *factors, width, winners, heads, out
    )
    return out


def _aligned(dense: Array, adjacent: int) -> Array:
    """Narrower loads would save the copy, but the order of a sum would depend on an address."""
    dense = contiguous(dense)
    return dense.copy() if dense.data.ptr % (adjacent * dense.itemsize) else dense


def masked_product(
    mask: CSRIndex, left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`, for two sparse matrices.

    The rows of both are sorted and free of duplicates.
    """
    out = empty((mask.nnz,), left_values.dtype)
    lanes = lanes_for(right.nnz // max(right.rows, 1))
    factors = matrix_of(left, left_values), matrix_of(right, right_values)
    _masked_kernel(out.dtype, lanes).launch(mask.nnz * lanes, _cells_of(mask), *factors, out)
    return out


def _cells_of(mask: CSRIndex) -> Cells:
    return Cells(mask.plan(expand_rows), mask.indices, mask.nnz)


@kernel_factory
def _sampling_kernel(dtype: DType, lanes: int, adjacent: int) -> Kernel:
    Element, Total = dtype.type, total_dtype(dtype).type
    group_sum, run_terms = group_sum_for(total_dtype(dtype)), _RUN * adjacent

    @Kernel
    def sddmm(
        cells: Cells,
        left: Array,
        right: Array,
        width: int,
        winners: Array | None,
        heads: Heads | None,
        out: Array,
    ) -> None:
        """For each cell (i, j), add up `left[i] * right[j]`, or only the columns that it won."""
        group, lane = divmod(cuda.grid(1), lanes)
        count, head, left_base, right_base = 1, 0, 0, 0
        if heads is not None:
            count = heads.size
            group, head = divmod(group, count)
            left_base, right_base = head * heads.left_step, head * heads.right_step
        first, totals = group * _RUN, registers(Total, _RUN)
        left_starts, right_starts = registers(np.int64, _RUN), registers(np.int64, _RUN)
        for member in range(_RUN):
            entry = min(first + member, cells.size - 1)  # so that every run can be loaded whole
            left_starts[member] = left_base + cells.rows[entry] * width
            right_starts[member] = right_base + cells.columns[entry] * width
            totals[member] = Total(0)

        lefts, rights = registers(Element, adjacent), registers(Element, run_terms)
        column = lane * adjacent
        while column < width:
            for member in range(_RUN):
                start = right_starts[member] + column
                copy_vector(rights, member * adjacent, right, start, adjacent)
            for member in range(_RUN):
                own = left_starts[member] + column
                if member == 0 or left_starts[member] != left_starts[member - 1]:
                    copy_vector(lefts, 0, left, own, adjacent)
                for slot in range(adjacent):
                    term = Total(rights[member * adjacent + slot])
                    if winners is None or winners[own + slot] == first + member:
                        totals[member] += Total(lefts[slot]) * term
            column += lanes * adjacent

        for member in range(_RUN):
            total = group_sum(totals[member], lanes)
            if lane == 0 and first + member < cells.size:
                out[(first + member) * count + head] = Element(total)

    return sddmm


@kernel_factory
def _masked_kernel(dtype: DType, lanes: int) -> Kernel:
    Element, Total = dtype.type, total_dtype(dtype).type
    group_sum = group_sum_for(total_dtype(dtype))

    @Kernel
    def masked_product(cells: Cells, left: Matrix, right: Matrix, out: Array) -> None:
        """For each cell (i, j), add up `left[i] * right[j]`. Lanes search the left row."""
        entry, lane = divmod(cuda.grid(1), lanes)
        total = Total(0)
        if entry < cells.size:
            row, other_row = cells.rows[entry], cells.columns[entry]
            match, last = int(left.indptr[row]), left.indptr[row + 1]
            for k in range(right.indptr[other_row] + lane, right.indptr[other_row + 1], lanes):
                match = lower_bound(left.indices, match, last, right.indices[k])
                if match < last and left.indices[match] == right.indices[k]:
                    total += Total(left.values[match]) * Total(right.values[k])
        total = group_sum(total, lanes)
        if entry < cells.size and lane == 0:
            out[entry] = Element(total)

    return masked_product
