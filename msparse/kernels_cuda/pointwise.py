"""Absolute values and casts: dense work on the values, which CuPy's own kernels do."""

from msparse._base.arrays import Array, DType
from msparse.kernels_cuda.runtime import cupy
from msparse.kernels_cuda.storage import require_room


def absolute(values: Array) -> Array:
    return cupy.absolute(values)


def cast(values: Array, dtype: DType) -> Array:
    """A contiguous copy in `dtype`."""
    require_room(values.shape, dtype)
    drops_imaginary = values.dtype.kind == "c" and dtype.kind not in "bc"
    return (values.real if drops_imaginary else values).astype(dtype, order="C")
