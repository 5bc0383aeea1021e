"""New dense tensors."""

from typing import Any

from numpy.typing import DTypeLike, NDArray

from msparse import _dtypes
from msparse._devices import DeviceLike, resolve
from msparse._primitives.construction import dense_from, filled
from msparse._shapes import as_shape
from msparse._tensors.dense import Tensor


def _constant(size: tuple[Any, ...], value: int, dtype: Any, device: DeviceLike | None) -> Tensor:
    shape = as_shape(size[0] if len(size) == 1 else size)
    dtype = _dtypes.default_dtype("f") if dtype is None else _dtypes.as_dtype(dtype)
    return filled(shape, value, dtype, resolve(device))


def ones(*size: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """A tensor of ones: `ones(2, 3)` or `ones((2, 3))`."""
    return _constant(size, 1, dtype, device)


def zeros(*size: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """A tensor of zeros: `zeros(2, 3)` or `zeros((2, 3))`."""
    return _constant(size, 0, dtype, device)


def ones_like(input: Any, *, dtype: DTypeLike | None = None) -> Tensor:
    """Ones with the shape, device and, by default, dtype of `input`."""
    like = as_tensor(input)
    return ones(like.shape, dtype=like.dtype if dtype is None else dtype, device=like.device)


def zeros_like(input: Any, *, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros with the shape, device and, by default, dtype of `input`."""
    like = as_tensor(input)
    return zeros(like.shape, dtype=like.dtype if dtype is None else dtype, device=like.device)


def as_tensor(
    data: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A tensor that shares the memory of `data`, unless the dtype or the device has to change."""
    return dense_from(data, dtype, device, copy=False)


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A CPU tensor that shares the memory of `array`."""
    return Tensor.from_numpy(array)
