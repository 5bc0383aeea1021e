"""Seeded generators, and raw arrays of random numbers on the current device."""

from __future__ import annotations

import functools
import math
import os
import secrets
import threading

import numpy as np
from numpy.random import SeedSequence

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import CPU, Device, DeviceLike, resolve
from msparse._base.shapes import as_integer
from msparse._core.backends import kernels_for
from msparse._dense.creation.options import require_exact

__all__ = ["Generator", "manual_seed"]


_FIRST_SEED = 67280421310721  # as in PyTorch, every new generator has this seed


class Generator:
    """A source of random numbers for one device. The same seed gives the same draws there."""

    __slots__ = ("_device", "_forks", "_seed", "_streams")

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self._device = resolve(device)
        self.manual_seed(_FIRST_SEED)

    @property
    def device(self) -> Device:
        """Where this generator draws."""
        return self._device

    def manual_seed(self, seed: int) -> Generator:
        """Restart the sequence of draws from `seed`. A negative one counts down from 2**64."""
        seed = as_integer(seed, "the seed")
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"the seed must be from -2**63 to 2**64 - 1, not {seed}")
        self._seed, self._forks = seed % 2**64, 0
        self._streams: dict[int | None, np.random.Generator] = {}  # by the index of the device
        return self

    def seed(self) -> int:
        """Restart from an unpredictable seed, and return it."""
        return self.manual_seed(secrets.randbits(64)).initial_seed()

    def initial_seed(self) -> int:
        """The latest seed."""
        return self._seed

    def __repr__(self) -> str:
        return f"Generator(device={str(self._device)!r})"


_default = Generator()  # the only one that serves every device
_default.seed()
_fork = threading.local()  # since several threads may fork at once


def _count_fork() -> None:
    _fork.number = _default._forks = _default._forks + 1


def _seed_child() -> None:
    """Each child gets a seed of its own, which follows from its parent's and the order of forks."""
    number = vars(_fork).pop("number", os.getpid())  # a fork from C may skip `_count_fork`
    seeds = SeedSequence(_default._seed, spawn_key=[number])
    _default.manual_seed(seeds.generate_state(1, "uint64").item())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_seed_child)


def manual_seed(seed: int) -> Generator:
    """Seed the draws that name no generator, on every device.

    Each process that is forked afterwards gets a stream of its own, which follows from this seed.
    """
    return _default.manual_seed(seed)


def stream_of(generator: Generator | None, device: Device) -> np.random.Generator:
    """NumPy's or CuPy's generator for `device`, which must be the current one."""
    index = device._index
    if generator is None:
        generator = _default
    elif not isinstance(generator, Generator):
        raise TypeError(f"generator must be an msparse.Generator, not {type(generator)}")
    elif generator is not _default and generator.device.index != index:
        raise ValueError(f"the generator is for {generator.device}, but the draw is on {device}")
    streams = generator._streams
    if index not in streams:
        streams.setdefault(index, kernels_for(device).xp.random.default_rng(generator._seed))
    return streams[index]


def uniform(
    shape: Shape,
    dtype: DType,
    device: Device,
    generator: Generator | None,
    low: float = 0,
    high: float = 1,
) -> Array:
    """Numbers that are at least `low` and below `high`. So are both parts of a complex number."""
    if low == 0 and high == 1 and _is_drawn_as_is(shape, dtype):
        return stream_of(generator, device).random(shape, dtype)
    part = _part_dtype(dtype)
    top = _largest_below(high, low, part)
    parts = _parts("random", shape, dtype, device, generator)
    parts *= float(high - low)
    parts += float(low)
    parts = parts.astype(part, copy=False)
    kernels_for(device).xp.minimum(parts, top, out=parts)  # rounding may have reached `high`
    return _assemble(parts, shape, dtype)


