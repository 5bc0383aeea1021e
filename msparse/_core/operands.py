"""Turning what callers pass (tensors, arrays, nested lists, numbers) into dense operands."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.devices import Device
from msparse._base.imports import is_instance_if_loaded
from msparse._core.autograd.graph import Borrowed, History, is_recording
from msparse._core.backends import copied, is_gpu_array, require_device, transfer
from msparse._core.handles import Dense, Sparse, Tensor, wrap

PYTHON_DATA = (list, tuple, range, bool, int, float, complex)
_PLAIN_NUMBERS = frozenset({bool, int, float, complex})


def is_python_data(data: object) -> bool:
    """Whether `data` has neither a dtype nor a device of its own."""
    return isinstance(data, PYTHON_DATA) and not isinstance(data, np.generic)


def multiplies_itself(data: object) -> bool:
    """Whether `data` is an operator, not an array, so `tensor @ data` is left to its method."""
    if isinstance(data, Dense) or not hasattr(type(data), "__rmatmul__") or hasattr(data, "tocsr"):
        return False
    return not hasattr(data, "__array__") or getattr(data, "__array_ufunc__", True) is None


def as_dense(data: object, what: str, device: Device, beside: DType | None = None) -> Tensor:
    """An operand on `device`, which borrows the memory of `data` for the length of a call.

    Lists go straight to the dtype of an operation whose other operand has the dtype `beside`.
    """
    if type(data) is not np.ndarray and is_python_data(data):
        refuse_lost_gradients(data, what)
        return wrap(transfer(from_python(data, what, beside=beside), device))
    tensor: Any = data
    if not isinstance(data, Dense):
        tensor = wrap(from_array(data, what))
        tensor._history = History(Borrowed())
    require_device(tensor._array, device, what)
    return tensor


def as_kept(data: object, what: str, device: Device, beside: DType | None = None) -> Tensor:
    """`as_dense` for what outlives the call: a Tensor is shared, and any other array copied."""
    tensor = as_dense(data, what, device, beside)
    return tensor if tensor is data or is_python_data(data) else wrap(copied(tensor._array))


def refuse_lost_gradients(data: object, what: str) -> None:
    """Raise for a list of tensors that require grad, since lists are read as plain numbers."""
    if isinstance(data, list | tuple) and not _PLAIN_NUMBERS.issuperset(map(type, data)):
        if is_recording(*data):
            raise TypeError(f"{what} is a list of tensors that require grad: join them with stack")
        for item in data:
            refuse_lost_gradients(item, what)


def from_array(data: Any, what: str) -> Array:
    """The memory of a NumPy or CuPy array, or a copy if its byte order is foreign."""
    if type(data) is np.ndarray and data.dtype in dtypes.VALUE_DTYPES:
        return data.view()  # so that reshaping `data` in place cannot reach a checked operand
    if is_gpu_array(data):
        dtypes.as_dtype(data.dtype)
        return data.view()
    if isinstance(data, Sparse) or hasattr(data, "tocsr"):
        raise TypeError(f"{what} must be dense, not a {type(data).__name__}")
    if is_instance_if_loaded(data, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{what} is a masked array: choose what fills it with .filled()")
    is_torch = is_instance_if_loaded(data, "torch", "Tensor")
    if is_torch and data.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise RuntimeError(
            f"{what} is a torch tensor that requires grad, and its gradient would be lost: "
            "msparse.interop.torch has spmm(A, x) and the other products that keep it"
        )
    array = np.asarray(data)
    if array.dtype.kind not in "biufc":
        found = f"dtype {array.dtype}" if isinstance(data, np.ndarray) else type(data).__name__
        raise TypeError(f"{what} must be a Tensor, an array or a list of numbers, not {found}")
    return array.astype(dtypes.as_dtype(array.dtype), copy=False).view()


def from_python(
    data: object, what: str, dtype: DType | None = None, beside: DType | None = None
) -> Array:
    """A new host array from a number or from nested lists."""
    array = rectangular(data, what)
    leaf = _first_leaf(data)
    if array.dtype.kind not in "biufcO" or (array.dtype.kind == "O" and not _all_numbers(array)):
        raise TypeError(f"{what} must hold only numbers")
    if dtype is None:
        has_own_dtype = not is_python_data(leaf)
        dtype = dtypes.as_dtype(array.dtype) if has_own_dtype else _natural_dtype(array, data)
        if beside is not None:
            promote = dtypes.promote if has_own_dtype else dtypes.promote_scalar
            dtype = promote(beside, dtype) if array.size else beside
    if array.dtype.kind == "c" and dtype.kind not in "bc":
        raise TypeError(f"{what} holds complex numbers, which {dtype} cannot")
    if array.dtype == dtype:
        return array
    try:
        with np.errstate(over="ignore"):  # from `data` again, as only that route checks ranges
            return np.array(data, dtype) if dtype.kind in "iu" else array.astype(dtype)
    except (OverflowError, ValueError) as error:
        raise ValueError(f"{what} does not fit in {dtype}: {error}") from None


def rectangular(data: object, what: str) -> Array:
    """Nested lists as NumPy reads them."""
    try:
        return np.array(data)
    except ValueError as error:
        raise ValueError(f"{what} is not rectangular: {error}") from None


def _first_leaf(data: object) -> object:
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    return data


def _all_numbers(objects: Array) -> bool:
    return all(isinstance(item, int | float) for item in objects.flat)


def _natural_dtype(array: Array, data: object) -> DType:
    """The default dtype of the numbers in `data`, which NumPy has read as `array`."""
    kind = array.dtype.kind
    # NumPy reads integers beyond int64 as floats or as objects, either of which would round.
    may_be_rounded = kind == "f" and isinstance(_first_leaf(data), int)
    if kind == "O" or (may_be_rounded and array.max() >= 2**63):
        if not all(isinstance(item, int) for item in np.array(data, object).flat):
            return dtypes.default_dtype("f")
        kind = "u"
    return dtypes.default_dtype(kind)


def as_number(number: object, name: str) -> complex:
    """A Python number from one, or from a NumPy scalar."""
    if isinstance(number, np.generic):
        number = number.item()
    if not isinstance(number, int | float | complex):
        raise TypeError(f"{name} must be a number, not {type(number).__name__}")
    return number


def is_copy_wanted(copy: object) -> bool:
    """Whether to copy another library's memory. Only False asks to share it."""
    if not isinstance(copy, bool | np.bool_ | None):
        raise TypeError(f"copy must be True or False, not {copy!r}")
    return copy is None or bool(copy)


def number_dtype(number: complex) -> DType:
    kind = "i" if isinstance(number, int) else "f" if isinstance(number, float) else "c"
    return dtypes.default_dtype("b" if isinstance(number, bool) else kind)


def require_format(*formats: type, **operands: object) -> None:
    """Check that each operand is of one of the sparse classes. `Sparse` stands for any of them."""
    for name, operand in operands.items():
        if not isinstance(operand, formats):
            wanted = " or a ".join(
                "sparse tensor" if it is Sparse else it.__name__ for it in formats
            )
            raise TypeError(f"{name} must be a {wanted}, not {type(operand).__name__}")
