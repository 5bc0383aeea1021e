"""The `out=`, `alpha=` and `beta=` of a product: `out = alpha * product + beta * out`."""

from typing import Any, NamedTuple

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Scale, Shape
from msparse._base.devices import Device
from msparse._core.autograd.views import require_own_elements
from msparse._core.backends import kernels_of
from msparse._core.handles import Dense
from msparse._core.operands import as_dense, as_number, number_dtype


class Update(NamedTuple):
    """The arguments as the caller gave them."""

    out: Any = None
    alpha: Any = 1
    beta: Any = 0

    def checked(self, shape: Shape, dtype: DType, device: Device) -> tuple[Any, DType, Scale]:
        """The output tensor if there is one, the result's dtype, and the scale for the kernels."""
        alpha, beta = as_number(self.alpha, "alpha"), as_number(self.beta, "beta")
        for number in (alpha, beta):
            if number not in (0, 1):  # these suit any dtype
                dtype = dtypes.promote_scalar(dtype, number_dtype(number))
        out = None
        if self.out is not None:
            out = _checked_out(self.out, shape, dtype, device)
            dtype = out._array.dtype
        elif beta != 0:
            raise ValueError(f"beta is {beta}, but there is no `out` for it to scale")
        if alpha == 1 and beta == 0:
            return out, dtype, None
        working = dtypes.arithmetic_dtype(dtype)
        return out, dtype, (in_scalar_dtype(alpha, working), in_scalar_dtype(beta, working))


def in_scalar_dtype(number: Any, dtype: DType) -> Any:
    """Integers wrap, as the products that they scale do."""
    if number in (0, 1):
        return dtype.type(number == 1)
    if dtype.kind in "iu":
        return np.uint64(number % 2**64).astype(dtype)
    try:
        with np.errstate(over="ignore"):
            return dtype.type(number)
    except OverflowError as error:
        raise ValueError(f"alpha or beta does not fit in {dtype}: {error}") from None


def scale_in_place(array: Array, beta: Any) -> None:
    """`array *= beta`, which for 0 does not read it."""
    if beta == 0:
        array[...] = 0
    elif beta != 1:
        with np.errstate(all="ignore"):
            array *= beta


def _checked_out(out: Any, shape: Shape, dtype: DType, device: Device) -> Dense:
    if not isinstance(out, Dense | np.ndarray):
        raise TypeError(f"out must be a Tensor or a NumPy array, not {type(out).__name__}")
    tensor = as_dense(out, "out", device)
    if isinstance(out, np.ndarray) and not out.dtype.isnative:
        raise ValueError(f"out must have this machine's byte order, not {out.dtype.str!r}")
    array = tensor._array
    if array.shape != shape:
        raise ValueError(f"out has shape {array.shape}, but the result has shape {shape}")
    if dtypes.promote(dtype, array.dtype) != array.dtype:
        raise TypeError(f"out has dtype {array.dtype}, which cannot hold a {dtype} result")
    if not kernels_of(array).is_writable(array):
        raise ValueError("out is read-only")
    require_own_elements(array, "out")
    return tensor
