"""An order for mm in which long rows share a block of the dense operand while it is cached."""

import functools
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.compiler.threads import pool
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.matrix_product.terms import Terms, add_term
from msparse.kernels_cpu.tiles import Tile, Tiled, product_work, tiling, widest_tiling

_BLOCK_BYTES = 128 << 10  # a part of the second-level cache
_LAST_LEVEL_BYTES = 24 << 20
_LEAST_BLOCKS = 16  # a row that meets fewer is left whole
_USES_OF_A_COLUMN = 64  # within one band
_SAMPLE_ENTRIES = 1 << 14


class Segments(NamedTuple):
    """Band `b` is the segments `bounds[b]:bounds[b + 1]`, which hold all the entries of its rows.

    Segment `s` is the entries `firsts[s]:lasts[s]` of `rows[s]`. Those of one row keep their order.
    """

    bounds: Array
    rows: Array
    firsts: Array
    lasts: Array


def column_blocks(matrix: CSRIndex, dense: Array) -> Segments | None:
    """The segments, if the pattern is reused and they would pay."""
    if dense.nbytes < _LEAST_BLOCKS * _BLOCK_BYTES or matrix.nnz < _SAMPLE_ENTRIES:
        return None
    if tiling(dense)[0].chains > 1:  # a segment can resume from only one total
        return None
    block_bits = max((_BLOCK_BYTES // dense[0].nbytes).bit_length() - 1, 4)
    # Each segment reloads its totals, which only a trip to main memory repays quickly.
    least_length = 5 if dense.nbytes > _LAST_LEVEL_BYTES else 12
    return matrix.plan_once_reused(cut_into_segments, block_bits, least_length, pool.count)


def cut_into_segments(
    matrix: CSRIndex, block_bits: int, least_length: int, threads: int
) -> Segments | None:
    """None unless most entries lie in segments of `least_length`, on average over their row."""
    sample = matrix.indices[matrix.nnz // 2 :][:_SAMPLE_ENTRIES] >> block_bits
    if np.count_nonzero(np.diff(sample)) * least_length > 2 * len(sample):
        return None
    blocks = matrix.indices >> block_bits
    cuts = _choose_cuts(matrix, blocks, least_length)
    if cuts is None:
        return None
    cut_rows, positions = cuts
    rows = np.append(np.arange(matrix.rows), cut_rows)
    by_row = rows.argsort(kind="stable")
    firsts = np.append(matrix.indptr[:-1], positions)[by_row]
    return _in_bands(matrix, blocks, rows[by_row], firsts, threads)


def _choose_cuts(matrix: CSRIndex, blocks: Array, least_length: int) -> tuple[Array, Array] | None:
    """The row and the entry of each change of block, within the rows that are worth cutting."""
    indptr, lengths = matrix.indptr, np.diff(matrix.indptr)
    changes = np.flatnonzero(blocks[1:] != blocks[:-1]).astype(indptr.dtype) + 1
    counts = np.diff(changes.searchsorted(indptr))
    is_cut = (counts >= _LEAST_BLOCKS) & (lengths // least_length >= counts)
    if lengths[is_cut].sum() <= matrix.nnz // 2:
        return None
    rows = np.arange(matrix.rows).repeat(counts)
    is_kept = is_cut[rows] & (changes != indptr[rows])
    return rows[is_kept], changes[is_kept]


def _in_bands(
    matrix: CSRIndex, blocks: Array, rows: Array, firsts: Array, threads: int
) -> Segments:
    """Segments, given in row order, sorted by block within bands of about equal work."""
    band_count = threads * max(1, matrix.nnz // (_USES_OF_A_COLUMN * matrix.columns * threads))
    middles = matrix.indptr[rows] / 2 + matrix.indptr[rows + 1] / 2
    bands = (middles * band_count / (matrix.nnz + 1)).astype(np.int64)
    # Unsorted columns can return to an earlier block, and must then wait their turn.
    row_starts = rows * (int(blocks.max()) + 1)
    is_cut = np.bincount(rows)[rows] > 1  # whole rows go first, in their order
    turns = np.maximum.accumulate(is_cut * blocks[np.minimum(firsts, matrix.nnz - 1)] + row_starts)
    order = np.lexsort((turns - row_starts, bands))
    lasts = np.append(firsts[1:], matrix.indptr[-1])
    bounds = bands.searchsorted(np.arange(band_count + 1))
    return Segments(bounds, rows[order], firsts[order], lasts[order])


def mm_in_blocks(
    matrix: CSRIndex, segments: Segments, values: Array, dense: Array, out: Array
) -> None:
    """`out = matrix @ dense`, for contiguous floats."""
    tile, edges = widest_tiling(dense)
    launch = len(segments.bounds) - 1, None, product_work(matrix, dense)
    _kernel(tile)(*launch, segments, csr(matrix, values), (dense, edges, None), out)


@functools.cache
def _kernel(tile: Tile) -> ParallelKernel:
    lanes, registers = tile

    def _mm_blocks(bands: range, segments: Segments, matrix: CSR, tiled: Tiled, out: Array) -> None:
        """mm by tiles of each segment. All but a row's first resume from the totals in `out`."""
        (bounds, rows, firsts, lasts), (indptr, indices, values) = segments, matrix
        dense, edges, _ = tiled
        width, zero = dense.shape[1], simd.zeros(dense, lanes, registers)
        for item in range(bounds[bands.start], bounds[bands.stop]):
            row, first = rows[item], firsts[item]
            for number in range(len(edges) - 1):
                column, span = edges[number], edges[number + 1] - edges[number]
                terms = Terms(indices, values, dense, width, column, span, None)
                target = row * width + column
                totals = simd.load(zero, out, target, span) if first > indptr[row] else zero
                for entry in range(first, lasts[item]):
                    totals = add_term(totals, entry, terms)
                simd.store(totals, out, target, span)

    return ParallelKernel(_mm_blocks, tile)
