"""Methods that are attributes in SciPy or PyTorch, whose users leave out the brackets."""

import numbers
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[[Any], int])


class _BoundQuery:
    """A bound method that tests and compares as its result does. A plain one is always true.

    It is not a subclass of `functools.partial`, as `torch.compile` cannot trace those.
    """

    __slots__ = ("_method", "_tensor")

    def __init__(self, method: Callable[[Any], int], tensor: object) -> None:
        self._method, self._tensor = method, tensor

    def __call__(self) -> int:
        return self._method(self._tensor)

    def __repr__(self) -> str:
        return f"<method {self._method.__name__}(), which gives {self()}>"

    def __hash__(self) -> int:
        return hash(self())

    def __bool__(self) -> bool:
        return bool(self())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _BoundQuery):
            return self() == other()
        is_number = isinstance(other, numbers.Number)
        return self() == other if is_number else NotImplemented


class _Query:
    def __init__(self, method: Callable[[Any], int]) -> None:
        self.__func__ = method

    def __get__(self, tensor: object, owner: type | None = None) -> Callable[..., int]:
        return self.__func__ if tensor is None else _BoundQuery(self.__func__, tensor)


def query(method: _Method) -> _Method:
    """Make `if x.method` and `x.method == number` mean what they would with the brackets."""
    return cast(_Method, _Query(method))
