"""What describes a pointwise operation: one row of the table."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.dtypes import VALUE_DTYPES, float16
from msparse._core.autograd.graph import RULES, gradient_rule

# What a gradient rule can read: positions among the operands, and the result.
FIRST, SECOND, THIRD, FOURTH, RESULT = 0, 1, 2, 3, -1

# Sets of NumPy's dtype kinds.
ALL, NUMBERS, ORDERED, REALS, INEXACT, BITS = "biufc", "iufc", "biuf", "iuf", "fc", "biu"


@dataclass(slots=True, eq=False)
class Operation:
    """A function of operands that have been promoted to one dtype.

    `compute` names a ufunc, or is a function `(xp, *operands, out)` that returns the result and
    is free to ignore `out`. Any operand can be a number, but not all of them.
    """

    name: str
    compute: str | Callable[..., Array]
    kinds: str  # of the dtypes that it computes in
    gradients: Sequence[tuple[Any, ...]] = ()  # for each operand: (rule, *what it reads)
    lifts_to: Literal["i", "f"] | None = None  # the kind that lower ones become, if not refused
    result: Literal["same", "real", "bool"] = "same"
    wraps: bool = False  # modular, so a number need not fit in an integer dtype
    scales: bool = False  # a number need not fit in float16, as the result may still do so
    factor: str | None = None  # the name of a last operand that takes no part in promotion
    plain_dtypes: frozenset[DType] = field(init=False)  # those that need no preparation
    on_host: Callable[..., Array] = field(init=False)  # `compute`, of NumPy operands alone

    def __post_init__(self) -> None:
        self.plain_dtypes = frozenset(
            dtype for dtype in VALUE_DTYPES - {float16} if dtype.kind in self.kinds
        )
        if isinstance(self.compute, str):
            self.on_host = getattr(np, self.compute)
        else:
            self.on_host = functools.partial(self.compute, np, out=None)
        for position, (rule, *_) in enumerate(self.gradients):
            if rule not in RULES:
                gradient_rule(rule, f"{self.name}[{position}]")
