"""What the creation functions take: sizes, numbers, shared keywords, constants and defaults."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from msparse._base import cuda_loader, dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import CPU, Device, DeviceLike, resolve, set_device
from msparse._base.shapes import ShapeLike, as_shape
from msparse._core.autograd.graph import set_requires_grad
from msparse._core.autograd.views import deliver
from msparse._core.backends import device_of, kernels_for, to_host, working_on
from msparse._core.construction import as_input
from msparse._core.handles import Dense, Operand, Tensor, wrap
from msparse._core.operands import as_number

__all__ = [
    "DoubleTensor", "FloatTensor", "HalfTensor", "channels_last", "contiguous_format",
    "get_default_dtype", "preserve_format", "set_default_dtype", "set_default_tensor_type",
    "strided",
]  # fmt: skip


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


def get_default_dtype() -> DType:
    """The dtype of Python floats: float32, unless it has been set."""
    return dtypes.default_dtype("f")


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the dtype of Python floats, and with it that of complex numbers, for the process."""
    dtype = dtypes.as_dtype(d)
    if dtype.kind != "f":
        raise TypeError(f"the default dtype must be a float, not {dtype}")
    dtypes.set_default_float(dtype)


def set_default_tensor_type(t: TensorType | str) -> None:
    """Set the default dtype and device by a name: `DoubleTensor`, `"torch.cuda.FloatTensor"`."""
    name = str(t).removeprefix("torch.").removeprefix("msparse.")
    tensor_type = TensorType.__members__.get(name.removeprefix("cuda."))
    if tensor_type is None:
        error = ValueError if isinstance(t, str) else TypeError
        raise error(
            f"{t!r} cannot be the default type: name HalfTensor, FloatTensor or DoubleTensor"
        )
    set_device("cuda" if name.startswith("cuda.") else "cpu")
    set_default_dtype(tensor_type.value)


def as_size(extents: tuple[ShapeLike, ...], size: ShapeLike | None) -> Shape:
    """The shape in `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if bool(extents) == (size is not None):
        raise TypeError("give the size once: as (2, 3), as 2, 3, or as () for no axes")
    if not extents:
        return as_shape(size)
    return as_shape(extents[0] if len(extents) == 1 else extents)


def as_scalar(value: object, what: str) -> Any:
    """A Python number from a number, or from a tensor or an array with no axes."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, Dense | np.ndarray):
        array = value._array if isinstance(value, Dense) else value
        value = value if array.ndim else to_host(array).item()
    return as_number(value, what)


def as_finite(value: object, what: str) -> Any:
    """A finite real number."""
    if type(value) is int:
        return value
    number = as_scalar(value, what)
    if isinstance(number, complex):
        raise TypeError(f"{what} must be real, not {number}")
    if not -math.inf < number < math.inf:
        raise ValueError(f"{what} must be finite, not {number}")
    return number


@functools.cache
def exact_integers(dtype: DType) -> tuple[int, int]:
    """The least and the greatest integer between which `dtype` holds every integer."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind == "b":
        return 0, 1
    largest = 2 ** (np.finfo(dtype).nmant + 1)
    return -largest, largest


def require_exact(first: float, last: float, dtype: DType) -> None:
    least, greatest = exact_integers(dtype)
    if not (least <= first <= greatest and least <= last <= greatest):
        raise ValueError(
            f"the numbers from {first} to {last} do not fit in {dtype}, "
            f"which holds the integers from {least} to {greatest}"
        )


Fill: TypeAlias = Callable[[Shape, DType, Device], Array]  # makes the array of a new tensor


class _CommonOptions(TypedDict, total=False):
    dtype: DTypeLike | None
    layout: Layout | None
    device: DeviceLike | None
    requires_grad: bool
    pin_memory: bool


class Options(_CommonOptions, total=False):
    out: Tensor | None


class LikeOptions(_CommonOptions, total=False):
    memory_format: MemoryFormat | None


def create(
    fill: Fill,
    shape: Shape,
    usual_dtype: DType | None = None,
    axis_order: Shape | None = None,
    /,
    *,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor, whose axes lie in memory in `axis_order`, the outermost first.

    It switches to the device itself, so only callers whose floats can overflow need `scoped`.
    """
    if layout is not None and layout is not strided:
        raise ValueError(f"layout must be msparse.strided, not {layout!r}")
    if out is not None:
        dtype, device = _agree_with(out, dtype, device)
    if dtype is not None:
        dtype = dtypes.as_dtype(dtype)
    else:
        dtype = dtypes.default_dtype("f") if usual_dtype is None else usual_dtype
    target = device if device is CPU else resolve(device)
    if axis_order:
        shape = tuple(shape[axis] for axis in axis_order)
    with working_on(target):
        kernels_for(target).require_room(shape, dtype)
        array = fill(shape, dtype, target)
    if pin_memory:
        array = pinned(array)
    if axis_order:
        array = array.transpose([axis_order.index(axis) for axis in range(len(shape))])
    result = wrap(array)
    if requires_grad is not False:
        set_requires_grad(result, requires_grad)
    if out is None:
        return result
    deliver(wrap(array), out)
    if requires_grad:
        set_requires_grad(out, True)
    return out


def create_like(fill: Fill, input: Operand, options: LikeOptions) -> Tensor:
    """A new tensor with the shape of `input`, and by default its dtype, device and axis order."""
    like = as_input(input)._array
    remaining: dict[str, Any] = {**options}
    axis_order = _axis_order(like, remaining.pop("memory_format", None))
    if remaining.get("device") is None:
        remaining["device"] = device_of(like)
    return create(fill, like.shape, like.dtype, axis_order, **remaining)


def pinned(array: Array) -> Array:
    """A copy in page-locked host memory, from which transfers to a GPU are quicker."""
    if (device := device_of(array)) is not CPU:
        raise ValueError(f"pin_memory is for tensors on the CPU, but this one is on {device}")
    memory = cuda_loader.load().xp.cuda.alloc_pinned_memory(max(array.nbytes, 1))
    copy: Array = np.ndarray(array.shape, array.dtype, memory)
    copy[...] = array
    return copy


def _agree_with(
    out: object, dtype: DTypeLike | None, device: DeviceLike | None
) -> tuple[DType, DeviceLike]:
    if not isinstance(out, Dense):
        raise TypeError(f"out must be a Tensor, not {type(out).__name__}")
    if dtype is not None and (asked := dtypes.as_dtype(dtype)) != out._array.dtype:
        raise TypeError(f"dtype is {asked}, but out has dtype {out._array.dtype}")
    return out._array.dtype, device_of(out._array) if device is None else device


def _axis_order(like: Array, memory_format: object) -> Shape | None:
    """The order of the axes in memory, or None for row-major order."""
    if memory_format is None or memory_format is preserve_format:
        if like.flags.c_contiguous or 0 in like.strides:
            return None
        return tuple(sorted(range(like.ndim), key=lambda axis: -abs(like.strides[axis])))
    if memory_format is contiguous_format:
        return None
    if memory_format is not channels_last:
        raise TypeError(f"{memory_format!r} is not a memory format, such as preserve_format")
    if like.ndim != 4:
        raise ValueError(f"channels_last needs a tensor with 4 axes, not {like.ndim}")
    return 0, 2, 3, 1
