"""Random tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Unpack

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.shapes import ShapeLike, as_integer, as_shape
from msparse._core.autograd.graph import is_recording, record
from msparse._core.autograd.views import deliver, note_write, overwrite, prepare_write
from msparse._core.backends import device_of, kernels_for, kernels_of
from msparse._core.construction import as_input, device_of_parts
from msparse._core.handles import AnyDense, Operand, Tensor, wrap
from msparse._core.operands import as_dense
from msparse._core.scoping import scoped
from msparse._dense.creation import draws
from msparse._dense.creation.draws import Generator, stream_of
from msparse._dense.creation.options import (
    LikeOptions,
    Options,
    as_finite,
    as_size,
    create,
    create_like,
)
from msparse._dense.pointwise.formulas import flat, is_number

__all__ = [
    "bernoulli", "multinomial", "normal", "poisson", "rand", "rand_like", "randint", "randn",
    "randn_like", "randperm",
]  # fmt: skip


_LARGEST_RATE = 2.0**62  # counts are drawn as int64


def rand(
    *extents: ShapeLike,
    size: ShapeLike | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Uniform numbers that are at least 0 and below 1: `rand(2, 3)` or `rand((2, 3))`."""
    return create(partial(draws.uniform, generator=generator), as_size(extents, size), **options)