def normal(
    shape: Shape,
    dtype: DType,
    device: Device,
    generator: Generator | None,
    mean: float = 0,
    std: float = 1,
) -> Array:
    """The two parts of a complex number share the variance, and each has the whole mean."""
    if mean == 0 and std == 1 and _is_drawn_as_is(shape, dtype):
        return stream_of(generator, device).standard_normal(shape, dtype)
    part = _part_dtype(dtype)
    if std < 0:
        raise ValueError(f"std must not be negative, but is {std}")
    parts = _parts("standard_normal", shape, dtype, device, generator)
    if std != 1 or dtype.kind == "c":
        parts *= std * math.sqrt(part.itemsize / dtype.itemsize)
    if mean:
        parts += float(mean)
    return _assemble(parts.astype(part, copy=False), shape, dtype)


def integers(
    shape: Shape, dtype: DType, device: Device, generator: Generator | None, low: int, high: int
) -> Array:
    if dtype.kind == "c":
        raise TypeError(f"random integers cannot have dtype {dtype}")
    require_exact(low, high - 1, dtype)
    stream = stream_of(generator, device)
    if device is CPU and dtype is dtypes.int64 and shape:
        return stream.integers(low, high, shape)
    count, kernels = math.prod(shape), kernels_for(device)
    if not count:
        return kernels.empty(shape, dtype)
    kernels.require_room(shape, dtypes.uint64)
    drawn = stream.integers(0, high - low, count, dtype=np.uint64)  # any span fits in this
    if low:
        drawn += np.uint64(low % 2**64)
    if dtype.kind != "u":
        drawn = drawn.view(dtypes.int64)
    return drawn.astype(dtype, copy=False).reshape(shape)


def permutation(shape: Shape, dtype: DType, device: Device, generator: Generator | None) -> Array:
    if dtype.kind in "bc":
        raise TypeError(f"a permutation cannot have dtype {dtype}")
    require_exact(0, max(shape[0] - 1, 0), dtype)
    kernels_for(device).require_room(shape, dtypes.int64)
    if device is CPU:
        order = stream_of(generator, device).permutation(shape[0])
    else:  # CuPy's generator cannot shuffle
        order = uniform(shape, dtypes.float64, device, generator).argsort()
    return order.astype(dtype, copy=False)


def _is_drawn_as_is(shape: Shape, dtype: DType) -> bool:
    """Whether both NumPy's and CuPy's generators can make such an array themselves."""
    return dtype.char in "fd" and len(shape) > 0 and 0 not in shape


@functools.cache
def _part_dtype(dtype: DType) -> DType:
    if dtype.kind not in "fc":
        raise TypeError(f"this distribution needs a float or complex dtype, not {dtype}")
    return np.finfo(dtype).dtype


@functools.lru_cache(maxsize=64)
def _largest_below(high: float, low: float, dtype: DType) -> np.floating:
    """The greatest value that a uniform draw may take: `low` if `dtype` cannot tell them apart."""
    if low > high:
        raise ValueError(f"the lower bound {low} is above the upper bound {high}")
    if max(-low, high, high - low) > float(np.finfo(dtype).max):
        raise ValueError(f"the range from {low} to {high} is too wide for {dtype}")
    return np.nextafter(dtype.type(high), dtype.type(low))


def _parts(
    method: str, shape: Shape, dtype: DType, device: Device, generator: Generator | None
) -> Array:
    """Flat float32 or float64 draws: two for each complex element, or else one."""
    stream, kernels = stream_of(generator, device), kernels_for(device)
    count = math.prod(shape) * (2 if dtype.kind == "c" else 1)
    drawn_dtype = dtypes.float64 if dtype.char in "dD" else dtypes.float32
    if not count:
        return kernels.empty((0,), drawn_dtype)
    if dtype.itemsize < drawn_dtype.itemsize:
        kernels.require_room(shape, drawn_dtype)
    return getattr(stream, method)(count, drawn_dtype)


def _assemble(parts: Array, shape: Shape, dtype: DType) -> Array:
    values = parts.view(dtype) if dtype.kind == "c" else parts
    return values if len(shape) == 1 else values.reshape(shape)
