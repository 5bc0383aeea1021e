"""Sparse matrix times dense vector: several lanes read a row, and shuffles add up their sums."""

import functools
from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType, Scale
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.row_splitting import Pieces, Terms, Uses, run_in_pieces, store_for
from msparse.kernels_cuda.runtime import cuda, kernel, kernel_factory, launch
from msparse.kernels_cuda.storage import flat
from msparse.kernels_cuda.warp import group_sum_for, lanes_for, total_dtype

_ENTRIES_PER_LANE = 2  # in a row of average length
_STEPS_PER_PIECE = 16


def mv(
    matrix: CSRIndex, values: Array, order: Array | None, x: Array, out: Array, scale: Scale
) -> None:
    """`out = alpha * matrix @ x + beta * out`, where the matrix holds `values[order]`."""
    add_up_rows(matrix, Terms(flat(values), order, matrix.indices, flat(x)), out, scale)


def optimized_mv(matrix: CSRIndex, values: Array) -> BoundMV:
    """`mv` bound to a matrix. CSR is already the layout that these kernels read best."""
    return functools.partial(mv, matrix, values, None)


def add_up_rows(matrix: CSRIndex, terms: Terms, out: Array, scale: Scale) -> None:
    def stage(pieces: Pieces, terms: Terms, partial: Array | None, alpha: Any, beta: Any) -> None:
        count = len(pieces.offsets) - 1
        lanes = _lanes_for(pieces.entries, count)
        multiply = _vector_kernel(out.dtype, lanes, Uses.of(pieces, terms))
        launch(multiply, count * lanes, *pieces[:2], *terms, partial, out, alpha, beta)

    length = _STEPS_PER_PIECE * _lanes_for(matrix.nnz, matrix.rows)
    run_in_pieces(stage, matrix, length, terms, out, scale)


def _lanes_for(entries: int, rows: int) -> int:
    """A power of two that leaves few lanes idle in a row of average length."""
    return lanes_for(-(-entries // (_ENTRIES_PER_LANE * max(rows, 1))))


@kernel_factory
def _vector_kernel(dtype: DType, lanes: int, uses: Uses) -> Any:
    Total, Index = total_dtype(dtype).type, np.uint64  # signed subscripts are tested for wrapping
    has_targets, has_values, has_order, has_indices = uses
    group_sum, store = group_sum_for(total_dtype(dtype), lanes), store_for(dtype, has_targets)
    lane_bits, step = lanes.bit_length() - 1, Index(lanes)

    @kernel
    def multiply(
        offsets: Array,
        targets: Array,
        values: Array,
        order: Array,
        indices: Array,
        x: Array,
        partial: Array,
        out: Array,
        alpha: Any,
        beta: Any,
    ) -> None:
        thread = np.int64(cuda.grid(1))
        piece, lane = thread >> lane_bits, thread & (lanes - 1)
        has_piece = piece < len(offsets) - 1
        total = Total(0)
        if has_piece:
            entry, last = Index(offsets[Index(piece)] + lane), Index(offsets[Index(piece + 1)])
            while entry < last:
                term = Total(x[Index(indices[entry]) if has_indices else entry])
                if has_values:
                    term = Total(values[Index(order[entry]) if has_order else entry]) * term
                total += term
                entry += step
        total = group_sum(total)
        if has_piece and lane == 0:
            store(total, piece, 0, 1, targets, partial, out, alpha, beta)

    return multiply
