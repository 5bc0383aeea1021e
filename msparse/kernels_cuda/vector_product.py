"""Sparse matrix times dense vector, split by merge path.

Each block takes a tile with the same number of rows plus entries. Its threads compute the terms
into shared memory, with coalesced reads whatever the rows' lengths. Then they add up each row, with
as many lanes as the rows of this tile leave.
"""

import functools
from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType, Scale
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.compiler.intrinsics import registers, shared
from msparse.kernels_cuda.compiler.launching import kernel_factory
from msparse.kernels_cuda.row_splitting import Pieces, Terms, cut, factors, looked_up, store_for
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, cupy, device_function, kernel
from msparse.kernels_cuda.sorting import transpose
from msparse.kernels_cuda.storage import contiguous, empty
from msparse.kernels_cuda.warp import group_sum_for, total_dtype

_TERMS_PER_THREAD = 8
_PIECE = 256
_TILE = _TERMS_PER_THREAD * BLOCK - _PIECE  # its last piece may overhang
_SLOTS = _TERMS_PER_THREAD * (BLOCK + BLOCK // WARP)


def mv(
    matrix: CSRIndex, values: Array, order: Array | None, x: Array, out: Array, scale: Scale
) -> None:
    """`out = alpha * matrix @ x + beta * out`, where the matrix holds `values[order]`."""
    add_up_rows(matrix, Terms(contiguous(values), order, matrix.indices, contiguous(x)), out, scale)


def transposed_mv(matrix: CSRIndex, values: Array, x: Array) -> Array:
    """`matrix.T @ x`, through the planned transpose: scattering would need float atomics."""
    (transposed, order), out = matrix.plan(transpose, None), empty((matrix.columns,), x.dtype)
    mv(transposed, values, order, x, out, None)
    return out


def optimized_mv(matrix: CSRIndex, values: Array) -> BoundMV:
    """`mv` bound to a matrix. CSR is already the layout that these kernels read best."""
    return functools.partial(mv, matrix, values, None)


def add_up_rows(matrix: CSRIndex, terms: Terms, out: Array, scale: Scale) -> None:
    multiply, dtype = _vector_kernel(out.dtype), total_dtype(out.dtype)
    for pieces, tiles, threads in matrix.plan(_tiled_stages):
        partial = pieces.partial(1, dtype)
        arguments = tiles, *pieces[:2], *terms, partial, out, *factors(scale, out.dtype)
        multiply.launch(threads, *arguments, shared=_SLOTS * dtype.itemsize)
        if pieces.parts:
            terms = Terms(None, None, None, partial)


def _tiled_stages(matrix: CSRIndex) -> list[tuple[Pieces, Array, int]]:
    """For each stage: its pieces, the first piece of each tile, and the threads to launch."""
    stages = []
    for pieces in cut(matrix, _PIECE) if matrix.rows else ():
        blocks = -(-(pieces.size + pieces.entries) // _TILE)
        path = pieces.offsets[:-1] + cupy.arange(pieces.size)
        tiles = cupy.searchsorted(path, cupy.arange(0, (blocks + 1) * _TILE, _TILE))
        stages.append((pieces, tiles, blocks * BLOCK))
    return stages


@device_function
def _padded(slot: Any) -> Any:
    """Spreads rows whose length is a power of two over the banks."""
    return np.uint32(slot + (np.uint32(slot) >> 5))


@kernel_factory
def _vector_kernel(dtype: DType) -> Any:
    Total = total_dtype(dtype).type
    group_sum, store = group_sum_for(total_dtype(dtype)), store_for(dtype, 1)

    @kernel
    def mv(
        tiles: Array,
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
        thread, terms = cuda.threadIdx.x, shared(Total, 0)
        first_piece, last_piece = tiles[cuda.blockIdx.x], tiles[cuda.blockIdx.x + 1]
        first = offsets[first_piece]
        entries = np.uint32(offsets[last_piece] - first)
        if entries:
            for turn in range(_TERMS_PER_THREAD):
                slot = np.uint32(turn * BLOCK + thread)
                entry = first + min(slot, np.uint32(entries - 1))  # a branch would stall the loads
                term = Total(x[looked_up(indices, entry)])
                if values is not None:
                    term = Total(values[looked_up(order, entry)]) * term
                terms[_padded(slot)] = term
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
                    total[0] += terms[_padded(slot)]
                    slot = np.uint32(slot + lanes)
            total[0] = group_sum(total[0], lanes)
            if piece < last_piece and lane == 0:
                store(total, piece, 0, 1, targets, partial, out, alpha, beta)
            first_piece += BLOCK >> lane_bits

    return mv
