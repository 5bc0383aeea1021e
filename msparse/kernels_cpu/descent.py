"""An optimizer's step, in one pass over the weights and their moments."""

import math

import numpy as np

from msparse._base.arrays import Array
from msparse._base.descent import Descent, Moments
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.storage import contiguous

_BLOCK = 1024  # of weights that are all changed, in place of a row
_ROWS_AHEAD, _PREFETCHED_BYTES = 6, 512  # the hardware follows the rest of a longer row
_EVERY_ROW = np.empty(0, np.int64)


def descend(
    weights: Array,
    moments: Moments,
    gradient: Array,
    places: tuple[Array, Array] | None,
    factors: Descent,
) -> None:
    """Change contiguous matrices of real floats, all of one dtype.

    `places` has the distinct int64 rows of `weights`, and of the moments, that the gradient's rows
    belong to. None stands for all rows.
    """
    width = _BLOCK if places is None else weights.shape[1]
    arrays = (None if each is None else each.reshape(-1) for each in (weights, *moments))
    operands = contiguous(gradient).reshape(-1), *(places or [_EVERY_ROW] * 2), width
    count = -(-gradient.size // width)
    _descend(count, None, 2 * gradient.size, *arrays, *operands, np.array(factors, weights.dtype))


@ParallelKernel
def _descend(
    worker: int,
    start: int,
    stop: int,
    weights: Array,
    means: Array | None,
    squares: Array | None,
    peaks: Array | None,
    gradient: Array,
    rows: Array,
    slots: Array,
    width: int,
    factors: Array,
) -> None:
    rate, sign, decay, weight_kept, mean_kept, mean_added, looks_ahead = factors[:7]
    square_kept, square_added, floor, eps = factors[7:]
    for item in range(start, stop):
        first = row = slot = item * width
        if len(rows):
            row, slot = rows[item] * width, slots[item] * width
            ahead = min(item + _ROWS_AHEAD, stop - 1)
            _prefetch_row(weights, rows[ahead], width)
            _prefetch_row(means, slots[ahead], width)
            _prefetch_row(squares, slots[ahead], width)
        for k in range(min(width, len(gradient) - first)):
            weight, slope = weights[row + k], sign * gradient[first + k]
            direction = slope = slope + decay * weight if decay else slope
            if means is not None:
                means[slot + k] = mean = mean_kept * means[slot + k] + mean_added * slope
                direction = slope + mean_kept * mean if looks_ahead else mean
            if squares is not None:
                square = square_kept * squares[slot + k] + square_added * slope * slope
                squares[slot + k] = square
                if peaks is not None:
                    peaks[slot + k] = square = max(peaks[slot + k], square)
                direction /= math.sqrt(square + floor) + eps
            weights[row + k] = weight_kept * weight - rate * direction


@inlined
def _prefetch_row(array: Array | None, row: int, width: int) -> None:
    if array is not None:
        # One line more, since a row need not start on one.
        for offset in range(0, min(width * array.itemsize, _PREFETCHED_BYTES) + 1, CACHE_LINE):
            prefetch(array, row * width + offset // array.itemsize)
