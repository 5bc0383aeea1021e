"""The steps of a chain. Each makes a call, checks it against NumPy, and returns what goes on."""

from stress.steps import (
    arithmetic,
    conversions,
    convolution,
    products,
    reductions,
    scipy_switch,
    solving,
    structure,
    training,
)
from stress.steps.registry import STEPS

__all__ = [
    "STEPS",
    "arithmetic",
    "conversions",
    "convolution",
    "products",
    "reductions",
    "scipy_switch",
    "solving",
    "structure",
    "training",
]
