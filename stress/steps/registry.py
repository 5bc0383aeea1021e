"""The list of steps, and the conditions under which they apply."""

from collections.abc import Callable
from typing import NamedTuple

from stress.inputs import Draw
from stress.mirror import Mirror

Action = Callable[[Draw, Mirror], Mirror | None]  # None: the chain goes on with the same tensor
Condition = Callable[[Mirror], bool]


class Step(NamedTuple):
    action: Action
    applies_to: Condition


STEPS: list[Step] = []


def step(when: Condition = lambda _: True, weight: int = 1) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        STEPS.extend([Step(action, when)] * weight)
        return action

    return register


def has_rows(a: Mirror) -> bool:
    return a.dense.ndim > 1


def is_matrix(a: Mirror) -> bool:
    return a.dense.ndim == 2


def is_factor(a: Mirror) -> bool:
    return a.dense.ndim > 1 and a.sparse_ndim in (1, a.dense.ndim)


def is_real(a: Mirror) -> bool:
    return a.dtype.kind != "c"


def matrix_axes(a: Mirror) -> tuple[int, int]:
    """The last two sparse axes. With only one, all axes count as sparse."""
    count = a.sparse_ndim if a.sparse_ndim > 1 else a.dense.ndim
    return count - 2, count - 1
