"""Reading the arguments that dense and sparse tensors share."""

from __future__ import annotations

from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from msparse._base.arrays import DType, Shape
from msparse._base.devices import Device, DeviceLike, names_device, resolve
from msparse._base.dtypes import as_dtype
from msparse._base.imports import is_instance_if_loaded
from msparse._core.construction import as_input
from msparse._core.handles import Dense, Sparse

Destination: TypeAlias = DeviceLike | DTypeLike | Dense | Sparse  # the first argument of `to`


def destination(
    device: Any, dtype: DTypeLike | None, now_on: Device, now_in: DType
) -> tuple[Device, DType]:
    """The device and dtype that `to` was given. As in PyTorch, a dtype or tensor may come alone."""
    if dtype is None and (
        isinstance(device, Dense | Sparse) or is_instance_if_loaded(device, "torch", "Tensor")
    ):
        like: Any = device
        device, dtype = like.device, like.dtype
    if device is not None and dtype is None and not names_device(device):
        device, dtype = None, device
    return (
        now_on if device is None else resolve(device),
        now_in if dtype is None else as_dtype(dtype),
    )


def shape_of(tensor: object) -> Shape:
    return tensor._pattern.shape if isinstance(tensor, Sparse) else as_input(tensor).shape
