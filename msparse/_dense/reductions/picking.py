"""Sorting, and what the functions that return values with their indices share.

Equal elements always keep their order, and NaN is the largest.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape
from msparse._base.shapes import as_integer
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver, prepare_write
from msparse._core.backends import device_of, kernels_of, require_device
from msparse._core.construction import as_input
from msparse._core.handles import Dense, Operand, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.reductions.axes import by_lines, either_dim, one_axis
from msparse._dense.shapes.subscripts import along

__all__ = ["argsort", "sort", "topk"]

_HEAP_ELEMENTS = 1 << 18  # beyond this many, a heap beats a partition for a small k
_HEAP_RATIO = 32  # k is small if a line is this many times longer
_FEW_ENOUGH_TO_SORT = 1024

OutPair: TypeAlias = "tuple[Tensor, Tensor] | None"


class ValuesAndIndices(NamedTuple):  # stored pickles name this module, so the class cannot move
    """Elements, and their int64 positions along the axis that they were picked from."""

    values: Tensor
    indices: Tensor


def ordered_input(input: Operand, name: str) -> Tensor:
    tensor = as_input(input)
    if tensor._array.dtype.kind == "c":
        raise TypeError(f"{name} needs real numbers: {tensor._array.dtype} has no order")
    return tensor


def array_and_axis(tensor: Dense, dim: object) -> tuple[Array, int]:
    """The array, with at least one axis, and the axis that `dim` names."""
    array = tensor._array
    return array if array.ndim else array.reshape(1), one_axis(array, dim)


def picked(
    tensor: Dense, indices: Array, axis: int, out: OutPair, keepdim: bool = True
) -> ValuesAndIndices:
    """The elements at `indices`, and those indices, which are distinct within each line."""
    array = tensor._array if tensor._array.ndim else tensor._array.reshape(1)
    values, picked_shape = array[along(indices, axis)], indices.shape
    if not (keepdim and tensor._array.ndim):
        values, indices = values.squeeze(axis), indices.squeeze(axis)
    pair = ValuesAndIndices(wrap(values), wrap(indices))
    if is_recording(tensor):
        record(pair.values, (tensor, _put_back, pair.indices, picked_shape, axis, array.shape))
    return deliver_pair(pair, out)


@gradient_rule
def _put_back(
    gradient: Array, indices: Array, picked_shape: Shape, axis: int, shape: Shape
) -> Array:
    spread = kernels_of(gradient).zeros(shape, gradient.dtype)
    spread[along(indices.reshape(picked_shape), axis)] = gradient.reshape(picked_shape)
    return spread


def deliver_pair(pair: ValuesAndIndices, out: OutPair) -> ValuesAndIndices:
    """`pair`, or `out` filled with it. If either part of `out` is unfit, neither changes."""
    if out is None:
        return pair
    if not isinstance(out, tuple | list) or [isinstance(part, Dense) for part in out] != [True] * 2:
        raise TypeError("out must be a pair of Tensors, for the values and the indices")
    found, wanted = out[1]._array, pair.indices._array
    if found.dtype != dtypes.int64:
        raise TypeError(f"the indices in out must be int64, not {found.dtype}")
    if found.size and found.shape != wanted.shape:
        raise ValueError(f"the indices in out must have shape {wanted.shape}, not {found.shape}")
    for part in out:
        require_device(part._array, device_of(wanted), "out")
    if kernels_of(found).xp.shares_memory(out[0]._array, found):
        raise ValueError("the values and the indices in out share their memory")
    prepare_write(out[1])
    return ValuesAndIndices(deliver(pair.values, out[0]), deliver(pair.indices, out[1]))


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
