"""Seeded sources of random numbers."""

import os
import secrets
import threading
from typing import Any

from numpy.random import SeedSequence

from msparse._base.devices import Device, DeviceLike, resolve
from msparse._base.shapes import as_integer
from msparse._core.backends import kernels_for

_FIRST_SEED = 67280421310721  # as in PyTorch, where new generators all start alike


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

    def manual_seed(self, seed: int) -> "Generator":
        """Start again from `seed`. A negative one counts down from 2**64."""
        seed = as_integer(seed, "the seed")
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"the seed must be from -2**63 to 2**64 - 1, not {seed}")
        self._seed, self._forks = seed % 2**64, 0
        self._streams: dict[int | None, Any] = {}  # by the index of the device
        return self

    def seed(self) -> int:
        """Start again from an unpredictable seed, and return it."""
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
    number = vars(_fork).pop("number", os.getpid())  # a fork made in C may tell only the child
    seeds = SeedSequence(_default._seed, spawn_key=[number])
    _default.manual_seed(seeds.generate_state(1, "uint64").item())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_seed_child)


def manual_seed(seed: int) -> Generator:
    """Seed the draws that name no generator, on every device.

    Each process that is forked afterwards gets a stream of its own, which follows from this seed.
    """
    return _default.manual_seed(seed)


def stream_of(generator: Generator | None, device: Device) -> Any:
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
