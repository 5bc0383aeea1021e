"""Tensors of one repeated value, and identity matrices."""

from typing import Any, Unpack

from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import Device
from msparse._core.backends import kernels_for
from msparse._core.handles import Tensor
from msparse._core.operands import from_python, number_dtype
from msparse._core.scoping import scoped
from msparse._dense.creation.arguments import as_scalar, as_size
from msparse._dense.creation.options import LikeOptions, Options, create, create_like


def empty(*extents: Any, size: Any = None, **options: Unpack[Options]) -> "Tensor":
    """A tensor whose elements are whatever its memory held: `empty(2, 3)` or `empty((2, 3))`."""
    return create((_empty,), as_size(extents, size), **options)


def zeros(*extents: Any, size: Any = None, **options: Unpack[Options]) -> "Tensor":
    """A tensor of zeros: `zeros(2, 3)` or `zeros((2, 3))`.

    Args:
        *extents: The length of each axis, or one sequence of them.
        size: The shape as a keyword, in place of `extents`.
        **options: The keywords that the creation functions share. `dtype` is here by default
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
    return create((_zeros,), as_size(extents, size), **options)


def ones(*extents: Any, size: Any = None, **options: Unpack[Options]) -> "Tensor":
    """A tensor of ones: `ones(2, 3)` or `ones((2, 3))`.

    Args:
        *extents, size, **options: As in `zeros`.

    Examples:
        >>> import msparse as ms
        >>> ms.ones(2, 3).tolist()
        [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
    """
    return create((_full, 1), as_size(extents, size), **options)


@scoped
def full(size: Any, fill_value: Any, **options: Unpack[Options]) -> "Tensor":
    """A tensor in which every element is `fill_value`, whose type decides the default dtype."""
    value = as_scalar(fill_value, "fill_value")
    return create((_full, value), as_size((size,)), number_dtype(value), **options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> "Tensor":
    """A matrix of `n` rows and `m` or `n` columns, with ones on the diagonal and zeros off it."""
    return create((_identity,), as_size((n, n if m is None else m)), **options)


def empty_like(input: Any, **options: Unpack[LikeOptions]) -> "Tensor":
    """Unset elements with the shape and, by default, the dtype and device of `input`."""
    return create_like((_empty,), input, options)


def zeros_like(input: Any, **options: Unpack[LikeOptions]) -> "Tensor":
    """Zeros with the shape and, by default, the dtype and device of `input`."""
    return create_like((_zeros,), input, options)


def ones_like(input: Any, **options: Unpack[LikeOptions]) -> "Tensor":
    """Ones with the shape and, by default, the dtype and device of `input`."""
    return create_like((_full, 1), input, options)


@scoped
def full_like(input: Any, fill_value: Any, **options: Unpack[LikeOptions]) -> "Tensor":
    """`fill_value` with the shape and, by default, the dtype and device of `input`."""
    return create_like((_full, as_scalar(fill_value, "fill_value")), input, options)


def _empty(shape: Shape, dtype: DType, device: Device) -> Array:
    return kernels_for(device).xp.empty(shape, dtype)


def _zeros(shape: Shape, dtype: DType, device: Device) -> Array:
    return kernels_for(device).xp.zeros(shape, dtype)


def _full(shape: Shape, dtype: DType, device: Device, value: complex) -> Array:
    surely_fits = dtype.kind == "f" if type(value) is float else type(value) is int and value == 1
    if not surely_fits:
        value = from_python(value, "the fill value", dtype)[()]
    array = kernels_for(device).xp.empty(shape, dtype)
    array.fill(value)
    return array


def _identity(shape: Shape, dtype: DType, device: Device) -> Array:
    return kernels_for(device).xp.eye(*shape, dtype=dtype)
