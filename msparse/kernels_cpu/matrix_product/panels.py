"""mm for moderately sparse matrices, such as pruned layers, from the first-level cache.

A *panel* is one tile of some dense rows, and a row's entries within it are a *segment*. A *band* of
rows meets one panel after another, and each segment resumes from the totals in the result.
"""

import functools
from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import prefetch, successor
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.compiler.simd import Vector
from msparse.kernels_cpu.compiler.threads import pool
from msparse.kernels_cpu.selection import take_rows
from msparse.kernels_cpu.sorting import has_increasing_rows, sort_by_key
from msparse.kernels_cpu.storage import aligned_empty
from msparse.kernels_cpu.tiles import Tile, Tiled, product_work, tiling

_PANEL_REGISTERS = 512  # 32 KB with AVX-512
_LEAST_PANELS = 4  # fewer stay in the cache as they are
# The mean segment has to repay loading and storing its totals. It does so sooner if the dense
# operand is beyond the second-level cache.
_LEAST_LENGTH, _LEAST_LENGTH_IF_LARGE, _LARGE_BYTES = 11, 6, 3 << 19
_BAND_ROWS = 512  # so that a band's totals stay in the second-level cache
_LEAST_USES = 8  # of a dense row by each thread, to repay packing it
_AHEAD = 4  # segments


class Bands(NamedTuple):
    """Band `b` is the segments from `bounds[b]` on: one for each row, in each panel in turn.

    Those of one panel go by length, which makes their loops predictable.
    """

    bounds: Array
    rows: Array
    firsts: Array  # of each segment, among the values
    offsets: Array  # of each segment, among the `places`
    places: Array  # of each entry's column in its panel


def panel_bands(matrix: CSRIndex, dense: Array) -> Bands | None:
    """The bands, if the pattern is reused and they would pay."""
    tile, _ = tiling(dense)
    depth = _PANEL_REGISTERS // tile.registers
    least_length = _LEAST_LENGTH_IF_LARGE if dense.nbytes > _LARGE_BYTES else _LEAST_LENGTH
    if (
        tile.chains > 1  # a segment can resume from only one total
        or matrix.columns < _LEAST_PANELS * depth
        or matrix.nnz * depth < least_length * matrix.rows * matrix.columns
        or matrix.nnz < _LEAST_USES * matrix.columns * pool.count
    ):
        return None
    return matrix.plan_once_reused(_cut_into_bands, depth, pool.count)


def _cut_into_bands(matrix: CSRIndex, depth: int, threads: int) -> Bands | None:
    if not has_increasing_rows(matrix):  # or the terms would be added in another order
        return None
    # Segment `row * count + panel` is a row of `segments`.
    panels, count = matrix.indices // depth, -(-matrix.columns // depth)
    owners = np.arange(0, matrix.rows * count, count).repeat(np.diff(matrix.indptr)) + panels
    lengths = np.bincount(owners, minlength=matrix.rows * count)
    segments = CSRIndex(np.append(0, lengths.cumsum()), matrix.indices - panels * depth, depth)

    band_count = threads * -(-matrix.rows // (threads * _BAND_ROWS))
    bounds = matrix.indptr.searchsorted(np.arange(band_count + 1) * matrix.nnz // band_count)
    bounds[-1] = matrix.rows
    # Order the segments by band, then by panel, then by length.
    turns = np.arange(band_count * count).reshape(-1, count).repeat(np.diff(bounds), axis=0)
    _, order = sort_by_key(turns.ravel() * (depth + 1) + lengths, band_count * count * (depth + 1))
    visited, places = take_rows(segments, segments.indices.astype(np.uint8)[:, None], order)
    firsts = segments.indptr[order]
    return Bands(bounds * count, order // count, firsts, visited.indptr, places.ravel())


def mm_in_panels(matrix: CSRIndex, bands: Bands, values: Array, dense: Array, out: Array) -> None:
    """`out = matrix @ dense`, for contiguous floats."""
    (tile, edges), work = tiling(dense), product_work(matrix, dense)
    panels = aligned_empty((worker_count(work), _PANEL_REGISTERS * tile.lanes), dense.dtype)
    launch = (len(bands.bounds) - 1) * (len(edges) - 1), None, work
    operands = tuple(bands), values, (dense, edges, None), panels, out
    _kernel(tile)(*launch, *operands, threads=len(panels))


@inlined
def _add_segment(
    totals: Vector, segment: int, bands: Bands, values: Array, panel: Array, pitch: int
) -> Vector:
    _, _, firsts, offsets, places = bands
    prefetch(values, firsts[min(segment + _AHEAD, len(firsts) - 1)])
    entry, slot, end = intp(firsts[segment]), intp(offsets[segment]), offsets[segment + 1]
    while slot < end:
        source = simd.load(totals, panel, places[slot] * pitch, pitch)
        totals = simd.multiply_add(values[entry], source, totals)
        entry, slot = entry + 1, successor(slot)
    return totals


@functools.cache
def _kernel(tile: Tile) -> ParallelKernel:
    lanes, registers = tile
    depth, pitch = _PANEL_REGISTERS // registers, lanes * registers

    def _mm_panels(
        items: range,
        worker: int,
        bands: Bands,
        values: Array,
        tiled: Tiled,
        panels: Array,
        out: Array,
    ) -> None:
        """mm for pairs of a band and a tile.

        Each panel is copied first, as rows that lie far apart may evict each other from the cache.
        """
        (dense, edges, _), packed = tiled, panels[worker]
        width, zero = dense.shape[1], simd.zeros(dense, lanes, registers)
        for item in items:
            band, number = divmod(item, len(edges) - 1)
            column, span = edges[number], edges[number + 1] - edges[number]
            start, panel_count = bands.bounds[band], -(-len(dense) // depth)
            height = (bands.bounds[band + 1] - start) // panel_count
            for top in range(0, len(dense), depth):
                for k in range(min(depth, len(dense) - top)):
                    source = simd.load(zero, dense, (top + k) * width + column, span)
                    simd.store(source, packed, k * pitch, pitch)
                for segment in range(start, start + height):
                    target = bands.rows[segment] * width + column
                    totals = simd.load(zero, out, target, span) if top else zero
                    totals = _add_segment(totals, segment, bands, values, packed, pitch)
                    simd.store(totals, out, target, span)
                start += height

    return ParallelKernel(_mm_panels, tile)
