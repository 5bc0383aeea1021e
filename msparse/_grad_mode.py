"""Turning the recording of gradients off and on, for the current thread."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, overload

from msparse._core.graph import mode

_Function = TypeVar("_Function", bound=Callable[..., Any])


@contextlib.contextmanager
def _recording(is_enabled: bool) -> Iterator[None]:
    before, mode.is_enabled = mode.is_enabled, is_enabled
    try:
        yield
    finally:
        mode.is_enabled = before


@overload
def no_grad() -> contextlib._GeneratorContextManager[None]: ...
@overload
def no_grad(function: _Function, /) -> _Function: ...
def no_grad(function: Any = None, /) -> Any:
    """A context, or a decorator, in which results do not require grad and leaves may be changed."""
    return _recording(False) if function is None else _recording(False)(function)


def enable_grad() -> contextlib._GeneratorContextManager[None]:
    """A context that undoes an enclosing `no_grad`."""
    return _recording(True)


def is_grad_enabled() -> bool:
    return mode.is_enabled
