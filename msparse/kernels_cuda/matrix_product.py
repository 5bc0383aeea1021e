"""Sparse matrix times dense matrix.

A group of lanes owns a tile of an output row, with neighbouring lanes on neighbouring columns so
that their reads coalesce. The group loads a run of entries at once and shares them by shuffles.
"""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType, Scale
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.row_splitting import Pieces, Terms, Uses, run_in_pieces, store_for
from msparse.kernels_cuda.runtime import WARP, cuda, kernel, kernel_factory, launch
from msparse.kernels_cuda.storage import flat
from msparse.kernels_cuda.warp import group_mask, shuffle_for, total_dtype

_PIECE_LENGTH = 128
_BATCH = 4  # entries whose dense rows are requested together; also the fewest lanes


def mm(matrix: CSRIndex, values: Array, dense: Array, out: Array, scale: Scale) -> None:
    """`out = alpha * matrix @ dense + beta * out`, all in one dtype, for two columns or more."""
    add_up_wide_rows(matrix, Terms(flat(values), None, matrix.indices, flat(dense)), out, scale)


def add_up_wide_rows(matrix: CSRIndex, terms: Terms, out: Array, scale: Scale) -> None:
    width = out.shape[1]
    columns_per_lane = 4 if width > 32 else 2 if width > 8 else 1
    lanes = min(max(1 << ((width - 1) // columns_per_lane).bit_length(), _BATCH), WARP)
    tiles = -(-width // (lanes * columns_per_lane))

    def stage(pieces: Pieces, terms: Terms, partial: Array | None, alpha: Any, beta: Any) -> None:
        multiply = _matrix_kernel(out.dtype, lanes, columns_per_lane, Uses.of(pieces, terms))
        threads = (len(pieces.offsets) - 1) * tiles * lanes
        operands = terms.values, terms.indices, terms.dense, partial, flat(out)
        launch(multiply, threads, *pieces[:2], *operands, width, tiles, alpha, beta)

    run_in_pieces(stage, matrix, _PIECE_LENGTH, terms, out, scale)


@kernel_factory
def _matrix_kernel(dtype: DType, lanes: int, columns_per_lane: int, uses: Uses) -> Any:
    Total, Index = total_dtype(dtype).type, np.uint64  # signed subscripts are tested for wrapping
    has_targets, has_values, _, has_indices = uses
    shuffle, store = shuffle_for(total_dtype(dtype)), store_for(dtype, has_targets)
    lane_bits = lanes.bit_length() - 1

    @kernel
    def multiply(
        offsets: Array,
        targets: Array,
        values: Array,
        indices: Array,
        dense: Array,
        partial: Array,
        out: Array,
        width: int,
        tiles: int,
        alpha: Any,
        beta: Any,
    ) -> None:
        thread = np.int64(cuda.grid(1))
        group, lane = thread >> lane_bits, thread & (lanes - 1)
        piece, first_column = group, lane
        if tiles > 1:  # dividing is slow, and one tile is the usual case
            piece = group // tiles
            first_column += (group - piece * tiles) * lanes * columns_per_lane
        if piece >= len(offsets) - 1:
            return
        mask, first_lane = group_mask(lanes), cuda.laneid & -lanes
        terms = cuda.local.array((_BATCH, columns_per_lane), Total)
        totals = cuda.local.array(columns_per_lane, Total)
        for slot in range(columns_per_lane):
            totals[slot] = Total(0)

        run, last = np.int64(offsets[Index(piece)]), np.int64(offsets[Index(piece + 1)])
        while run < last:
            own_entry = Index(min(run + lane, last - 1))
            own_start = np.int64(indices[own_entry] if has_indices else own_entry) * width
            own_value = Total(values[own_entry]) if has_values else Total(1)
            count = min(int(last - run), lanes)
            for batch in range(0, count, _BATCH):
                for member in range(_BATCH):
                    start = cuda.shfl_sync(mask, own_start, first_lane + batch + member)
                    for slot in range(columns_per_lane):
                        column = min(first_column + slot * lanes, width - 1)
                        terms[member, slot] = Total(dense[Index(start + column)])
                cuda.syncwarp(mask)  # or the assembler makes each load wait for the one before
                for member in range(_BATCH):
                    source = first_lane + batch + member
                    value = shuffle(mask, own_value, source) if has_values else own_value
                    if batch + member < count:
                        for slot in range(columns_per_lane):
                            term = terms[member, slot]
                            totals[slot] += value * term if has_values else term
            run += lanes

        for slot in range(columns_per_lane):
            column = first_column + slot * lanes
            if column < width:
                store(totals[slot], piece, column, width, targets, partial, out, alpha, beta)

    return multiply
