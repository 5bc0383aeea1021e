"""Tensors from existing data."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from msparse._base.devices import DeviceLike
from msparse._core.autograd.graph import set_requires_grad
from msparse._core.construction import dense_from
from msparse._core.dlpack import borrowed
from msparse._core.handles import Dense, Tensor, wrap
from msparse._core.operands import from_array
from msparse._dense.creation.options import pinned


def tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> "Tensor":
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
    data: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> "Tensor":
    """A tensor that shares the memory of `data`, unless the dtype or the device has to change.

    `data` may be any array that supports DLPack or the CUDA array interface.
    """
    return dense_from(borrowed(data), dtype, device, copy=False)


def from_numpy(array: NDArray[Any]) -> "Tensor":
    """A CPU tensor that shares the memory of `array`, unless its byte order is foreign.

    Args:
        array: A NumPy array, whose shape and dtype the tensor takes.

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
