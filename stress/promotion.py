"""The dtypes that results should have, worked out without msparse's own table."""

import functools

import numpy as np

DTYPES = {
    name: np.dtype(name)
    for name in (
        "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
        "float16", "float32", "float64", "complex64", "complex128",
    )
}  # fmt: skip


@functools.cache
def promoted(first: np.dtype, second: np.dtype) -> np.dtype:
    """NumPy's answer, except that integers widen no float, nor a complex that PyTorch pairs."""
    for exact, inexact in ((first, second), (second, first)):
        is_unknown_to_pytorch = exact.kind == "u" and exact.itemsize > 1
        keeps_its_width = inexact.kind == "f" or (inexact.kind == "c" and not is_unknown_to_pytorch)
        if exact.kind in "iu" and keeps_its_width:
            return inexact
    return np.result_type(first, second)


def with_number(dtype: np.dtype, number: complex) -> np.dtype:
    """The dtype beside a Python number, which counts only if it is of a higher kind."""
    if isinstance(number, complex):
        return promoted(dtype, DTYPES["complex64"])
    if isinstance(number, float):
        return fractional(dtype)
    return DTYPES["int64"] if dtype.kind == "b" else dtype


def fractional(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind in "fc" else DTYPES["float32"]


def summed(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind in "fc" else DTYPES["int64"]


def widened(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` in the dtype that a result of `dtype` is computed in, before one final rounding."""
    return array.astype(np.float32 if dtype == np.float16 else dtype, copy=False)
