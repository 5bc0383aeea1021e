"""The supported dtypes and the one promotion table."""

import functools

import numpy as np
from numpy.typing import DTypeLike

from msparse._base.arrays import DType
from msparse._base.imports import is_instance_if_loaded

__all__ = [
    "bool_", "complex64", "complex128", "float16", "float32", "float64", "int8", "int16", "int32",
    "int64", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

INDEX_DTYPES = (int16, int32, int64)
VALUE_DTYPES = frozenset(
    {bool_, int8, *INDEX_DTYPES, uint8, uint16, uint32, uint64}
    | {float16, float32, float64, complex64, complex128}
)

_CANONICAL = {dtype: dtype for dtype in VALUE_DTYPES}  # looking one up by name is slow
_CATEGORY = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_UNKNOWN_TO_PYTORCH = (uint16, uint32, uint64)
_defaults = {"b": bool_, "i": int64, "u": uint64, "f": float32, "c": complex64}


def as_dtype(dtype: DTypeLike | None) -> DType:
    """The native dtype that a NumPy or PyTorch dtype, a type or a string names."""
    if isinstance(dtype, np.dtype) and dtype in _CANONICAL:
        return _CANONICAL[dtype]
    if is_instance_if_loaded(dtype, "torch", "dtype"):
        dtype = str(dtype).removeprefix("torch.")
    try:
        parsed = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"{dtype!r} is not a dtype") from None
    if dtype is None or parsed not in VALUE_DTYPES:
        raise TypeError(
            f"dtype {dtype and parsed} is not supported: use bool, an integer, "
            "float16, float32, float64, complex64 or complex128"
        )
    return _CANONICAL[parsed]


def default_dtype(kind: str) -> DType:
    """The dtype of Python numbers of a NumPy kind."""
    return _defaults[kind]


def set_default_float(dtype: DType) -> None:
    _defaults.update(f=dtype, c=promote(dtype, complex64))


def can_cast(source: DType, target: DType) -> bool:
    """PyTorch's rule for outputs: a result may lose width, but not its category."""
    return _CATEGORY[source.kind] <= _CATEGORY[target.kind]


@functools.cache
def promote(first: DType, second: DType) -> DType:
    """PyTorch's table: a float never widens for an integer."""
    lower, higher = sorted((first, second), key=lambda dtype: _CATEGORY[dtype.kind])
    if lower.kind in "biu" and higher.kind == "f":
        return higher
    if lower.kind in "biu" and higher.kind == "c" and lower not in _UNKNOWN_TO_PYTORCH:
        return higher
    return np.promote_types(first, second)


def promote_scalar(dtype: DType, scalar_dtype: DType) -> DType:
    """Promotion with a scalar, which counts only if it is of a higher category."""
    if _CATEGORY[scalar_dtype.kind] <= _CATEGORY[dtype.kind]:
        return dtype
    return promote(dtype, complex64 if dtype.kind == "f" else scalar_dtype)


def arithmetic_dtype(dtype: DType) -> DType:
    """The dtype in which kernels compute a result of `dtype`."""
    return float32 if dtype == float16 else dtype


def comparison_dtype(dtype: DType) -> DType:
    """The dtype in which kernels put numbers of `dtype` in order."""
    return uint8 if dtype == bool_ else arithmetic_dtype(dtype)


def sum_dtype(dtype: DType) -> DType:
    return int64 if dtype.kind in "biu" else dtype


def widest_dtype(dtype: DType) -> DType:
    """The 64-bit accumulator for sums that end in `dtype`."""
    return {"f": float64, "c": complex128}.get(dtype.kind, int64)


def extreme_identity(dtype: DType, is_max: bool) -> np.generic:
    """The maximum or minimum of no numbers: an infinity, or an end of the range."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if is_max else np.iinfo(dtype).max)
    return np.bool_(not is_max) if dtype == bool_ else dtype.type(-np.inf if is_max else np.inf)


def index_dtype_for(largest: int, at_least: DType) -> DType:
    """The narrowest index dtype, from `at_least` up, that holds `largest`."""
    wide_enough = (dtype for dtype in INDEX_DTYPES if largest < 1 << 8 * dtype.itemsize - 1)
    return np.promote_types(next(wide_enough), at_least)
