"""The arguments of `.to()`."""

from typing import Any

from msparse._arrays import DType
from msparse._core.handles import Dense, Sparse
from msparse._devices import Device, names_device, resolve
from msparse._dtypes import as_dtype
from msparse._extras import is_instance_if_loaded


def destination(device: Any, dtype: Any, now_on: Device, now_in: DType) -> tuple[Device, DType]:
    """Where to and in what dtype. As in PyTorch, a dtype may come first and alone."""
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
