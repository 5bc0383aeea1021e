"""Where data lives."""

import functools
import re
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from msparse._base import cuda_loader
from msparse._base.imports import is_instance_if_loaded

__all__ = ["cuda_is_available", "device", "set_device", "synchronize"]


_DEVICE_NAME = re.compile(r"(cpu|cuda|gpu)(?::([0-9]+))?")


class device:  # lower case, as in PyTorch
    """A place for data: `device("cpu")`, `device("cuda")`, `device("cuda:1")`, `device("cuda", 1)`.

    `"gpu"` means `"cuda"`. A device equals its own name, and a name or a `torch.device` serves
    wherever a device does.
    """

    __slots__ = ("_index", "_type")
    _type: str
    _index: int | None

    def __init__(self, type: "DeviceLike", index: int | None = None) -> None:
        if not _is_device_like(type):
            raise TypeError(f"a device is a name such as 'cpu' or 'cuda:0', not {type!r}")
        name = str(type) if index is None else f"{type}:{index}"
        match = _DEVICE_NAME.fullmatch(name)
        if match is None:
            raise ValueError(f"unknown device {name!r}: use 'cpu', 'cuda' or 'cuda:N'")
        self._type = "cpu" if match[1] == "cpu" else "cuda"
        self._index = None if match[1] == "cpu" or match[2] is None else int(match[2])

    @property
    def type(self) -> str:
        """`"cpu"` or `"cuda"`."""
        return self._type

    @property
    def index(self) -> int | None:
        """The number of the GPU, or None for the current one and for the CPU."""
        return self._index

    @staticmethod
    def set_device(device: "DeviceLike") -> "Device":
        """Paddle's spelling of `msparse.set_device`."""
        return set_device(device)

    def __str__(self) -> str:
        return self._type if self._index is None else f"{self._type}:{self._index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if _is_device_like(other) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Callable[[str], "Device"], tuple[str]]:
        return device, (str(self),)


def _is_device_like(target: object) -> bool:
    return isinstance(target, str | device) or is_instance_if_loaded(target, "torch", "device")


Device: TypeAlias = device
DeviceLike: TypeAlias = device | str
CPU = device("cpu")
_default = CPU


@functools.cache
def gpu(index: int) -> Device:
    """One object for each GPU, so that resolved devices can be compared by identity."""
    return Device("cuda", index)


def resolve(device: DeviceLike | None) -> Device:
    """The usable device that an argument names. None is the default device."""
    if device is None:
        return _default
    named = Device(device)
    if named.type == "cpu":
        return CPU
    backend = cuda_loader.load()
    if (index := named.index) is None:
        if _default is not CPU:
            return _default
        index = backend.chosen_device()
    elif index >= (count := backend.device_count()):
        raise RuntimeError(f"there is no {named}: this machine has {count} visible GPUs")
    backend.require_supported(index)
    return gpu(index)


def set_device(device: DeviceLike) -> Device:
    """Choose where new tensors go when a call names no device. It covers the whole process."""
    global _default
    _default = resolve(Device(device))
    return _default


def cuda_is_available() -> bool:
    """Whether `.to("cuda")` will work."""
    try:
        resolve("cuda")
    except RuntimeError:
        return False
    return True


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for all work on a GPU: by default the current one, if any has been used."""
    if device is None and cuda_loader.backend is None:
        return
    if (index := resolve(device or "cuda").index) is not None:
        cuda_loader.load().synchronize(index)


def names_device(target: object) -> bool:
    """Whether the first argument of `.to()` is meant as a device rather than as a dtype."""
    if not isinstance(target, str):
        return _is_device_like(target)
    try:
        np.dtype(target)
    except (TypeError, ValueError, SyntaxError):
        return True
    return False
