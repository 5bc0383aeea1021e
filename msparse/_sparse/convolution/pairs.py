"""Which input meets which output under each offset of a kernel: the plan of every layer.

A point's *key* is its row-major position in the batch of grids, so sorted points have sorted keys.
"""

import math
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.dtypes import int32, int64
from msparse._core.backends import device_of, in_dtype, kernels_of
from msparse._core.patterns.coordinates import Coordinates, group, ravel, unravel
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._sparse.convolution.windows import Axis, Window, require_countable
from msparse.kernels_cpu.sharing import elementwise, sort_within

_RUN = 256  # outputs that a thread of the CPU takes in turn, each searching on from the one before
_NEARBY = 4  # keys that a search looks at before it bisects
_FLAT = Axis(size=1, stride=1, before=0, dilation=1, inputs=1, outputs=1)


class Pairs(NamedTuple):
    """Two matrices with a row for each offset. Their entries are the two ends of each pair."""

    targets: CSRIndex
    sources: CSRIndex
    pattern: "Points | None"  # of the outputs, unless they are the inputs


class Pools(NamedTuple):
    """The pairs without their offsets, which pooling does not need, and a large window has many."""

    members: CSRPattern  # a row for each output, of the inputs in its window
    pattern: "Points"


class Points(COOPattern):
    """Sorted, distinct points with no channels. Layers of any width share them, and their plans."""

    def with_channels(self, channels: int) -> Pattern:
        pattern = COOPattern(self.coordinates(), (*self.shape, channels), self.index_dtype)
        pattern.replace(self, Points)
        return pattern.known_canonical()


def points_of(pattern: Pattern) -> Points:
    """Those of a canonical COO pattern."""
    if (points := pattern.kept(Points)) is None:
        points = Points.from_sorted(
            pattern.coordinates(), pattern.sparse_shape, pattern.index_dtype
        )
        pattern.replace(points, Points)
    return points


def pairs_of(points: Points, window: Window, is_submanifold: bool) -> Pairs:
    require_countable(points.shape[0], window)
    return points.plan(_pairs, window, is_submanifold)


def pools_of(points: Points, window: Window) -> Pools:
    require_countable(points.shape[0], window)
    return points.plan(_pools, window)


def _pairs(points: Points, window: Window, is_submanifold: bool) -> Pairs:
    kernels, keys = points.kernels, _keys_of(points)
    outputs = points if is_submanifold else _outputs(_reached(keys, window), points, window)
    offsets, count = math.prod(axis.size for axis in window), outputs.nnz
    table = _neighbours(keys, outputs.coordinates(), window, offsets)
    is_pair = elementwise(kernels.xp.greater_equal, table, 0)
    places = kernels.true_positions(is_pair)
    indptr = kernels.trues_before(is_pair, kernels.xp.arange(offsets + 1) * count)
    sources = kernels.gather(table, places)
    targets = kernels.empty(places.shape, position_dtype(count))
    kernels.for_each(_column_of, len(places), None, len(places), places, count, targets)
    ends = CSRIndex(indptr, targets, count), CSRIndex(indptr, sources, points.nnz)
    return Pairs(*ends, None if is_submanifold else outputs)


