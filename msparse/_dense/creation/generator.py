"""Seeded sources of random numbers."""

import secrets
from typing import Any

from msparse._base.devices import Device, DeviceLike, resolve
from msparse._base.shapes import as_integer
from msparse._core.backends import kernels_for

_FIRST_SEED = 67280421310721  # as in PyTorch, where new generators all start alike


class Generator:
    """A source of random numbers for one device. The same seed gives the same draws there."""

    __slots__ = ("_device", "_seed", "_streams")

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
        self._seed = seed % 2**64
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


def manual_seed(seed: int) -> Generator:
    """Seed the draws that name no generator, on every device."""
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