def randn(
    *extents: ShapeLike,
    size: ShapeLike | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal numbers with mean 0 and variance 1: `randn(2, 3)` or `randn((2, 3))`."""
    return create(partial(draws.normal, generator=generator), as_size(extents, size), **options)


def rand_like(
    input: Operand, *, generator: Generator | None = None, **options: Unpack[LikeOptions]
) -> Tensor:
    """`rand` with the shape and, by default, the dtype and device of `input`."""
    return create_like(partial(draws.uniform, generator=generator), input, options)


def randn_like(
    input: Operand, *, generator: Generator | None = None, **options: Unpack[LikeOptions]
) -> Tensor:
    """`randn` with the shape and, by default, the dtype and device of `input`."""
    return create_like(partial(draws.normal, generator=generator), input, options)


def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: ShapeLike | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Uniform integers from `low` and below `high`. `randint(high, size)` starts at 0."""
    if size is None and isinstance(high, (tuple, list)):
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if size is None:
        raise TypeError("randint needs a size, such as (3,)")
    low, high = as_integer(low, "low"), as_integer(high, "high")
    if low >= high:
        raise ValueError(f"low must be below high, but they are {low} and {high}")
    fill = partial(draws.integers, generator=generator, low=low, high=high)
    return create(fill, as_shape(size), dtypes.int64, **options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers from 0 to `n - 1`, in a random order."""
    shape = as_shape((as_integer(n, "n"),))
    return create(partial(draws.permutation, generator=generator), shape, dtypes.int64, **options)


@scoped
def uniform_(
    self: AnyDense, from_: float = 0, to: float = 1, *, generator: Generator | None = None
) -> AnyDense:
    """Fill this tensor with uniform numbers that are at least `from_` and below `to`."""
    return _refill(self, draws.uniform, generator, as_finite(from_, "from_"), as_finite(to, "to"))


@scoped
def normal_(
    self: AnyDense, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> AnyDense:
    """Fill this tensor with normal numbers."""
    return _refill(self, draws.normal, generator, as_finite(mean, "mean"), as_finite(std, "std"))


def _refill(target: AnyDense, draw: Callable[..., Array], *arguments: object) -> AnyDense:
    is_recorded, array = prepare_write(target), target._array
    drawn = draw(array.shape, array.dtype, device_of(array), *arguments)
    if is_recorded:
        overwrite(target, wrap(drawn))
    else:
        array[...] = drawn
        note_write(target)
    return target


@scoped
def bernoulli(
    input: Operand,
    p: float | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Random zeros and ones. The probability of a 1 is `p`, or else that element of `input`."""
    input = as_input(input)
    array = input._array
    kernels = kernels_of(array)
    if p is None:
        _require_within(_floats(array, "probabilities"), 1, "probabilities", "from 0 to 1")
    elif not 0 <= (p := as_finite(p, "p")) <= 1:
        raise ValueError(f"p must be from 0 to 1, not {p}")
    drawn_dtype = dtypes.arithmetic_dtype(array.dtype) if p is None else dtypes.float64
    kernels.require_room(array.shape, drawn_dtype)
    drawn = draws.uniform(array.shape, drawn_dtype, device_of(array), generator)
    kernels.xp.less(drawn, array if p is None else p, out=drawn)
    return deliver(_sample(drawn.astype(array.dtype, copy=False), input), out)


@scoped
def poisson(input: Operand, generator: Generator | None = None) -> Tensor:
    """Counts from Poisson distributions whose rates are the elements of `input`."""
    input = as_input(input)
    rates = _floats(input._array, "rates")
    _require_within(rates, _LARGEST_RATE, "rates", "from 0 to 2**62")
    stream = stream_of(generator, device_of(rates))
    listed = kernels_of(rates).cast(rates, dtypes.float64).reshape(-1)
    counts = stream.poisson(listed) if listed.size else listed
    return _sample(counts.astype(rates.dtype).reshape(rates.shape), input)


@scoped
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: ShapeLike | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal numbers: `mean` and `std` are numbers with a `size`, or one or both are tensors."""
    if size is not None:
        centre, spread = as_finite(mean, "mean"), as_finite(std, "std")
        fill = partial(draws.normal, generator=generator, mean=centre, std=spread)
        return create(fill, as_shape(size), **options)
    if is_number(mean) and is_number(std):
        raise TypeError("normal needs a size when both mean and std are numbers")
    if unexpected := options.keys() - {"out"}:
        raise TypeError(f"normal takes {min(unexpected)} only together with a size")
    device = device_of_parts(*(part for part in (mean, std) if not is_number(part)))
    if is_number(mean):
        std = as_dense(std, "std", device)
        mean = as_dense(as_finite(mean, "mean"), "mean", device, std.dtype)
    else:
        mean = as_dense(mean, "mean", device)
        std = as_finite(std, "std") if is_number(std) else std
        std = as_dense(std, "std", device, dtypes.float32 if mean.itemsize < 8 else dtypes.float64)
    if std.dtype.kind == "c":
        raise TypeError(f"std must be real, not {std.dtype}")
    _require_within(std._array, math.inf, "std", "0 or more")
    shape = np.broadcast_shapes(mean.shape, std.shape)
    kernels_for(device).require_room(shape, mean.dtype)
    drawn = draws.normal(shape, mean.dtype, device, generator)
    drawn *= std._array
    drawn += mean._array
    return deliver(_sample(drawn, mean, std), options.get("out"))


@scoped
def multinomial(
    input: Operand,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Indices drawn in proportion to the weights in a vector, or in each row of a matrix."""
    weights = _floats(as_input(input)._array, "weights")
    count, kernels = as_integer(num_samples, "num_samples"), kernels_of(weights)
    if weights.ndim not in (1, 2) or not weights.shape[-1]:
        raise ValueError(f"weights must be one or more rows of numbers, not shape {weights.shape}")
    if count < 1:
        raise ValueError(f"num_samples must be positive, not {count}")
    if not replacement and count > weights.shape[-1]:
        raise ValueError(
            f"cannot draw {count} of {weights.shape[-1]} categories without replacement"
        )
    shape = (*weights.shape[:-1], count)
    kernels.require_room(shape, dtypes.int64)
    rows = kernels.cast(weights, dtypes.float64).reshape(-1, weights.shape[-1])
    _require_within(rows, np.finfo(rows.dtype).max, "weights", "finite and not negative")
    largest = rows.max(axis=1, keepdims=True)
    if not largest.all():
        raise ValueError("each row of weights needs one that is above 0")
    if replacement:
        rows /= largest  # so that their sum cannot overflow
    chosen = (_with_replacement if replacement else _without_replacement)(rows, count, generator)
    return deliver(wrap(chosen.astype(dtypes.int64, copy=False).reshape(shape)), out)


def _with_replacement(weights: Array, count: int, generator: Generator | None) -> Array:
    """For each uniform number, the first category whose cumulative share exceeds it."""
    xp, (rows, categories) = kernels_of(weights).xp, weights.shape
    totals = weights.cumsum(axis=1)
    shares = (totals / totals[:, -1:]).reshape(-1)
    drawn = draws.uniform((rows, count), dtypes.float64, device_of(weights), generator)
    if rows == 1:
        return xp.searchsorted(shares, drawn, side="right")
    # Bisect all rows at once. Shifting them into one sorted array would round small shares away.
    starts = xp.arange(rows)[:, None] * categories
    found, candidates = starts + xp.zeros(drawn.shape, dtypes.int64), categories
    while half := candidates // 2:
        found += half * (shares[found + (half - 1)] <= drawn)
        candidates -= half
    return found - starts


def _without_replacement(weights: Array, count: int, generator: Generator | None) -> Array:
    """Draw an exponential time for each category, at its weight as the rate, and take the least."""
    xp = kernels_of(weights).xp
    drawn = draws.uniform(weights.shape, dtypes.float64, device_of(weights), generator)
    log_times = xp.log(-xp.log1p(-drawn)) - xp.log(weights)
    winners = xp.argpartition(log_times, count - 1, axis=1)[:, :count]
    order = xp.argsort(xp.take_along_axis(log_times, winners, axis=1), axis=1)
    return xp.take_along_axis(winners, order, axis=1)


def _floats(array: Array, what: str) -> Array:
    if array.dtype.kind != "f":
        raise TypeError(f"{what} must be floats, not {array.dtype}")
    return array


def _require_within(array: Array, largest: float, what: str, allowed: str) -> None:
    kernels_of(array).require_room(array.shape, array.dtype)  # scanning a huge broadcast is slow
    for extreme in (float(array.min()), float(array.max())) if array.size else ():
        if not 0 <= extreme <= largest:
            raise ValueError(f"{what} must be {allowed}, but one element is {extreme}")


def _sample(drawn: Array, *parameters: Tensor) -> Tensor:
    """As in PyTorch, a sample passes zeros back to the parameters of its distribution."""
    result = wrap(drawn)
    if is_recording(*parameters):
        record(result, *((parameter, flat) for parameter in parameters))
    return result
