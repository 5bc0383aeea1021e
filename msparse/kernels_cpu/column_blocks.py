"""An order for mm in which long rows share a block of the dense operand while it is cached."""

from typing import NamedTuple

import numpy as np

from msparse._arrays import Array, Structure
from msparse.kernels_cpu.threads import pool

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


def column_blocks(matrix: Structure, dense: Array) -> Segments | None:
    """The segments, if the pattern is reused and they would pay."""
    if dense.nbytes < _LEAST_BLOCKS * _BLOCK_BYTES or matrix.nnz < _SAMPLE_ENTRIES:
        return None
    block_bits = max((_BLOCK_BYTES // dense[0].nbytes).bit_length() - 1, 4)
    # Each segment reloads its totals, which only a trip to main memory repays quickly.
    least_length = 5 if dense.nbytes > _LAST_LEVEL_BYTES else 12
    return matrix.plan_once_reused(cut_into_segments, block_bits, least_length, pool.count)


def cut_into_segments(
    matrix: Structure, block_bits: int, least_length: int, threads: int
) -> Segments | None:
    """None unless most entries lie in segments of `least_length`, on average over their row."""
    sample = matrix.indices[matrix.nnz // 2 :][:_SAMPLE_ENTRIES] >> block_bits
    if np.count_nonzero(np.diff(sample)) * least_length > 2 * len(sample):
        return None
    indptr, lengths, blocks = matrix.indptr, np.diff(matrix.indptr), matrix.indices >> block_bits
    changes = np.flatnonzero(blocks[1:] != blocks[:-1]).astype(indptr.dtype) + 1
    counts = np.diff(changes.searchsorted(indptr))
    is_cut = (counts >= _LEAST_BLOCKS) & (lengths // least_length >= counts)
    if lengths[is_cut].sum() <= matrix.nnz // 2:
        return None

    every_row = np.arange(matrix.rows)
    owners = every_row.repeat(counts)
    is_kept = is_cut[owners] & (changes != indptr[owners])
    rows, firsts = np.append(every_row, owners[is_kept]), np.append(indptr[:-1], changes[is_kept])
    by_row = rows.argsort(kind="stable")
    rows, firsts = rows[by_row], firsts[by_row]
    lasts = np.append(firsts[1:], indptr[-1])

    band_count = threads * max(1, matrix.nnz // (_USES_OF_A_COLUMN * matrix.columns * threads))
    middles = (indptr[rows] + lengths[rows] / 2) / (matrix.nnz + 1)
    bands = (middles * band_count).astype(np.int64)
    turns = np.where(is_cut[rows], blocks[np.minimum(firsts, matrix.nnz - 1)], 0)
    # Unsorted columns can return to an earlier block, and must then wait their turn.
    row_starts = rows * (int(turns.max()) + 1)
    order = np.lexsort((np.maximum.accumulate(turns + row_starts) - row_starts, bands))
    bounds = bands.searchsorted(np.arange(band_count + 1))
    return Segments(bounds, rows[order], firsts[order], lasts[order])
