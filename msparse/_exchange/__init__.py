"""Tensors to and from other libraries' objects."""

from typing import Any

from msparse._core import dlpack
from msparse._core.handles import Tensor, wrap
from msparse._exchange.scipy_arrays import from_scipy, to_scipy
from msparse._exchange.torch_tensors import dense_to_torch, from_torch, sparse_to_torch


def from_dlpack(data: Any) -> "Tensor":
    """A tensor in the memory of any array that supports DLPack, on the device where that lies."""
    return wrap(dlpack.from_dlpack(data))
