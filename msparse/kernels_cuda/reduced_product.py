"""Sparse times dense with a mean, maximum or minimum in place of the sum, and their gradients.

The *winner* of a maximum or minimum is the first entry that gives it, or -1 in an empty row.
Neighbouring threads take neighbouring dense columns, so that their reads coalesce.
"""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.convert import expand_rows
from msparse.kernels_cuda.matrix_product import mm
from msparse.kernels_cuda.runtime import cuda, cupy, kernel, kernel_factory, launch
from msparse.kernels_cuda.storage import empty, flat
from msparse.kernels_cuda.warp import group_sum_for, lanes_for


def mean_mm(matrix: CSRIndex, values: Array, dense: Array, out: Array) -> None:
    """`matrix @ dense`, each row over its number of entries. An empty row gives 0."""
    mm(matrix, values, dense, out, None)
    counts = cupy.maximum(matrix.indptr[1:] - matrix.indptr[:-1], 1)
    out /= counts.astype(out.real.dtype)[:, None]


def extreme_mm(
    matrix: CSRIndex, values: Array, dense: Array, is_max: bool, out: Array, winners: Array | None
) -> None:
    """`out[i]` is the extreme of `matrix[i, j] * dense[j]`. NaN wins, and an empty row gives 0."""
    find = _extreme_kernel(out.dtype, is_max, winners is not None)
    operands = matrix.indptr, matrix.indices, flat(values), flat(dense), out.shape[1]
    launch(find, out.size, *operands, flat(out), None if winners is None else flat(winners))


def winners_sddmm(mask: CSRIndex, winners: Array, left: Array, right: Array) -> Array:
    """For each entry (i, j), the sum of `left[i] * right[j]` over the columns that it won."""
    width, out = left.shape[1], empty((mask.nnz,), left.dtype)
    lanes = lanes_for(width)
    operands = mask.plan(expand_rows), mask.indices, flat(winners), flat(left), flat(right)
    launch(_sampling_kernel(out.dtype, lanes), mask.nnz * lanes, *operands, width, out)
    return out


def winners_mm(
    transposed: CSRIndex, values: Array, order: Array, winners: Array, dense: Array
) -> Array:
    """`transposed @ dense`, whose entry k is `order[k]` and counts only in columns that it won."""
    out = empty((transposed.rows, dense.shape[1]), dense.dtype)
    sparse = transposed.indptr, transposed.indices, flat(values), order
    operands = flat(winners), flat(dense), out.shape[1], flat(out)
    launch(_multiplying_kernel(out.dtype), out.size, *sparse, *operands)
    return out


@kernel_factory
def _extreme_kernel(dtype: DType, is_max: bool, has_winners: bool) -> Any:
    Element, Index = dtype.type, np.uint64
    Factor = np.int64 if dtype.kind in "biu" else Element  # cast back, its product wraps

    @kernel
    def find_extremes(
        indptr: Array,
        indices: Array,
        values: Array,
        dense: Array,
        width: int,
        out: Array,
        winners: Array,
    ) -> None:
        element = np.int64(cuda.grid(1))
        if element >= len(out):
            return
        row = element // width
        column, best, winner = element - row * width, Element(0), np.int64(-1)
        for entry in range(indptr[row], indptr[row + 1]):
            source = dense[Index(np.int64(indices[Index(entry)]) * width + column)]
            product = Element(Factor(values[Index(entry)]) * Factor(source))
            is_no_better = product <= best if is_max else product >= best
            if winner < 0 or (best == best and not is_no_better):
                best, winner = product, np.int64(entry)
        out[Index(element)] = best
        if has_winners:
            winners[Index(element)] = winner

    return find_extremes


@kernel_factory
def _sampling_kernel(dtype: DType, lanes: int) -> Any:
    Total, Index, group_sum = dtype.type, np.uint64, group_sum_for(dtype, lanes)
    lane_bits = lanes.bit_length() - 1

    @kernel
    def sample_winners(
        rows: Array,
        columns: Array,
        winners: Array,
        left: Array,
        right: Array,
        width: int,
        out: Array,
    ) -> None:
        thread = np.int64(cuda.grid(1))
        entry, lane = thread >> lane_bits, thread & (lanes - 1)
        total = Total(0)
        if entry < len(out):
            left_start = np.int64(rows[Index(entry)]) * width
            right_start = np.int64(columns[Index(entry)]) * width
            for column in range(lane, width, lanes):
                if winners[Index(left_start + column)] == entry:
                    total += left[Index(left_start + column)] * right[Index(right_start + column)]
        total = group_sum(total)
        if entry < len(out) and lane == 0:
            out[Index(entry)] = total

    return sample_winners


@kernel_factory
def _multiplying_kernel(dtype: DType) -> Any:
    Total, Index = dtype.type, np.uint64

    @kernel
    def multiply_winners(
        indptr: Array,
        indices: Array,
        values: Array,
        order: Array,
        winners: Array,
        dense: Array,
        width: int,
        out: Array,
    ) -> None:
        element = np.int64(cuda.grid(1))
        if element >= len(out):
            return
        row = element // width
        column, total = element - row * width, Total(0)
        for position in range(indptr[row], indptr[row + 1]):
            entry = order[Index(position)]
            source = Index(np.int64(indices[Index(position)]) * width + column)
            if winners[source] == entry:
                total += values[Index(entry)] * dense[source]
        out[Index(element)] = total

    return multiply_winners
