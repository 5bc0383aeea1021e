"""Tensors to and from other libraries' objects."""

from msparse._core import dlpack
from msparse._core.handles import Tensor, wrap


def from_dlpack(data: object) -> Tensor:
    """A tensor in the memory of any array that supports DLPack, on the device where that lies."""
    return wrap(dlpack.from_dlpack(data))