def _pools(points: Points, window: Window) -> Pools:
    kernels, keys, inner = points.kernels, _keys_of(points), 1
    sources = kernels.xp.arange(points.nnz, dtype=position_dtype(points.nnz))
    for axis in reversed(window):
        keys, places, slots = _moved(keys, axis, inner)
        sources, inner = kernels.gather(sources, places // slots), inner * axis.outputs
    (keys,), order, bounds = group([keys], (points.shape[0] * inner,))
    csr = CSRIndex(bounds, kernels.gather(sources, order), points.nnz)
    members = CSRPattern.widened(csr, (csr.rows, csr.columns), 2, int32).known_canonical()
    return Pools(members, _outputs(keys, points, window))


def _keys_of(points: Points) -> Array:
    return in_dtype(ravel(points.coordinates(), points.shape), int64)


def _outputs(keys: Array, inputs: Points, window: Window) -> Points:
    shape = inputs.shape[0], *(axis.outputs for axis in window)
    return Points.from_sorted(unravel(keys, shape), shape, inputs.index_dtype)


def _column_of(pair: int, places: Array, width: int, out: Array) -> None:
    out[pair] = places[pair] % width


def _reached(keys: Array, window: Window) -> Array:
    """The keys of the outputs that meet any input. Taking axes in turn keeps the lists short."""
    kernels, inner = kernels_of(keys), 1
    for axis in reversed(window):
        found, _, _ = _moved(keys, axis, inner)
        sort_within(found, inner * axis.outputs)
        is_new = kernels.xp.ones(len(found), bool)
        is_new[1:] = found[1:] != found[:-1]
        keys, inner = kernels.gather(found, kernels.true_positions(is_new)), inner * axis.outputs
    return keys


def _moved(keys: Array, axis: Axis, inner: int) -> tuple[Array, Array, int]:
    """The keys, each moved to every output along one axis that meets it.

    Also the slot of each result, and how many slots a key has. `inner` counts later axes' cells.
    """
    # Without dilation, only every stride-th tap can meet a given input.
    kernels, gap = kernels_of(keys), axis.stride if axis.dilation == 1 else 1
    slots = -(-axis.size // gap)
    found = kernels.empty((slots * len(keys),), int64)
    operands = *axis, gap, slots, inner, keys, found
    kernels.for_each(_reach_along, len(keys), None, 20 * len(found), *operands)
    places = kernels.true_positions(elementwise(kernels.xp.greater_equal, found, 0))
    return kernels.gather(found, places), places, slots


def _reach_along(
    point: int,
    size: int,
    stride: int,
    before: int,
    dilation: int,
    inputs: int,
    outputs: int,
    gap: int,
    slots: int,
    inner: int,
    keys: Array,
    found: Array,
) -> None:
    """A point's key once it has moved to each output along one axis that meets it, or else -1."""
    upper, rest = divmod(keys[point], inner)
    outer, place = divmod(upper, inputs)
    for slot in range(slots):
        tap = (place + before) % gap + slot * gap
        output, excess = divmod(place + before - tap * dilation, stride)
        meets = (tap < size) & (excess == 0) & (output >= 0) & (output < outputs)
        found[point * slots + slot] = (outer * outputs + output) * inner + rest if meets else -1


def _neighbours(keys: Array, outputs: Coordinates, window: Window, offsets: int) -> Array:
    """For each offset and then each output, the input that it meets, or else -1."""
    kernels, count = kernels_of(keys), len(outputs[0])
    table = kernels.empty((offsets * count,), position_dtype(len(keys)))
    batch, *places = outputs
    planes = places[0] if len(window) == 3 else kernels.zeros((count,), batch.dtype)
    axes = kernels.from_host(np.array([_FLAT, *window][-3:], int64).ravel())
    run = _RUN if device_of(keys) is CPU else 1
    operands = run, count, axes, batch, planes, *places[-2:], keys, len(keys), table
    kernels.for_each(_find_neighbours, -(-count // run), None, 8 * len(table), *operands)
    return table


def _find_neighbours(
    item: int,
    run: int,
    count: int,
    axes: Array,
    batches: Array,
    planes: Array,
    lines: Array,
    places: Array,
    keys: Array,
    inputs: int,
    table: Array,
) -> None:
    """Fill the table for a run of outputs. One search finds all that a line of the kernel meets.

    `axes` holds the fields of three `Axis` tuples.
    """
    depth, plane_stride, plane_before = axes[0], axes[1], axes[2]
    plane_dilation, plane_count = axes[3], axes[4]
    height, line_stride, line_before = axes[6], axes[7], axes[8]
    line_dilation, line_count = axes[9], axes[10]
    width, stride, before, dilation, length = axes[12], axes[13], axes[14], axes[15], axes[16]
    first, last = item * run, min((item + 1) * run, count)
    for taps in range(depth * height):
        plane_shift = taps // height * plane_dilation - plane_before
        line_shift = taps % height * line_dilation - line_before
        for tap in range(taps * width, (taps + 1) * width):
            for output in range(first, last):
                table[tap * count + output] = -1
        at = 0
        for output in range(first, last):
            plane = planes[output] * plane_stride + plane_shift
            line = lines[output] * line_stride + line_shift
            if not (0 <= plane < plane_count and 0 <= line < line_count):
                continue
            origin = ((batches[output] * plane_count + plane) * line_count + line) * length
            start = origin + places[output] * stride - before
            lowest = min(max(start, origin), origin + length)
            highest = min(start + (width - 1) * dilation, origin + length - 1)
            end = at + _NEARBY
            if end >= inputs or keys[end] < lowest:
                end = inputs
            while at < end:
                middle = (at + end) >> 1
                at, end = (middle + 1, end) if keys[middle] < lowest else (at, middle)
            for source in range(at, inputs):
                if keys[source] > highest:
                    break
                distance = keys[source] - start
                if dilation == 1:
                    table[(taps * width + distance) * count + output] = source
                elif distance % dilation == 0:
                    table[(taps * width + distance // dilation) * count + output] = source
