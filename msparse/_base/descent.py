"""One step of any optimizer, in the form in which both back ends take it."""

from typing import NamedTuple

from msparse._base.arrays import Array


class Moments(NamedTuple):
    """Running sums for each weight, as matrices of one shape. An optimizer has only some."""

    mean: Array | None
    square: Array | None
    peak: Array | None


class Descent(NamedTuple):
    """The factors of these assignments, of which those to absent moments are left out.

    slope = sign * gradient + decay * weight
    mean = mean_kept * mean + mean_added * slope
    square = square_kept * square + square_added * slope**2
    peak = max(peak, square)
    direction = slope + mean_kept * mean if looks_ahead else mean, or else slope
    direction /= sqrt((peak, or else square) + floor) + eps
    weight = weight_kept * weight - rate * direction
    """

    rate: float
    sign: float = 1
    decay: float = 0
    weight_kept: float = 1
    mean_kept: float = 0
    mean_added: float = 1
    looks_ahead: bool = False
    square_kept: float = 1
    square_added: float = 1
    floor: float = 0
    eps: float = 0
