"""The constants that PyTorch's creation functions take."""

import enum
from typing import Any


class _Token(enum.Enum):
    def __repr__(self) -> str:
        return f"msparse.{self.name}"

    __str__ = __repr__

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.name

    def __init__(self, *_: object) -> None:
        self.__module__ = "msparse"  # pickles must not name a private module


class Layout(_Token):
    strided = enum.auto()


class MemoryFormat(_Token):
    preserve_format = enum.auto()
    contiguous_format = enum.auto()
    channels_last = enum.auto()


class TensorType(_Token):
    """Names for `set_default_tensor_type`. They are not classes, and make no tensors."""

    HalfTensor = "float16"
    FloatTensor = "float32"
    DoubleTensor = "float64"


strided = Layout.strided
preserve_format = MemoryFormat.preserve_format
contiguous_format = MemoryFormat.contiguous_format
channels_last = MemoryFormat.channels_last
HalfTensor = TensorType.HalfTensor
FloatTensor = TensorType.FloatTensor
DoubleTensor = TensorType.DoubleTensor
