"""Steps: kernels that are written once, and that both back ends compile and run with `for_each`.

A step is a function of an item's number, and of integers, NumPy scalars and contiguous vectors. It
calls no function of ours, takes no length, and reads nothing that another item writes.
"""

from collections.abc import Callable
from typing import TypeAlias

from msparse._base.kernel_store import digest

Step: TypeAlias = Callable[..., None]


def identity_of_step(step: Step) -> str:
    """A name that changes with its code, since a kernel cache watches only its back end's."""
    code = step.__code__
    named = map(step.__globals__.get, code.co_names)
    numbers = [value for value in named if isinstance(value, int | float)]
    return f"{step.__name__}_{digest(code.co_code, code.co_consts, code.co_names, numbers)[:12]}"
