"""Choosing each element from one of several tensors."""

from typing import Any, overload

import numpy as np

from msparse._base.arrays import Array
from msparse._core.autograd.graph import is_recording, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_for, kernels_of, working_on
from msparse._core.construction import as_input, device_of_parts
from msparse._core.handles import Dense, Tensor, wrap
from msparse._core.operands import as_dense
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table, variants
from msparse._dense.pointwise.derivatives import dropped, kept
from msparse._dense.pointwise.evaluation import apply
from msparse._dense.pointwise.promotion import broadcast_shape, plain_number, promoted
from msparse._dense.pointwise.shortcut import plain_arrays


@scoped
def maximum(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The larger of each pair of elements, or NaN if either is."""
    return apply(table.MAXIMUM, input, other, out=out)


@scoped
def minimum(input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor":
    """The smaller of each pair of elements, or NaN if either is."""
    return apply(table.MINIMUM, input, other, out=out)


@scoped
def clamp(input: Any, min: Any = None, max: Any = None, *, out: "Tensor | None" = None) -> "Tensor":
    """Each element raised to at least `min`, then lowered to at most `max`."""
    return apply(*variants.clamping(input, min, max), out=out)


@overload
def where(condition: Any) -> "tuple[Tensor, ...]": ...
@overload
def where(condition: Any, input: Any, other: Any, *, out: "Tensor | None" = None) -> "Tensor": ...
@scoped
def where(
    condition: Any, input: Any = None, other: Any = None, *, out: "Tensor | None" = None
) -> "Tensor | tuple[Tensor, ...]":
    """`input` where `condition` holds, else `other`. Without them, the indices where it holds."""
    if input is None and other is None and out is None:
        array = as_input(condition, "condition")._array
        kernels = kernels_of(array)
        holds = array if array.dtype.kind == "b" else kernels.is_nonzero(array)
        return tuple(map(wrap, kernels.xp.nonzero(kernels.xp.atleast_1d(holds))))
    if input is None or other is None:
        raise TypeError("where takes both input and other, or only a condition")
    mask = condition._array if isinstance(condition, Dense) else None
    arrays = plain_arrays(table.WHERE, (input, other), must_match=True)
    if arrays and type(mask) is np.ndarray and _selects_plainly(mask, *arrays):
        result = wrap(np.where(mask, *arrays))
    else:
        condition, input, other, result = _selected(condition, input, other)
    if is_recording(input, other):
        record(result, (input, kept, condition), (other, dropped, condition))
    return result if out is None else deliver(result, out)


def _selects_plainly(mask: Array, chosen: Array, rejected: Array) -> bool:
    shape = (chosen if type(chosen) is np.ndarray else rejected).shape
    return mask.dtype.kind == "b" and mask.shape == shape


def _selected(*operands: Any) -> tuple[Any, Any, Any, "Tensor"]:
    """The three operands of `where` as it used them, and its result."""
    condition, *choices = map(plain_number, operands)
    device = device_of_parts(condition, *choices)
    kernels, mask = kernels_for(device), as_dense(condition, "condition", device)
    if mask.dtype.kind != "b":
        raise TypeError(f"condition must have dtype bool, not {mask.dtype}")
    with working_on(device):
        (chosen, rejected), dtype = promoted(table.WHERE, choices, device)
        kernels.require_room(broadcast_shape("where", (mask, chosen, rejected)), dtype)
        arrays = (term._array if isinstance(term, Dense) else term for term in (chosen, rejected))
        return mask, chosen, rejected, wrap(kernels.xp.where(mask._array, *arrays))
