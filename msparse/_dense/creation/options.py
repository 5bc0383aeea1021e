"""The keyword arguments that all creation functions share."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from msparse._base import cuda_loader, dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import CPU, Device, DeviceLike, resolve
from msparse._core.autograd.graph import set_requires_grad
from msparse._core.autograd.views import deliver
from msparse._core.backends import device_of, kernels_for, working_on
from msparse._core.construction import as_input
from msparse._core.handles import Dense, Tensor, wrap
from msparse._dense.creation import tokens

# A function and its last arguments: `function(shape, dtype, device, *arguments)` is a new array.
Recipe: TypeAlias = tuple[Callable[..., Array], *tuple[Any, ...]]


class _CommonOptions(TypedDict, total=False):
    dtype: DTypeLike | None
    layout: tokens.Layout | None
    device: DeviceLike | None
    requires_grad: bool
    pin_memory: bool


class Options(_CommonOptions, total=False):
    out: "Tensor | None"


class LikeOptions(_CommonOptions, total=False):
    memory_format: tokens.MemoryFormat | None


def create(
    recipe: Recipe,
    shape: Shape,
    usual_dtype: DType | None = None,
    axis_order: Shape | None = None,
    /,
    *,
    out: "Tensor | None" = None,
    dtype: DTypeLike | None = None,
    layout: tokens.Layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> "Tensor":
    """A new tensor, whose axes lie in memory in `axis_order`, the outermost first.

    It switches to the device itself, so only callers whose floats can overflow need `scoped`.
    """
    if layout is not None and layout is not tokens.strided:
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
    if target is CPU:
        array = _follow(recipe, shape, dtype, CPU)
    else:
        with working_on(target):
            array = _follow(recipe, shape, dtype, target)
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


def create_like(recipe: Recipe, input: Any, options: LikeOptions) -> "Tensor":
    """A new tensor with the shape of `input`, and by default its dtype, device and axis order."""
    like = as_input(input)._array
    remaining: dict[str, Any] = {**options}
    axis_order = _axis_order(like, remaining.pop("memory_format", None))
    if remaining.get("device") is None:
        remaining["device"] = device_of(like)
    return create(recipe, like.shape, like.dtype, axis_order, **remaining)


def pinned(array: Array) -> Array:
    """A copy in page-locked host memory, from which transfers to a GPU are quicker."""
    if (device := device_of(array)) is not CPU:
        raise ValueError(f"pin_memory is for tensors on the CPU, but this one is on {device}")
    memory = cuda_loader.load().xp.cuda.alloc_pinned_memory(max(array.nbytes, 1))
    copy: Array = np.ndarray(array.shape, array.dtype, memory)
    copy[...] = array
    return copy


def _follow(recipe: Recipe, shape: Shape, dtype: DType, device: Device) -> Array:
    kernels_for(device).require_room(shape, dtype)
    return recipe[0](shape, dtype, device, *recipe[1:])


def _agree_with(out: Any, dtype: Any, device: DeviceLike | None) -> tuple[DType, DeviceLike]:
    if not isinstance(out, Dense):
        raise TypeError(f"out must be a Tensor, not {type(out).__name__}")
    if dtype is not None and (asked := dtypes.as_dtype(dtype)) != out._array.dtype:
        raise TypeError(f"dtype is {asked}, but out has dtype {out._array.dtype}")
    return out._array.dtype, device_of(out._array) if device is None else device


def _axis_order(like: Array, memory_format: Any) -> Shape | None:
    """None stands for the usual order."""
    if memory_format is None or memory_format is tokens.preserve_format:
        if like.flags.c_contiguous or 0 in like.strides:
            return None
        return tuple(sorted(range(like.ndim), key=lambda axis: -abs(like.strides[axis])))
    if memory_format is tokens.contiguous_format:
        return None
    if memory_format is not tokens.channels_last:
        raise TypeError(f"{memory_format!r} is not a memory format, such as preserve_format")
    if like.ndim != 4:
        raise ValueError(f"channels_last needs a tensor with 4 axes, not {like.ndim}")
    return 0, 2, 3, 1
