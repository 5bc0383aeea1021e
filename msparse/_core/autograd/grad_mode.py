"""Turning the recording of gradients off and on, for the current thread."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from msparse._base.interrupts import indivisible
from msparse._core.autograd.graph import mode

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")


class _Exit(property):
    """An `__exit__` that runs no Python code, so that it restores the mode even under Ctrl-C.

    A `with` statement looks `__exit__` up before its block begins, and the getter then builds it.
    """

    def __call__(self, context: "_Recording", *exception: object) -> None:
        """`ExitStack` looks the method up on the class."""
        context.__exit__(*exception)


class _Recording:
    """A context that can be entered any number of times, and a decorator."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before += [mode.is_enabled]  # unlike a call of `append`, this cannot be interrupted
        mode.is_enabled = self._is_enabled

    def _restorer(self) -> Callable[..., None]:
        """A callback that does `mode.is_enabled = self._before.pop()`."""
        restore = functools.partial(setattr, mode, "is_enabled")
        return indivisible(map(restore, iter(self._before.pop, None)))

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...

    else:
        __exit__ = _Exit(_restorer)

    def __call__(self, function: _Function) -> _Function:
        def call(
            step: Callable[..., _Result], /, *arguments: object, **keywords: object
        ) -> _Result:
            with _Recording(self._is_enabled):  # a new one, as threads may share the function
                return step(*arguments, **keywords)

        def plain(*arguments: object, **keywords: object) -> object:
            return call(function, *arguments, **keywords)

        def resumed(*arguments: object, **keywords: object) -> Generator[object, Any, object]:
            """Run a generator in this mode, and give the caller its own mode at each yield."""
            generator = function(*arguments, **keywords)
            resume, message = generator.send, None
            while True:
                try:
                    item = call(resume, message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield item)
                except BaseException as error:
                    resume, message = generator.throw, error

        wrapper = resumed if inspect.isgeneratorfunction(function) else plain
        return cast(_Function, functools.update_wrapper(wrapper, function))


@overload
def no_grad() -> _Recording: ...
@overload
def no_grad(function: _Function, /) -> _Function: ...
def no_grad(function: _Function | None = None, /) -> _Recording | _Function:
    """A context, or a decorator, in which results do not require grad and leaves may be changed.

    It holds for the current thread only.

    Args:
        function: The function to decorate. `@no_grad` and `@no_grad()` both work.

    Examples:
        >>> import msparse as ms
        >>> w = ms.tensor([1.0, 2.0], requires_grad=True)
        >>> (w * w).sum().backward()
        >>> with ms.no_grad():
        ...     w -= 0.25 * w.grad
        >>> w.tolist()
        [0.5, 1.0]
    """
    return _Recording(False) if function is None else _Recording(False)(function)


def enable_grad() -> _Recording:
    """A context that undoes an enclosing `no_grad`."""
    return _Recording(True)


def is_grad_enabled() -> bool:
    """Whether this thread records operations for `backward`."""
    return mode.is_enabled
