"""Methods that are attributes in SciPy or PyTorch, whose users leave out the brackets."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[[Any], Any])


class _BoundQuery(functools.partial[Any]):
    """A plain bound method would be true, and unequal to any number, whatever its answer."""

    def __bool__(self) -> bool:
        return bool(self())

    def __eq__(self, other: object) -> Any:
        if isinstance(other, _BoundQuery):
            return self() == other()
        return self() == other if isinstance(other, numbers.Number) else NotImplemented


class _Query:
    def __init__(self, method: Callable[[Any], Any]) -> None:
        self.__func__ = method

    def __get__(self, tensor: Any, owner: type | None = None) -> Any:
        return self.__func__ if tensor is None else _BoundQuery(self.__func__, tensor)


def query(method: _Method) -> _Method:
    """Make `if x.method` and `x.method == number` mean what they would with the brackets."""
    return cast(_Method, _Query(method))
