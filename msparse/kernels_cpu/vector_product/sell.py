"""SELL-C-sigma: a layout for short rows whose values are frozen.

Eight rows of about one length are interleaved in a *slice*, padded with zeros. Each row then has a
lane of a vector, which leaves no lanes to add up and no remainder to branch on.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrices import CSR
from msparse.kernels_cpu.row_dot import store_row_product, store_scaled
from msparse.kernels_cpu.storage import empty
from msparse.kernels_cpu.vector_product.row_order import SLICE_ROWS, narrow_columns, rows_by_class

_WINDOW_ROWS = 4096
_EXACT_LENGTH = 32  # longer rows are classed by their logarithm
_MOST_SWELLING = 1.5  # a slice that padding would swell by more is read as plain rows
_AHEAD = 512


class _Slices(NamedTuple):
    """Slice `s` holds `rows[8 * s:8 * s + 8]`, in the slots `offsets[s]:offsets[s + 1]`."""

    offsets: Array
    rows: Array
    columns: Array
    padded: Array


def bind_sell(matrix: CSRIndex, values: Array) -> Callable[..., None]:
    """Lay out floats in slices."""
    lengths = np.diff(matrix.indptr)
    classes, is_long = lengths.copy(), lengths > _EXACT_LENGTH
    classes[is_long] = _EXACT_LENGTH + 8 * np.log2(lengths[is_long] / _EXACT_LENGTH)
    _, rows = rows_by_class(matrix, classes, _WINDOW_ROWS * (1 + matrix.nnz // matrix.rows))

    sizes, work = np.empty((2, -(-matrix.rows // SLICE_ROWS)), np.int64)
    _measure_slices(len(sizes), None, 2 * matrix.rows, lengths, rows, sizes, work)
    offsets = np.append(0, np.cumsum(sizes))
    work_before = np.append(0, np.cumsum(work))

    stored = narrow_columns(matrix)
    layout = offsets, rows, *(empty((offsets[-1],), each.dtype) for each in (stored, values))
    launch, plain = (len(sizes), work_before, int(work_before[-1])), (matrix.indptr, stored, values)
    _fill_sell(*launch, layout, plain)
    return functools.partial(_mv_sell, *launch, layout, plain)


@ParallelKernel
def _measure_slices(slices: range, lengths: Array, rows: Array, sizes: Array, work: Array) -> None:
    """The slots of each slice, or 0 if it is read as plain rows, and the work of multiplying it."""
    for piece in slices:
        members, entries, size = rows[piece * SLICE_ROWS :][:SLICE_ROWS], 0, 0
        for row in members:
            entries, size = entries + lengths[row], max(size, SLICE_ROWS * lengths[row])
        is_padded = len(members) == SLICE_ROWS and size <= _MOST_SWELLING * entries
        sizes[piece] = size if is_padded else 0
        work[piece] = max(sizes[piece], entries) + 2 * SLICE_ROWS


@ParallelKernel
def _fill_sell(slices: range, layout: _Slices, matrix: CSR) -> None:
    """Interleave the rows of each slice, and pad them with zeros."""
    (offsets, rows, columns, padded), (indptr, indices, values) = layout, matrix
    for piece in slices:
        if offsets[piece] == offsets[piece + 1]:
            continue
        for lane in range(SLICE_ROWS):
            row = rows[piece * SLICE_ROWS + lane]
            entry = indptr[row]
            for slot in range(offsets[piece] + lane, offsets[piece + 1], SLICE_ROWS):
                columns[slot] = padded[slot] = 0
                if entry < indptr[row + 1]:
                    columns[slot], padded[slot] = indices[entry], values[entry]
                entry += 1


@ParallelKernel
def _mv_sell(
    slices: range, layout: _Slices, matrix: CSR, x: Array, out: Array, scale: Scale
) -> None:
    """mv, with a lane for each row of a slice."""
    offsets, rows, columns, padded = layout
    for piece in slices:
        first_visit, totals = piece * SLICE_ROWS, simd.zeros(x, 4, 2)
        for slot in range(offsets[piece], offsets[piece + 1], SLICE_ROWS):
            prefetch(padded, slot + _AHEAD)
            prefetch(columns, slot + _AHEAD)
            factors = simd.load(totals, padded, slot, SLICE_ROWS)
            totals = simd.multiply_add(factors, simd.gather(totals, x, columns, slot), totals)
        # Padding can only do harm by meeting NaN or infinity, and then it leaves a NaN.
        if offsets[piece] < offsets[piece + 1] and not simd.has_nan(totals):
            for lane, total in enumerate(simd.lanes(totals)):
                store_scaled(out, rows[first_visit + lane], total, scale)
            continue
        for visit in range(first_visit, min(first_visit + SLICE_ROWS, len(out))):
            store_row_product(rows[visit], matrix, x, out, scale)
