"""What `sort`, `topk`, `max` and the others that return values with their indices share."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import deliver, prepare_write
from msparse._core.backends import device_of, kernels_of, require_device
from msparse._core.construction import as_input
from msparse._core.handles import Dense, Operand, Tensor, wrap
from msparse._dense.reductions.axes import one_axis
from msparse._dense.shapes.subscripts import along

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
