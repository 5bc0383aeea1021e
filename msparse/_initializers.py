"""Ways to fill a new tensor."""

import abc
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from msparse._arrays import DType, Shape
from msparse._core.backends import kernels_for
from msparse._devices import CPU, Device
from msparse._primitives.construction import dense_from, filled
from msparse._primitives.scaling import as_number

_random = np.random.default_rng()


class Initializer(abc.ABC):
    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "msparse.initializer"  # pickles must not name a private module

    @abc.abstractmethod
    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Any:
        """A new tensor."""


@dataclass(frozen=True)
class Constant(Initializer):
    """Every element is `value`."""

    value: complex

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Any:
        return filled(shape, as_number(self.value, "the constant"), dtype, device)


@dataclass(frozen=True)
class One(Initializer):
    """Every element is 1."""

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Any:
        return filled(shape, 1, dtype, device)


@dataclass(frozen=True)
class Zero(Initializer):
    """Every element is 0."""

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Any:
        return filled(shape, 0, dtype, device)


@dataclass(frozen=True)
class Normal(Initializer):
    """Elements are drawn from a normal distribution with standard deviation `sigma`."""

    sigma: float = 0.01
    mean: float = 0.0

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Any:
        _check_spread(self.sigma, "sigma", shape, dtype)
        return dense_from(_random.normal(self.mean, self.sigma, shape), dtype, device, copy=False)


@dataclass(frozen=True)
class Uniform(Initializer):
    """Elements are drawn uniformly from `-scale` to `scale`."""

    scale: float = 0.07

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Any:
        _check_spread(self.scale, "scale", shape, dtype)
        drawn = _random.uniform(-self.scale, self.scale, shape)
        return dense_from(drawn, dtype, device, copy=False)


def _check_spread(spread: float, name: str, shape: Shape, dtype: DType) -> None:
    if not 0 <= as_number(spread, name).real < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {spread}")
    if dtype.kind != "f":
        raise TypeError(f"a random initializer needs a float dtype, not {dtype}")
    kernels_for(CPU).require_room(shape, np.dtype(np.float64))
