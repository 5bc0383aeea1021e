"""Sorting. Equal elements always keep their order, and NaN is the largest."""

from __future__ import annotations

import numpy as np

from msparse._base.arrays import Array
from msparse._base.shapes import as_integer
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.handles import Operand, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.reductions.axes import by_lines, either_dim
from msparse._dense.reductions.picking import (
    OutPair,
    ValuesAndIndices,
    array_and_axis,
    ordered_input,
    picked,
)
from msparse._dense.shapes.subscripts import along

__all__ = ["argsort", "sort", "topk"]


_HEAP_ELEMENTS = 1 << 18  # beyond this many, a heap beats a partition for a small k
_HEAP_RATIO = 32  # k is small if a line is this many times longer
_FEW_ENOUGH_TO_SORT = 1024


@scoped
def sort(
    input: Operand,
    dim: int | None = None,
    descending: bool = False,
    *,
    stable: bool = False,
    out: OutPair = None,
    axis: int | None = None,
) -> ValuesAndIndices:
    """The elements in order along `dim` (the last by default), and where they were."""
    tensor = ordered_input(input, "sort")
    lines, axis = array_and_axis(tensor, _last_by_default(dim, axis))
    return picked(tensor, _order(lines, axis, descending), axis, out)


@scoped
def argsort(
    input: Operand,
    dim: int | None = None,
    descending: bool = False,
    *,
    stable: bool = False,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """The indices that `sort` gives."""
    tensor = ordered_input(input, "argsort")
    lines, axis = array_and_axis(tensor, _last_by_default(dim, axis))
    return deliver(wrap(_order(lines, axis, descending).reshape(tensor._array.shape)), out)


@scoped
def topk(
    input: Operand,
    k: int,
    dim: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: OutPair = None,
    axis: int | None = None,
) -> ValuesAndIndices:
    """The `k` largest or smallest elements along `dim`, always in order, and where they were."""
    tensor, k = ordered_input(input, "topk"), as_integer(k, "k")
    lines, axis = array_and_axis(tensor, _last_by_default(dim, axis))
    if not 0 <= k <= lines.shape[axis]:
        raise ValueError(f"k must be from 0 to {lines.shape[axis]}, the axis's size, not {k}")
    k = k if tensor._array.ndim else 1
    if axis == lines.ndim - 1:
        indices = _leading(lines, k, largest)
    else:
        indices = _leading(lines.swapaxes(axis, -1), k, largest).swapaxes(axis, -1)
    return picked(tensor, indices.copy(), axis, out)


def _last_by_default(dim: int | None, axis: int | None) -> int:
    dim = either_dim(dim, axis)
    return -1 if dim is None else dim


def _order(lines: Array, axis: int, descending: bool) -> Array:
    kernels = kernels_of(lines)
    if not lines.size:
        return kernels.xp.empty(lines.shape, "int64")
    backwards = (slice(None),) * axis + (slice(None, None, -1),)  # twice, so ties keep their order

    def order(part: Array, _: object) -> Array:
        if not descending:
            return kernels.argsort(part, axis)
        return part.shape[axis] - 1 - kernels.argsort(part[backwards], axis)[backwards]

    return by_lines(order, (axis,), lines)


def _leading(lines: Array, k: int, largest: bool) -> Array:
    """The first `k` indices of the order along the last axis. Long lines are not sorted whole."""
    xp, last, length = kernels_of(lines).xp, lines.ndim - 1, lines.shape[-1]
    if lines.size <= _FEW_ENOUGH_TO_SORT or not 0 < k <= length // 2:
        return _order(lines, last, largest)[..., :k]
    is_few_of_many = lines.size > _HEAP_ELEMENTS and k <= length // _HEAP_RATIO
    if is_few_of_many and xp is np and lines.dtype.char not in "e?":  # partition is slow on ties
        starts = np.arange(0, lines.size + 1, length)
        is_chosen = kernels_of(lines).top_mask(starts, lines.reshape(-1), k, largest)
    elif (is_chosen := _by_cutoff(lines, k, largest)) is None:
        return _order(lines, last, largest)[..., :k]
    chosen = (xp.flatnonzero(is_chosen) % length).reshape(*lines.shape[:-1], k)
    return chosen[along(_order(lines[along(chosen, last)], last, largest), last)]


def _by_cutoff(lines: Array, k: int, largest: bool) -> Array | None:
    """A mask of the first `k` of each line's order, or None if the last of them is NaN."""
    xp, rank = kernels_of(lines).xp, lines.shape[-1] - k if largest else k - 1
    cutoffs = kernels_of(lines).partition(lines, rank, lines.ndim - 1)[..., rank : rank + 1]
    if xp.isnan(cutoffs).any():
        return None
    is_chosen = ~(lines < cutoffs) if largest else lines <= cutoffs
    if int(xp.count_nonzero(is_chosen)) > k * cutoffs.size:
        is_tied = lines == cutoffs
        is_chosen &= ~is_tied
        vacancies = k - is_chosen.sum(axis=-1, keepdims=True)
        is_chosen |= is_tied & (xp.cumsum(is_tied, axis=-1) <= vacancies)
    return is_chosen
