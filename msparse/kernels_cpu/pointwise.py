"""Absolute values and casts. NumPy does the small ones, and those on which C is undefined."""

import numpy as np

from msparse._base.arrays import Array, DType
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.storage import empty, is_contiguous

_LARGE = 1 << 18  # elements; NumPy's single thread is as fast below this
_KERNEL_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def _is_worth_threads(values: Array) -> bool:
    return values.size >= _LARGE and is_contiguous(values)


def absolute(values: Array) -> Array:
    if values.dtype in _KERNEL_FLOATS and _is_worth_threads(values):
        out = empty(values.shape, values.dtype)
        _absolute(values.size, None, values.size, values.reshape(-1), out.reshape(-1))
        return out
    with np.errstate(all="ignore"):
        return np.abs(values)


def cast(values: Array, dtype: DType) -> Array:
    """A contiguous copy in `dtype`."""
    out = empty(values.shape, dtype)
    is_plain = values.dtype.kind in "biu" or values.dtype in _KERNEL_FLOATS
    if is_plain and dtype in _KERNEL_FLOATS and _is_worth_threads(values):
        _cast(values.size, None, values.size, values.reshape(-1), out.reshape(-1))
    elif dtype == values.dtype:
        out[...] = values
    else:
        drops_imaginary = values.dtype.kind == "c" and dtype.kind not in "bc"
        with np.errstate(all="ignore"):
            out[...] = values.real if drops_imaginary else values
    return out


@ParallelKernel
def _absolute(worker: int, start: int, stop: int, values: Array, out: Array) -> None:
    for position in range(start, stop):
        out[position] = abs(values[position])


@ParallelKernel
def _cast(worker: int, start: int, stop: int, values: Array, out: Array) -> None:
    for position in range(start, stop):
        out[position] = values[position]
