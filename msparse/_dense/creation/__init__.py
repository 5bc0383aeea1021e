"""New tensors from existing data, from one repeated value, or from evenly spaced numbers."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.backend import Backend
from msparse._base.devices import Device, DeviceLike
from msparse._base.shapes import ShapeLike, as_integer, as_shape
from msparse._core.autograd.graph import set_requires_grad
from msparse._core.backends import kernels_for
from msparse._core.construction import dense_from
from msparse._core.dlpack import borrowed
from msparse._core.handles import Dense, Operand, Tensor, wrap
from msparse._core.operands import from_array, from_python, number_dtype
from msparse._core.scoping import scoped
from msparse._dense.creation.options import (
    LikeOptions,
    Options,
    as_finite,
    as_scalar,
    as_size,
    create,
    create_like,
    exact_integers,
    pinned,
    require_exact,
)

__all__ = [
    "arange", "as_tensor", "empty", "empty_like", "eye", "from_numpy", "full", "full_like",
    "linspace", "logspace", "ones", "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip


def tensor(
    data: Operand | ArrayLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor, with no gradient history.

    Args:
        data: What to copy. `as_tensor` shares it instead.
        dtype: By default an array keeps its own; Python floats give the default, ints int64.
        device: Such as "cpu" or "cuda:1".
        requires_grad: Whether `backward` computes a gradient for the result.
        pin_memory: Use page-locked host memory, for quicker transfers to a GPU. It needs CUDA.

    Examples:
        >>> import msparse as ms
        >>> ms.tensor([1.0, 2.0])
        Tensor(shape=(2,), dtype=float32,
               value=[1., 2.])
    """
    source = wrap(data._array) if isinstance(data, Dense) else borrowed(data)
    result = dense_from(source, dtype, device, copy=not pin_memory)
    if pin_memory:
        result = wrap(pinned(result._array))
    if requires_grad is not False:
        set_requires_grad(result, requires_grad)
    return result


