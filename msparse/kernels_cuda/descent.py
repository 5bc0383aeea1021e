"""An optimizer's step, composed of CuPy's operations."""

from msparse._base.arrays import Array
from msparse._base.descent import Descent, Moments
from msparse.kernels_cuda.runtime import cupy


def descend(
    weights: Array,
    moments: Moments,
    gradient: Array,
    places: tuple[Array, Array] | None,
    factors: Descent,
) -> None:
    """For each row of `gradient`, `places` names its row in `weights` and in the moments."""
    (rows, slots), (means, squares, peaks) = places or (..., ...), moments
    weight, slope = weights[rows], factors.sign * gradient
    direction = slope = slope + factors.decay * weight if factors.decay else slope
    if means is not None:
        means[slots] = mean = factors.mean_kept * means[slots] + factors.mean_added * slope
        direction = slope + factors.mean_kept * mean if factors.looks_ahead else mean
    if squares is not None:
        square = factors.square_kept * squares[slots] + factors.square_added * slope * slope
        squares[slots] = square
        if peaks is not None:
            peaks[slots] = square = cupy.maximum(peaks[slots], square)
        direction = direction / (cupy.sqrt(square + factors.floor) + factors.eps)
    weights[rows] = factors.weight_kept * weight - factors.rate * direction
