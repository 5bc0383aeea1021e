"""The sizes of vectors, and the powers of two that bring them near 1 without rounding."""

import math

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._core.backends import kernels_of


def norm_of(vector: Array) -> float:
    """The Euclidean norm, even where squares would overflow or vanish."""
    if not len(vector):
        return 0.0
    norm = _plain_norm(vector)
    if is_moderate(norm, vector.dtype):
        return norm
    unit = unit_for(abs(vector).max().item(), vector.dtype)
    return unit * _plain_norm(vector / unit)


def _plain_norm(vector: Array) -> float:
    return root(kernels_of(vector).inner_products(vector, vector))


def root(square: Array) -> float:
    return math.sqrt(square.item().real)


def is_moderate(size: float, dtype: DType) -> bool:
    """Whether its square lies well within the range of `dtype`."""
    limit = 2.0 ** (np.finfo(dtype).maxexp // 4)
    return 1 / limit < size < limit


def unit_for(size: float, dtype: DType) -> float:
    """A power of two near `size`."""
    limit = -np.finfo(dtype).minexp
    return 2.0 ** max(-limit, min(math.frexp(size)[1], limit))
