"""How NumPy's functions and operators treat a `Tensor`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msparse._base.devices import CPU
from msparse._core.backends import device_of, is_gpu_array
from msparse._core.handles import Dense

# The ufunc that `array <operator> tensor` calls, and the tensor's method for that operator.
_ARITHMETIC: dict[np.ufunc, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
}
_COMPARISONS: dict[np.ufunc, str] = {
    np.equal: "__eq__",
    np.not_equal: "__ne__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
}
REFLECTED = _ARITHMETIC | _COMPARISONS
_READS_ONLY_THE_SHAPE = (np.shape, np.ndim, np.size)


def _ufunc(tensor: Dense, ufunc: np.ufunc, method: str, *inputs: object, **keywords: Any) -> Any:
    """NumPy's own result, except that an operator such as `array + tensor` gives a Tensor."""
    if method == "__call__" and not keywords and ufunc in REFLECTED:
        left = inputs[0]
        if isinstance(left, np.ndarray | np.generic) or is_gpu_array(left):
            if ufunc in _COMPARISONS and type(left) is np.ndarray and not left.ndim:
                left = left[()]  # NumPy has wrapped the scalar of a comparison in an array
            return getattr(tensor, REFLECTED[ufunc])(left)
    written = inputs[:1] if method == "at" else keywords.get("out", ())
    if any(isinstance(target, Dense) for target in written):
        raise TypeError(f"numpy.{ufunc.__name__} cannot write to a Tensor: pass its asnumpy()")
    return _call_on_arrays(getattr(ufunc, method), inputs, keywords)


class UfuncHandler:
    """An `__array_ufunc__` that is None on a sparse tensor, and on a dense one on a GPU.

    NumPy reads it from the class. CuPy and masked arrays read it from the instance, where None
    makes them leave operators to us. CuPy would otherwise use `__cuda_array_interface__`.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def __get__(self, tensor: object, owner: type | None = None) -> Callable[..., object] | None:
        if tensor is None or (isinstance(tensor, Dense) and device_of(tensor._array) is CPU):
            return self._function.__get__(tensor, owner)
        return None


class NumPyMembers(Dense):
    __slots__ = ()

    __array_priority__ = 1000  # masked arrays go by this when they leave an operator to others

    __array_ufunc__: Any = UfuncHandler(_ufunc)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[object],
        keywords: dict[str, Any],
    ) -> Any:
        """NumPy's own result. Left to itself, `np.std` would call the tensor's different `std`."""
        if function in _READS_ONLY_THE_SHAPE and arguments:  # so a GPU tensor will do
            arguments = np.broadcast_to(0, self._array.shape), *arguments[1:]
        return _call_on_arrays(function, arguments, keywords)


def _call_on_arrays(
    function: Callable[..., Any], arguments: Sequence[object], keywords: dict[str, Any]
) -> Any:
    converted = {name: _with_arrays(value) for name, value in keywords.items()}
    return function(*map(_with_arrays, arguments), **converted)


def _with_arrays(value: object) -> object:
    """`value` with a NumPy array for each tensor in it."""
    if isinstance(value, Dense):
        return np.asarray(value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | range):
        return (tuple if isinstance(value, tuple) else list)(map(_with_arrays, value))
    return value
