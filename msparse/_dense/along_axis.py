"""Subscripts that pick elements along one axis."""

import functools

import numpy as np

from msparse._base.arrays import Array
from msparse._core.backends import kernels_of

_FEW_ENOUGH_TO_KEEP = 1024


def along(indices: Array, axis: int) -> tuple[Array, ...]:
    """The subscript that takes `indices` along `axis`, and every position on the other axes."""
    last, subscript = indices.ndim - 1, [indices] * indices.ndim
    for other, size in enumerate(indices.shape):
        if other != axis:
            shape = (size,) + (1,) * (last - other)
            if type(indices) is np.ndarray and size <= _FEW_ENOUGH_TO_KEEP:
                subscript[other] = _host_positions(shape)
            else:
                subscript[other] = kernels_of(indices).xp.arange(size).reshape(shape)
    return tuple(subscript)


@functools.lru_cache(maxsize=64)
def _host_positions(shape: tuple[int, ...]) -> Array:
    return np.arange(shape[0]).reshape(shape)