def as_tensor(
    data: Operand | ArrayLike, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A tensor that shares the memory of `data`, unless the dtype or the device has to change.

    `data` may be any array that supports DLPack or the CUDA array interface.
    """
    return dense_from(borrowed(data), dtype, device, copy=False)


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A CPU tensor that shares the memory of `array`, unless its byte order is foreign.

    Examples:
        >>> import msparse as ms
        >>> import numpy as np
        >>> array = np.zeros(2, np.float32)
        >>> x = ms.from_numpy(array)
        >>> array[0] = 5
        >>> x.tolist()
        [5.0, 0.0]
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not {type(array).__name__}")
    return wrap(from_array(array, "the array"))


def empty(*extents: ShapeLike, size: ShapeLike | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor with uninitialised elements: `empty(2, 3)` or `empty((2, 3))`."""
    return create(_empty, as_size(extents, size), **options)


def zeros(*extents: ShapeLike, size: ShapeLike | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros: `zeros(2, 3)` or `zeros((2, 3))`.

    Args:
        *extents: The length of each axis, or one sequence of them.
        size: The shape as a keyword, in place of `extents`.
        **options: The keywords that the creation functions share. `dtype` defaults here to
            `get_default_dtype()`. `device`, `requires_grad` and `pin_memory` are as in `tensor`.
            `out` is a Tensor to fill and return, and `layout` can only be `msparse.strided`.
            A `_like` function takes `memory_format` in place of `out`.

    Examples:
        >>> import msparse as ms
        >>> ms.zeros(2, 3).tolist()
        [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
        >>> ms.zeros(2, dtype=ms.int32).tolist()
        [0, 0]
    """
    return create(_zeros, as_size(extents, size), **options)


def ones(*extents: ShapeLike, size: ShapeLike | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones: `ones(2, 3)` or `ones((2, 3))`. The arguments are those of `zeros`.

    Examples:
        >>> import msparse as ms
        >>> ms.ones(2, 3).tolist()
        [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
    """
    return create(_ones, as_size(extents, size), **options)


@scoped
def full(size: ShapeLike, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor in which every element is `fill_value`, whose type decides the default dtype."""
    value = as_scalar(fill_value, "fill_value")
    return create(partial(_full, value), as_shape(size), number_dtype(value), **options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix of `n` rows and `m` or `n` columns, with ones on the diagonal and zeros off it."""
    return create(_identity, as_shape((n, n if m is None else m)), **options)


def empty_like(input: Operand, **options: Unpack[LikeOptions]) -> Tensor:
    """Uninitialised elements with the shape and, by default, the dtype and device of `input`."""
    return create_like(_empty, input, options)


def zeros_like(input: Operand, **options: Unpack[LikeOptions]) -> Tensor:
    """Zeros with the shape and, by default, the dtype and device of `input`."""
    return create_like(_zeros, input, options)


def ones_like(input: Operand, **options: Unpack[LikeOptions]) -> Tensor:
    """Ones with the shape and, by default, the dtype and device of `input`."""
    return create_like(_ones, input, options)


@scoped
def full_like(input: Operand, fill_value: Operand, **options: Unpack[LikeOptions]) -> Tensor:
    """`fill_value` with the shape and, by default, the dtype and device of `input`."""
    return create_like(partial(_full, as_scalar(fill_value, "fill_value")), input, options)


def _empty(shape: Shape, dtype: DType, device: Device) -> Array:
    return kernels_for(device).xp.empty(shape, dtype)


def _zeros(shape: Shape, dtype: DType, device: Device) -> Array:
    return kernels_for(device).xp.zeros(shape, dtype)


def _full(value: complex, shape: Shape, dtype: DType, device: Device) -> Array:
    if not (type(value) is float and dtype.kind == "f"):  # any other number may not fit
        value = from_python(value, "the fill value", dtype)[()]
    array = _empty(shape, dtype, device)
    array.fill(value)
    return array


def _ones(shape: Shape, dtype: DType, device: Device) -> Array:
    array = _empty(shape, dtype, device)
    array.fill(1)
    return array


def _identity(shape: Shape, dtype: DType, device: Device) -> Array:
    return kernels_for(device).xp.eye(*shape, dtype=dtype)


@scoped
def arange(
    start: Operand | None = None,
    end: Operand | None = None,
    step: Operand = 1,
    **options: Unpack[Options],
) -> Tensor:
    """The numbers from `start`, `step` apart, that come before `end`. `arange(n)` starts at 0."""
    if end is None:
        start, end = 0, start
    elif start is None:
        start = 0
    start, end, step = as_finite(start, "start"), as_finite(end, "end"), as_finite(step, "step")
    if not step or (end < start if step > 0 else end > start):
        raise ValueError(f"a step of {step} never leads from {start} to {end}")
    is_integral = isinstance(start + end + step, int)
    count = -((start - end) // step) if is_integral else (end - start) / step
    if count >= 2**63:
        raise ValueError(f"steps of {step} from {start} to {end} give more than 2**63 - 1 numbers")
    usual_dtype = dtypes.int64 if is_integral else None
    return create(partial(_arange, start, end, step), (math.ceil(count),), usual_dtype, **options)


@scoped
def linspace(start: Operand, end: Operand, steps: int = 100, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    return _between(start, end, steps, None, options)


@scoped
def logspace(
    start: Operand, end: Operand, steps: int = 100, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to the power of each number in `linspace(start, end, steps)`."""
    return _between(start, end, steps, as_finite(base, "base"), options)


def _between(
    start: Operand, end: Operand, steps: int, base: float | None, options: Options
) -> Tensor:
    start, end = as_scalar(start, "start"), as_scalar(end, "end")
    if (steps := as_integer(steps, "steps")) < 0:
        raise ValueError(f"steps must not be negative, but is {steps}")
    usual_dtype = dtypes.default_dtype("c" if isinstance(start + end, complex) else "f")
    return create(partial(_spaced, start, end, base), as_shape((steps,)), usual_dtype, **options)


def _arange(
    start: float, end: float, step: float, shape: Shape, dtype: DType, device: Device
) -> Array:
    (count,), kernels = shape, kernels_for(device)
    if dtype.kind in "bc":
        raise TypeError(f"arange makes integers or floats, not {dtype}")
    if not start and step == 1 and end == count <= exact_integers(dtype)[1]:
        return kernels.xp.arange(count, dtype=dtype)
    if dtype.kind == "f":
        values = _counting(count, dtypes.float64, kernels)
        if step != 1:
            values *= float(step)
        if start:
            values += float(start)
        return values.astype(dtype, copy=False)
    if start % 1 or end % 1 or step % 1:
        raise ValueError(f"{dtype} needs a whole start, end and step, not {start}, {end}, {step}")
    if not count:
        return kernels.empty(shape, dtype)
    start, step = int(start), int(step)
    require_exact(start, start + (count - 1) * step, dtype)
    least, greatest = exact_integers(dtype)
    if least <= step <= greatest:
        return kernels.xp.arange(start, start + count * step, step, dtype=dtype)
    values = _counting(count, dtypes.uint64, kernels)  # wraps around to the right numbers
    return (values * np.uint64(step % 2**64) + np.uint64(start % 2**64)).astype(dtype)


def _spaced(
    start: complex, end: complex, base: float | None, shape: Shape, dtype: DType, device: Device
) -> Array:
    (steps,), kernels = shape, kernels_for(device)
    is_complex = isinstance(start + end, complex)
    if dtype.kind == "b" or (is_complex and dtype.kind != "c"):
        raise TypeError(f"{dtype} cannot hold the numbers from {start} to {end}")
    if dtype.kind in "iu":
        start, end = int(as_finite(start, "start")), int(as_finite(end, "end"))
    values = _counting(steps, dtypes.float64, kernels)
    if dtype.kind == "c":
        values = values.astype(dtypes.complex128)
    # Each half counts from its own end, so that both ends are exact.
    front, back = values[: max(steps // 2, 1)], values[max(steps // 2, 1) :]
    back -= steps - 1
    values *= (end - start) / max(steps - 1, 1)
    front += start * 1.0
    back += end * 1.0
    if base is not None:
        kernels.xp.power(float(base), values, out=values)
    if dtype.kind in "iu" and steps:
        require_exact(values.min().item(), values.max().item(), dtype)
    return values.astype(dtype, copy=False)


def _counting(count: int, dtype: DType, kernels: Backend) -> Array:
    kernels.require_room((count,), dtype)
    return kernels.xp.arange(count, dtype=dtype)
