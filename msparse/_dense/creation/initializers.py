"""MindSpore's initializers, which fill a new tensor."""

import abc
import math
from dataclasses import dataclass
from functools import partial

from msparse._base.arrays import DType, Shape
from msparse._base.devices import Device
from msparse._core.construction import filled
from msparse._core.handles import Tensor
from msparse._core.operands import as_number
from msparse._dense.creation import draws
from msparse._dense.creation.options import create
from msparse._dense.creation.random import normal


class Initializer(abc.ABC):
    @abc.abstractmethod
    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Tensor:
        """A new tensor."""


@dataclass(frozen=True)
class Constant(Initializer):
    """Every element is `value`."""

    value: complex

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Tensor:
        return filled(shape, as_number(self.value, "the constant"), dtype, device)


@dataclass(frozen=True)
class One(Initializer):
    """Every element is 1."""

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Tensor:
        return filled(shape, 1, dtype, device)


@dataclass(frozen=True)
class Zero(Initializer):
    """Every element is 0."""

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Tensor:
        return filled(shape, 0, dtype, device)


@dataclass(frozen=True)
class Normal(Initializer):
    """Elements are drawn from a normal distribution with standard deviation `sigma`."""

    sigma: float = 0.01
    mean: float = 0.0

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Tensor:
        _check_spread(self.sigma, "sigma", dtype)
        return normal(self.mean, self.sigma, shape, dtype=dtype, device=device)


@dataclass(frozen=True)
class Uniform(Initializer):
    """Elements are drawn uniformly from `-scale` to `scale`."""

    scale: float = 0.07

    def _generate(self, shape: Shape, dtype: DType, device: Device) -> Tensor:
        _check_spread(self.scale, "scale", dtype)
        fill = partial(draws.uniform, generator=None, low=-self.scale, high=self.scale)
        return create(fill, shape, dtype=dtype, device=device)


def _check_spread(spread: float, name: str, dtype: DType) -> None:
    if not 0 <= as_number(spread, name).real < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {spread}")
    if dtype.kind != "f":
        raise TypeError(f"a random initializer needs a float dtype, not {dtype}")
