"""Dense torch tensors as the arrays that kernels take, and back."""

import numpy as np

from msparse._base.arrays import Array
from msparse._base.devices import CPU
from msparse._base.dtypes import promote
from msparse._core.backends import device_of
from msparse._exchange.torch_tensors import array_of
from msparse.interop.torch._gpu import owning_tensor
from msparse.interop.torch._library import Tensor, torch

_UNPROMOTED = {torch.uint16, torch.uint32, torch.uint64}  # PyTorch promotes these only with floats
_WORKING = {torch.float16: torch.float32, torch.bfloat16: torch.float32}


def common_dtype(first: Tensor, second: Tensor) -> torch.dtype:
    dtype = first.dtype
    if dtype is second.dtype:
        return dtype
    pair = dtype, second.dtype
    if not _UNPROMOTED.isdisjoint(pair) and torch.bfloat16 not in pair:
        names = (str(each).removeprefix("torch.") for each in pair)
        return getattr(torch, promote(*map(np.dtype, names)).name)
    return torch.promote_types(dtype, second.dtype)


def operand(tensor: Tensor, dtype: torch.dtype) -> Array:
    """`tensor` as kernels take it for a result of `dtype`."""
    working = _WORKING.get(dtype, dtype)
    return array_of(tensor if tensor.dtype is working else tensor.to(working), "an operand")


def result(array: Array, dtype: torch.dtype) -> Tensor:
    """A tensor of `dtype` from a new array, which was computed in the working dtype."""
    tensor = torch.from_numpy(array) if device_of(array) is CPU else owning_tensor(array)
    return tensor.to(dtype) if dtype in _WORKING else tensor
