"""An optimizer's step, in one pass over the weights and their moments."""

import math
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.descent import Descent, Moments
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.storage import contiguous

_BLOCK = 1024  # the length of a run, if all weights are changed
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
    rows, slots = places or (_EVERY_ROW, _EVERY_ROW)
    numbers = np.array(factors, weights.dtype)
    step = weights.reshape(-1), contiguous(gradient).reshape(-1), rows, slots, width, numbers
    flat_moments = (None if each is None else each.reshape(-1) for each in moments)
    _descend(-(-gradient.size // width), None, 2 * gradient.size, step, *flat_moments)


class _Step(NamedTuple):
    """The gradient's run `k` of `width` numbers belongs to `rows[k]`, and to `slots[k]`."""

    weights: Array
    gradient: Array
    rows: Array  # empty if every run belongs to the same run of the weights and the moments
    slots: Array  # the rows of the moments
    width: int
    factors: Array  # the fields of a `Descent`


@ParallelKernel
def _descend(
    items: range, step: _Step, means: Array | None, squares: Array | None, peaks: Array | None
) -> None:
    """Apply the formulas of `Descent` to each run of the gradient."""
    weights, gradient, rows, slots, width, factors = step
    rate, sign, decay, weight_kept, mean_kept, mean_added, looks_ahead = factors[:7]
    square_kept, square_added, floor, eps = factors[7:]
    for item in items:
        first = row = slot = item * width
        if len(rows):
            row, slot = rows[item] * width, slots[item] * width
            ahead = min(item + _ROWS_AHEAD, items.stop - 1)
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
