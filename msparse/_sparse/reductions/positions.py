"""Where extremes and non-zeros lie. Absent entries count as zeros."""

import functools
from typing import Any

from msparse._base import dtypes
from msparse._base.arrays import position_dtype
from msparse._base.shapes import as_axes, as_axis
from msparse._core.autograd.grad_mode import no_grad
from msparse._core.handles import Sparse, Tensor, wrap, wrap_like
from msparse._core.patterns.coordinates import ravel
from msparse._sparse.formats import coalesced, without_dense_axes, without_zeros
from msparse._sparse.reductions import statistics
from msparse._sparse.reductions.cells import Axes, reduced
from msparse._sparse.reductions.sums import sum_axes


def nonzero(sparse: Sparse) -> tuple[Tensor, ...]:
    pattern = without_zeros(without_dense_axes(coalesced(sparse)))._pattern
    return tuple(wrap(pattern.kernels.cast(at, dtypes.int64)) for at in pattern.coordinates())


def count_nonzero(sparse: Sparse, axis: Any, keepdims: bool) -> Tensor:
    sparse = coalesced(sparse)
    marks = wrap(sparse._pattern.kernels.is_nonzero(sparse._values._array))
    return sum_axes(wrap_like(sparse, marks), axis, keepdims)


def position_of_extreme(sparse: Sparse, axis: Any, keepdims: bool, *, is_max: bool) -> Tensor:
    """The first along one axis, or in the flattened tensor. NaN wins."""
    name, pattern = "argmax" if is_max else "argmin", sparse._pattern
    axis = None if axis is None else as_axis(axis, len(pattern.shape))
    statistics.require_extreme(sparse, axis, name)
    if statistics.count_along(pattern, as_axes(axis, len(pattern.shape))) >= 2**63:
        raise ValueError(f"{name} cannot number the elements of shape {pattern.shape} in 64 bits")
    find = functools.partial(_first_extremes, is_max=is_max)
    with no_grad():
        return reduced(
            find, sparse, axis, keepdims, dtypes.int64, words_per_cell=4, words_per_value=4
        )


def _first_extremes(sparse: Sparse, axes: Axes, is_max: bool) -> Tensor:
    sparse = without_dense_axes(coalesced(sparse))
    pattern, kernels, xp = sparse._pattern, sparse._pattern.kernels, sparse._pattern.kernels.xp
    extremes = statistics.extremes(sparse, axes, is_max)._array
    best, count = extremes.reshape(-1), statistics.count_along(pattern, axes)
    groups, order = statistics.grouping(pattern, statistics.kept_axes(pattern, axes))
    coordinates, extents = pattern.coordinates(), tuple(pattern.shape[axis] for axis in axes)
    places = ravel([coordinates[axis] for axis in axes], extents).astype(
        position_dtype(count), copy=False
    )
    values, cells = sparse._values._array, kernels.expand_rows(groups)
    if order is not None:
        values, places = kernels.gather(values, order), kernels.gather(places, order)

    # Counted from the end, so that 0 stands for none and the first is the largest.
    wins = (values == kernels.gather(best, cells)) | (values != values)
    stored = kernels.row_extremes(groups, ((count - places) * wins)[:, None], True)[:, 0]
    first = count - stored.astype(dtypes.int64)
    if (is_zero := best == 0).any():
        # The entries before a line's first gap are those whose place is their rank.
        ranks = xp.arange(pattern.nnz, dtype=groups.indptr.dtype) - kernels.gather(
            groups.indptr, cells
        )
        gaps = kernels.trues_before(places == ranks, groups.indptr)
        first = xp.where(is_zero, xp.minimum(first, gaps[1:] - gaps[:-1]), first)
    return wrap(first.reshape(extremes.shape))
