"""A layout for float32 matrices that are only moderately sparse, such as pruned layers, on AVX-512.

A *slice* has a row for each lane of a register. In each *step*, two registers hold a window of `x`,
and one permutation gives every row whose next entry lies in that window its factor. So a step
takes four loads, where as many separate entries would take dozens. In float64 a window is too
narrow to pay.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import intp

from msparse._base.arrays import Array, Scale
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.compiler.simd import Vector
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.row_dot import store_row_product, store_scaled
from msparse.kernels_cpu.storage import aligned_empty

_LANES, _WINDOW = 16, 32
_LEAST_DENSITY = 0.03
_MOST_SWELLING = 2  # with more padding, plain rows are as fast


class _Steps(NamedTuple):
    """Slice `s` takes the steps `offsets[s]:offsets[s + 1]`, for `rows[16 * s:16 * s + 16]`.

    In step `k`, a lane adds `padded[k, lane] * x[starts[k] + places[k, lane]]`.
    """

    offsets: Array
    rows: Array
    starts: Array
    places: Array
    padded: Array


def bind_windows(matrix: CSRIndex, values: Array) -> Callable[..., None] | None:
    """Lay out a matrix in steps, unless too many of their lanes would be padding."""
    if (
        values.dtype != np.float32
        or simd.register_bytes() != _LANES * values.itemsize
        or min(matrix.rows, matrix.columns) < _WINDOW
        or matrix.nnz < _LEAST_DENSITY * matrix.rows * matrix.columns
    ):
        return None
    rows, plain = np.diff(matrix.indptr).argsort(kind="stable"), csr(matrix, values)
    slices, work = -(-matrix.rows // _LANES), 8 * matrix.nnz
    cursors = np.empty((worker_count(work), 2, _LANES), np.intp)

    def walk(steps: int, offsets: Array) -> tuple[Array, ...]:
        shape = steps, _LANES
        starts, places = np.empty(steps, matrix.indices.dtype), np.empty(shape, np.uint8)
        layout = offsets, rows, starts, places, aligned_empty(shape, values.dtype)
        _take_steps(
            slices, None, work, layout, plain, matrix.columns, cursors, threads=len(cursors)
        )
        return layout

    offsets = np.zeros(slices + 1, np.intp)
    walk(0, offsets)
    steps = int(offsets.cumsum(out=offsets)[-1])
    if steps * _LANES > _MOST_SWELLING * matrix.nnz:
        return None
    launch = slices, offsets, 8 * steps + matrix.rows
    return functools.partial(_mv_windows, *launch, walk(steps, offsets), plain)


@ParallelKernel
def _take_steps(
    slices: range, worker: int, layout: _Steps, matrix: CSR, columns: int, cursors: Array
) -> None:
    """Fill the steps. If `layout` has no room for any, count those of each slice in `offsets`."""
    (offsets, rows, starts, places, padded), (indptr, indices, values) = layout, matrix
    entries, ends = cursors[worker, 0], cursors[worker, 1]
    fills = len(starts) > 0
    for piece in slices:
        for lane in range(_LANES):
            entries[lane] = ends[lane] = 0
            visit = piece * _LANES + lane
            if visit < len(rows):
                entries[lane], ends[lane] = indptr[rows[visit]], indptr[rows[visit] + 1]
        step, least = offsets[piece] if fills else 0, _next_column(entries, ends, indices, columns)
        while least < columns or step % 2:  # the product takes two steps at a time
            start = min(least, columns - _WINDOW)
            for lane in range(_LANES):
                entry = entries[lane]
                place = indices[entry] - start if entry < ends[lane] else _WINDOW
                is_near = place < _WINDOW
                entries[lane] += is_near
                if fills:
                    starts[step], places[step, lane] = start, place if is_near else 0
                    padded[step, lane] = values[entry] if is_near else 0
            step, least = step + 1, _next_column(entries, ends, indices, columns)
        if not fills:
            offsets[piece + 1] = step


@inlined
def _next_column(entries: Array, ends: Array, indices: Array, columns: int) -> int:
    """The least column that a lane waits at, or `columns` if all have ended."""
    least = columns
    for lane in range(_LANES):
        if entries[lane] < ends[lane]:
            least = min(least, intp(indices[entries[lane]]))
    return least


@inlined
def _add_step(totals: Vector, step: int, layout: _Steps, x: Array) -> Vector:
    factors = simd.pick(totals, x, layout.starts[step], layout.places, step * _LANES)
    weights = simd.load(totals, layout.padded, step * _LANES, _LANES)
    return simd.multiply_add(weights, factors, totals)


@ParallelKernel
def _mv_windows(
    slices: range, layout: _Steps, matrix: CSR, x: Array, out: Array, scale: Scale
) -> None:
    """mv, with a lane for each row of a slice."""
    for piece in slices:
        even = odd = simd.zeros(x, _LANES, 1)
        for step in range(layout.offsets[piece], layout.offsets[piece + 1], 2):
            even = _add_step(even, step, layout, x)
            odd = _add_step(odd, step + 1, layout, x)
        totals, first = simd.add(even, odd), piece * _LANES
        # Padding can only do harm by meeting NaN or infinity, and then it leaves a NaN.
        if first + _LANES <= len(out) and not simd.has_nan(totals):
            for lane, total in enumerate(simd.lanes(totals)):
                store_scaled(out, layout.rows[first + lane], total, scale)
            continue
        for visit in range(first, min(first + _LANES, len(out))):
            store_row_product(layout.rows[visit], matrix, x, out, scale)
