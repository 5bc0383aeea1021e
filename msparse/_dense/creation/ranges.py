"""Evenly spaced numbers."""

import math
from typing import Any, Unpack

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import Device
from msparse._base.shapes import as_integer
from msparse._core.backends import kernels_for
from msparse._core.handles import Tensor
from msparse._core.scoping import scoped
from msparse._dense.creation.arguments import (
    as_finite,
    as_scalar,
    as_size,
    exact_integers,
    require_exact,
)
from msparse._dense.creation.options import Options, create


@scoped
def arange(
    start: Any = None, end: Any = None, step: Any = 1, **options: Unpack[Options]
) -> "Tensor":
    """The numbers from `start`, `step` apart, that come before `end`. `arange(n)` starts at 0."""
    if end is None and type(start) is type(step) is int and step == 1 and 0 <= start < 2**63:
        return create((_arange, 0, start, 1), (start,), dtypes.int64, **options)
    if end is None:
        start, end = 0, start
    elif start is None:
        start = 0
    start, end, step = as_finite(start, "start"), as_finite(end, "end"), as_finite(step, "step")
    if not step or (end < start if step > 0 else end > start):
        raise ValueError(f"a step of {step} never leads from {start} to {end}")
    is_integral = isinstance(start + end + step, int)
    count = -((start - end) // step) if is_integral else (end - start) / step
    if count >= 2**63:
        raise ValueError(f"steps of {step} from {start} to {end} give more than 2**63 - 1 numbers")
    usual_dtype = dtypes.int64 if is_integral else None
    return create((_arange, start, end, step), (math.ceil(count),), usual_dtype, **options)


@scoped
def linspace(start: Any, end: Any, steps: int = 100, **options: Unpack[Options]) -> "Tensor":
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    return _between(start, end, steps, None, options)


@scoped
def logspace(
    start: Any, end: Any, steps: int = 100, base: float = 10.0, **options: Unpack[Options]
) -> "Tensor":
    """`base` to the power of each number in `linspace(start, end, steps)`."""
    return _between(start, end, steps, as_finite(base, "base"), options)


def _between(start: Any, end: Any, steps: int, base: float | None, options: Options) -> "Tensor":
    start, end = as_scalar(start, "start"), as_scalar(end, "end")
    if (steps := as_integer(steps, "steps")) < 0:
        raise ValueError(f"steps must not be negative, but is {steps}")
    usual_dtype = dtypes.default_dtype("c" if isinstance(start + end, complex) else "f")
    return create((_spaced, start, end, base), as_size((steps,)), usual_dtype, **options)


def _arange(shape: Shape, dtype: DType, device: Device, start: Any, end: Any, step: Any) -> Array:
    (count,), kernels = shape, kernels_for(device)
    if dtype.kind in "bc":
        raise TypeError(f"arange makes integers or floats, not {dtype}")
    if not start and step == 1 and end == count <= exact_integers(dtype)[1]:
        return kernels.xp.arange(count, dtype=dtype)
    if dtype.kind == "f":
        values = _counting(count, dtypes.float64, kernels)
        if step != 1:
            values *= float(step)
        if start:
            values += float(start)
        return values.astype(dtype, copy=False)
    if start % 1 or end % 1 or step % 1:
        raise ValueError(f"{dtype} needs a whole start, end and step, not {start}, {end}, {step}")
    if not count:
        return kernels.empty(shape, dtype)
    start, step = int(start), int(step)
    require_exact(start, start + (count - 1) * step, dtype)
    least, greatest = exact_integers(dtype)
    if least <= step <= greatest:
        return kernels.xp.arange(start, start + count * step, step, dtype=dtype)
    values = _counting(count, dtypes.uint64, kernels)  # wraps around to the right numbers
    return (values * np.uint64(step % 2**64) + np.uint64(start % 2**64)).astype(dtype)


def _spaced(
    shape: Shape, dtype: DType, device: Device, start: Any, end: Any, base: float | None
) -> Array:
    (steps,), kernels = shape, kernels_for(device)
    is_complex = isinstance(start + end, complex)
    if dtype.kind == "b" or (is_complex and dtype.kind != "c"):
        raise TypeError(f"{dtype} cannot hold the numbers from {start} to {end}")
    if dtype.kind in "iu":
        start, end = int(as_finite(start, "start")), int(as_finite(end, "end"))
    values = _counting(steps, dtypes.float64, kernels)
    if dtype.kind == "c":
        values = values.astype(dtypes.complex128)
    # Each half counts from its own end, so that both ends are exact.
    front, back = values[: max(steps // 2, 1)], values[max(steps // 2, 1) :]
    back -= steps - 1
    values *= (end - start) / max(steps - 1, 1)
    front += start * 1.0
    back += end * 1.0
    if base is not None:
        kernels.xp.power(float(base), values, out=values)
    if dtype.kind in "iu" and steps:
        require_exact(values.min().item(), values.max().item(), dtype)
    return values.astype(dtype, copy=False)


def _counting(count: int, dtype: DType, kernels: Any) -> Array:
    kernels.require_room((count,), dtype)
    return kernels.xp.arange(count, dtype=dtype)
