"""Sparse matrix times dense matrix.

A group of lanes owns a tile of an output row. Each lane has up to four adjacent columns, which it
reads with one instruction. The group stages a run of entries in shared memory, from where every
lane reads them four at a time.
"""

import numpy as np

from msparse._base.arrays import Array, DType, Scale, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.compiler.intrinsics import copy_vector, registers, shared
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.matrices import Heads, heads_of
from msparse.kernels_cuda.row_splitting import (
    Factors,
    Output,
    Pieces,
    Terms,
    factors_of,
    looked_up,
    store_for,
    wide_stages,
)
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, device_function
from msparse.kernels_cuda.storage import contiguous
from msparse.kernels_cuda.warp import adjacent_for, group_mask, lanes_for, total_dtype

_BATCH = 4  # entries whose dense rows are requested together; also the fewest lanes


def mm(matrix: CSRIndex, values: Array, dense: Array, out: Array, scale: Scale) -> None:
    """`out = alpha * matrix @ dense + beta * out`, all in one dtype, for two columns or more."""
    terms = Terms(contiguous(dense), matrix.indices, contiguous(values))
    add_up_wide_rows(matrix, terms, out, scale)


def mm_by_head(
    matrix: CSRIndex, values: Array, order: Array | None, dense: Array, out: Array, scale: Scale
) -> None:
    """`mm` into each `out[head]`, with `values[order, head]`, and `dense[head]` if that is 3-D."""
    terms = Terms(contiguous(dense), matrix.indices, contiguous(values), order)
    add_up_wide_rows(matrix, terms, out, scale)


def add_up_wide_rows(matrix: CSRIndex, terms: Terms, out: Array, scale: Scale) -> None:
    """Store the sum of each row's terms in `out`, which has a first axis for any heads."""
    width, total, factors = out.shape[-1], total_dtype(out.dtype), factors_of(scale, out.dtype)
    count = len(out) if out.ndim == 3 else 1
    for pieces in wide_stages(matrix):
        dense, has_values = terms.dense, terms.values is not None
        starts = (each.data.ptr // each.itemsize for each in (dense, out))
        adjacent, offset = adjacent_for(dense.dtype, width, *starts), position_dtype(dense.size)
        vectors = width // adjacent
        lanes = max(lanes_for(vectors), _BATCH)
        tiles, output = -(-vectors // lanes), pieces.output(out, width, total)
        heads = heads_of(count, out, dense) if count > 1 else None
        threads = -(-pieces.size * lanes // BLOCK) * count * tiles * BLOCK
        nbytes = BLOCK // lanes * _run_length(lanes) * (offset.itemsize + total.itemsize)
        multiply = _matrix_kernel(out.dtype, dense.dtype, offset, lanes, adjacent, has_values)
        multiply.launch(threads, tiles, pieces, terms, output, factors, heads, shared=nbytes)
        if pieces.parts:
            terms = Terms(output.partial)


def _run_length(lanes: int) -> int:
    """How many entries a group of lanes stages at once."""
    return min(_BATCH * lanes, WARP)


@kernel_factory
def _matrix_kernel(
    dtype: DType, dense_dtype: DType, offset: DType, lanes: int, adjacent: int, has_values: bool
) -> Kernel:
    Total, Dense, Offset = total_dtype(dtype).type, dense_dtype.type, offset.type
    store = store_for(dtype, adjacent)
    run_length, batch_terms = _run_length(lanes), _BATCH * adjacent
    staged_values_at = BLOCK // lanes * run_length * offset.itemsize

    @device_function
    def add_batch(totals: Array, at: int, count: int, dense: Array, column: int) -> None:
        """Add `count` staged entries. A whole batch is requested before any of it is used."""
        starts, weights = registers(Offset, _BATCH), registers(Total, _BATCH)
        terms = registers(Dense, batch_terms)
        copy_vector(starts, 0, shared(Offset, 0), at, _BATCH)
        if has_values:
            copy_vector(weights, 0, shared(Total, staged_values_at), at, _BATCH)
        for member in range(_BATCH):
            copy_vector(terms, member * adjacent, dense, Offset(starts[member] + column), adjacent)
        for member in range(_BATCH):
            for slot in range(adjacent):
                term = Total(terms[member * adjacent + slot])
                more = totals[slot] + (weights[member] * term if has_values else term)
                totals[slot] = more if member < count else totals[slot]

    @Kernel
    def mm(
        tiles: int,
        pieces: Pieces,
        terms: Terms,
        output: Output,
        factors: Factors | None,
        heads: Heads | None,
    ) -> None:
        """Store the sum of each piece's terms. An output row is `tiles` groups of lanes wide."""
        offsets, dense, width = pieces.offsets, terms.dense, output.width
        group, lane = divmod(cuda.threadIdx.x, lanes)
        strip, tile = divmod(np.uint32(cuda.blockIdx.x), np.uint32(tiles))
        if heads is not None:  # neighbouring blocks read the same entries, and share the cache
            strip, head = divmod(np.uint32(strip), np.uint32(heads.size))
        piece, column = int(strip) * (BLOCK // lanes) + group, (int(tile) * lanes + lane) * adjacent
        if piece >= pieces.size:
            return
        own_column, totals = Offset(min(column, width - adjacent)), registers(Total, adjacent)
        if heads is not None:
            own_column = Offset(own_column + head * heads.right_step)
        for slot in range(adjacent):
            totals[slot] = Total(0)

        base, run, last = group * run_length, int(offsets[piece]), int(offsets[piece + 1])
        while run < last:
            for turn in range(run_length // lanes):
                place = turn * lanes + lane
                entry = min(run + place, last - 1)  # so that the last batch can be loaded whole
                shared(Offset, 0)[base + place] = looked_up(terms.indices, entry) * width
                if has_values:
                    stored = looked_up(terms.order, entry)
                    if heads is not None:
                        stored = stored * heads.size + head
                    shared(Total, staged_values_at)[base + place] = terms.values[stored]
            cuda.syncwarp(group_mask(lanes))
            count = np.uint32(min(last - run, run_length))
            for batch in range(np.int32(count // _BATCH)):
                add_batch(totals, base + batch * _BATCH, _BATCH, dense, own_column)
            rest = count % _BATCH
            if rest:
                add_batch(totals, base + (count & -_BATCH), rest, dense, own_column)
            cuda.syncwarp(group_mask(lanes))
            run += run_length

        if column < width:
            if heads is not None:
                is_part = looked_up(pieces.targets, piece) < 0
                column += head * (pieces.parts * width if is_part else heads.left_step)
            store(totals, pieces.targets, piece, column, output, factors)

    return mm
