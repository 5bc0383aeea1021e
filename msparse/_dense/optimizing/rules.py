"""Each optimizer's options, and the factors of a step that follow from them."""

import abc
import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from msparse._base.descent import Descent
from msparse._dense.pointwise.promotion import as_real


@dataclass
class Rule(abc.ABC):
    SAVED_NAMES: ClassVar[dict[str, str]]  # of the fields of `Moments`, in a `state_dict`

    lr: float
    weight_decay: float
    maximize: bool

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.type is float:
                setattr(self, field.name, _checked_number(getattr(self, field.name), field.name))

    @classmethod
    def of(cls, group: Mapping[str, Any]) -> Self:
        return cls(**{field.name: group[field.name] for field in dataclasses.fields(cls)})

    @abc.abstractmethod
    def moments(self) -> tuple[str, ...]:
        """The fields of `Moments` that it needs."""

    @abc.abstractmethod
    def factors(self, step: int, is_of_rows: bool) -> Descent:
        """The factors of a step. `step` counts from 1, among the steps that used moments."""

    def _plain(self) -> Descent:
        return Descent(self.lr, sign=-1 if self.maximize else 1, decay=self.weight_decay)


@dataclass
class SGD(Rule):
    SAVED_NAMES: ClassVar = {"mean": "momentum_buffer"}

    momentum: float
    dampening: float
    nesterov: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (self.dampening or not self.momentum):
            raise ValueError("nesterov needs a momentum, and no dampening")

    def moments(self) -> tuple[str, ...]:
        return ("mean",) if self.momentum else ()

    def factors(self, step: int, is_of_rows: bool) -> Descent:
        added = 1 if step == 1 else 1 - self.dampening
        return self._plain()._replace(
            mean_kept=self.momentum, mean_added=added, looks_ahead=bool(self.nesterov)
        )


@dataclass
class Adagrad(Rule):
    # Not PyTorch's "sum", which includes the initial value.
    SAVED_NAMES: ClassVar = {"square": "square_sum"}

    lr_decay: float
    initial_accumulator_value: float
    eps: float

    def moments(self) -> tuple[str, ...]:
        return ("square",)

    def factors(self, step: int, is_of_rows: bool) -> Descent:
        rate = self.lr / (1 + (step - 1) * self.lr_decay)
        return self._plain()._replace(rate=rate, floor=self.initial_accumulator_value, eps=self.eps)


@dataclass
class Adam(Rule):
    SAVED_NAMES: ClassVar = {"mean": "exp_avg", "square": "exp_avg_sq", "peak": "max_exp_avg_sq"}

    betas: tuple[float, float]
    eps: float
    amsgrad: bool
    decoupled_weight_decay: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas must be a pair of numbers, not {self.betas!r}")
        first, second = (_checked_number(beta, "betas") for beta in self.betas)
        if max(first, second) >= 1:
            raise ValueError(f"betas must be below 1, not {self.betas}")
        self.betas = first, second

    def moments(self) -> tuple[str, ...]:
        return ("mean", "square", "peak") if self.amsgrad else ("mean", "square")

    def factors(self, step: int, is_of_rows: bool) -> Descent:
        first, second = self.betas
        root_bias = math.sqrt(1 - second**step)
        factors = self._plain()._replace(
            rate=self.lr * root_bias / (1 - first**step),
            mean_kept=first,
            mean_added=1 - first,
            square_kept=second,
            square_added=1 - second,
            # SparseAdam adds eps before it corrects the root's bias, and Adam after.
            eps=self.eps if is_of_rows else self.eps * root_bias,
        )
        if self.decoupled_weight_decay:
            return factors._replace(decay=0, weight_kept=1 - self.lr * self.weight_decay)
        return factors


def _checked_number(option: object, name: str) -> float:
    number = as_real(option, name)
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {number}")
    return number
