"""Division that cannot raise. Numba's complex one ends its thread at 0, short of a barrier."""

import functools
from typing import Any

from msparse._base.arrays import DType
from msparse.kernels_cuda.runtime import device_function


@functools.cache
def divide_for(dtype: DType) -> Any:
    Number = dtype.type

    @device_function
    def divide(dividend: Any, divisor: Any) -> Any:
        return dividend / divisor

    @device_function
    def divide_parts(dividend: Any, divisor: Any) -> Any:
        scale = max(abs(divisor.real), abs(divisor.imag))  # or the squares could overflow
        real, imaginary = divisor.real / scale, divisor.imag / scale
        turned = dividend * Number(complex(real, -imaginary))
        length = scale * (real * real + imaginary * imaginary)
        return Number(complex(turned.real / length, turned.imag / length))

    return divide_parts if dtype.kind == "c" else divide
