"""Sparse matrix times dense vector, split by merge path.

Each block takes a tile with the same number of rows plus entries. Its threads compute the terms
into shared memory, with coalesced reads whatever the rows' lengths. Then they add up each row, with
more lanes for a row if the tile has few rows.
"""

import functools
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType, Scale
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.compiler.intrinsics import registers, shared
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.row_splitting import (
    Factors,
    Output,
    Pieces,
    Terms,
    cut,
    factors_of,
    looked_up,
    store_for,
)
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, cupy, device_function
from msparse.kernels_cuda.sorting import transpose
from msparse.kernels_cuda.storage import contiguous, empty
from msparse.kernels_cuda.warp import group_sum_for, total_dtype

_TERMS_PER_THREAD = 8
_PIECE = 256
_TILE = _TERMS_PER_THREAD * BLOCK - _PIECE  # leaves room for a last piece that runs past the end
_SLOTS = _TERMS_PER_THREAD * (BLOCK + BLOCK // WARP)


class _Stage(NamedTuple):
    pieces: Pieces
    tiles: Array  # the first piece of each tile, and then the number of pieces
    threads: int


def mv(
    matrix: CSRIndex, values: Array, order: Array | None, x: Array, out: Array, scale: Scale
) -> None:
    """`out = alpha * matrix @ x + beta * out`, where the matrix holds `values[order]`."""
    add_up_rows(matrix, Terms(contiguous(x), matrix.indices, contiguous(values), order), out, scale)


def transposed_mv(matrix: CSRIndex, values: Array, x: Array) -> Array:
    """`matrix.T @ x`, through the planned transpose: scattering would need float atomics."""
    (transposed, order), out = matrix.plan(transpose, None), empty((matrix.columns,), x.dtype)
    mv(transposed, values, order, x, out, None)
    return out


def optimized_mv(matrix: CSRIndex, values: Array) -> BoundMV:
    """`mv` bound to a matrix. CSR is already the layout that these kernels read best."""
    return functools.partial(mv, matrix, values, None)


def add_up_rows(matrix: CSRIndex, terms: Terms, out: Array, scale: Scale) -> None:
    """Store the sum of each row's terms in `out`, which has one column."""
    total, factors = total_dtype(out.dtype), factors_of(scale, out.dtype)
    for pieces, tiles, threads in matrix.plan(_tiled_stages):
        output = pieces.output(out, 1, total)
        _vector_kernel(out.dtype, terms.values is not None).launch(
            threads, tiles, pieces, terms, output, factors, shared=_SLOTS * total.itemsize
        )
        if pieces.parts:
            terms = Terms(output.partial)


def _tiled_stages(matrix: CSRIndex) -> list[_Stage]:
    stages = []
    for pieces in cut(matrix, _PIECE) if matrix.rows else ():
        blocks = -(-(pieces.size + pieces.entries) // _TILE)
        path = pieces.offsets[:-1] + cupy.arange(pieces.size)
        tiles = cupy.searchsorted(path, cupy.arange(0, (blocks + 1) * _TILE, _TILE))
        stages.append(_Stage(pieces, tiles, blocks * BLOCK))
    return stages


@device_function
def _padded(slot: np.uint32) -> np.uint32:
    """Skip one slot in 33, so that rows whose length is a power of two use different banks."""
    return np.uint32(slot + (np.uint32(slot) >> 5))


@kernel_factory
def _vector_kernel(dtype: DType, has_values: bool) -> Kernel:
    Total = total_dtype(dtype).type
    group_sum, store = group_sum_for(total_dtype(dtype)), store_for(dtype, 1)

    @Kernel
    def mv(
        tiles: Array, pieces: Pieces, terms: Terms, output: Output, factors: Factors | None
    ) -> None:
        """Store the sum of each piece's terms. Block `b` takes the pieces of tile `b`."""
        thread, offsets, staged = cuda.threadIdx.x, pieces.offsets, shared(Total, 0)
        first_piece, last_piece = tiles[cuda.blockIdx.x], tiles[cuda.blockIdx.x + 1]
        first = offsets[first_piece]
        entries = np.uint32(offsets[last_piece] - first)
        if entries:
            for turn in range(_TERMS_PER_THREAD):
                slot = np.uint32(turn * BLOCK + thread)
                entry = first + min(slot, np.uint32(entries - 1))  # a branch would stall the loads
                term = Total(terms.dense[looked_up(terms.indices, entry)])
                if has_values:
                    term = Total(terms.values[looked_up(terms.order, entry)]) * term
                staged[_padded(slot)] = term
        cuda.syncthreads()

        lane_bits = 0
        while 1 << lane_bits < WARP and (last_piece - first_piece) << (lane_bits + 1) <= BLOCK:
            lane_bits += 1
        lanes, total = 1 << lane_bits, registers(Total, 1)
        lane = thread & (lanes - 1)
        while first_piece < last_piece:
            piece, total[0] = first_piece + (thread >> lane_bits), Total(0)
            if piece < last_piece:
                slot = np.uint32(offsets[piece] - first + lane)
                stop = np.uint32(offsets[piece + 1] - first)
                while slot < stop:
                    total[0] += staged[_padded(slot)]
                    slot = np.uint32(slot + lanes)
            total[0] = group_sum(total[0], lanes)
            if piece < last_piece and lane == 0:
                store(total, pieces.targets, piece, 0, output, factors)
            first_piece += BLOCK >> lane_bits

    return mv
