"""Plans: data that is derived from indices alone, and cached on them for the next call."""

import functools
import gc
from collections.abc import Callable, Hashable, MutableMapping
from typing import Any, TypeVar, cast

_Plan = TypeVar("_Plan")
_Planner = TypeVar("_Planner", bound=Callable[..., Any])
_USES_BEFORE_TUNING = 2

# For a type of array whose plans need more than a dict: what makes a store for such indices.
STORES: dict[type, Callable[[Any], MutableMapping[Hashable, Any]]] = {}


class PlanCache:
    """The base of immutable indices. A plan can be dropped at any time, and is then built again."""

    __slots__ = ("__weakref__", "_plans")

    def __init__(self, indices: object = None) -> None:
        self._plans = STORES[type(indices)](indices) if type(indices) in STORES else {}

    def plan(self, build: Callable[..., _Plan], *arguments: Hashable) -> _Plan:
        """`build(self, *arguments)`, computed once. The result must not refer back to `self`."""
        key = build, *arguments
        try:
            return self._plans[key]
        except KeyError:
            pass
        return self.keep(build(self, *arguments), *key)

    def plan_once_reused(self, build: Callable[..., _Plan], *arguments: Hashable) -> _Plan | None:
        """Like `plan`, for one that costs several products. The first two calls give None."""
        key = "uses", build, *arguments
        if (uses := self._plans.get(key, 0)) >= _USES_BEFORE_TUNING:
            return self.plan(build, *arguments)
        self._plans[key] = uses + 1
        return None

    def kept(self, *key: Hashable) -> Any:
        """The plan for these arguments of `plan` or `keep`, or None. It builds nothing."""
        return self._plans.get(key)

    def keep(self, plan: _Plan, *key: Hashable) -> _Plan:
        """Keep a plan if it is small enough, and return it or the one that another thread made."""
        return self._plans.setdefault(key, plan) if self._admits(plan) else plan

    def replace(self, plan: Any, *key: Hashable) -> None:
        """Keep a plan of any size, in place of an earlier one."""
        self._plans[key] = plan

    def _admits(self, plan: object) -> bool:
        return True


def planned(build: _Planner) -> _Planner:
    """Make a function of a Pattern or a CSRIndex one of its plans."""

    @functools.wraps(build)
    def lookup(owner: PlanCache, *arguments: Hashable) -> Any:
        return owner.plan(build, *arguments)

    return cast(_Planner, lookup)


def drop_all_plans() -> None:
    """Empty every cache. The garbage collector finds them, as a registry would slow new tensors."""
    for candidate in gc.get_objects():
        if issubclass(type(candidate), PlanCache):
            getattr(candidate, "_plans", {}).clear()  # another thread may still be making it
