"""Keeping Ctrl-C out of code that it would leave broken, or that would swallow it.

Python runs a signal's handler in the main thread: on entering a Python function, after calling a
C one, and at each turn of a loop. `uninterrupted` puts the handler off until slow work ends.
"""

import contextlib
import ctypes
import functools
import importlib
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# Ctrl-C is restored last, so it cannot interrupt that.
_SIGNALS = sorted(map(int, signal.valid_signals()), key=lambda number: number == signal.SIGINT)
_signal = importlib.import_module("_signal")  # `signal` spends most of each call on its enums
_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *_: None
_Action = ctypes.c_int64 * 64  # room for any system's `struct sigaction`


def uninterrupted(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Put off the signals' Python handlers until `function` ends. It adds microseconds a call."""

    @functools.wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        installed = zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True)
        handlers = {number: handler for number, handler in installed if callable(handler)}
        arrived: set[int] = set()  # only the numbers, since frames would keep garbage alive
        holder: int | None = os.getpid()

        def hold(number: int, frame: FrameType | None) -> None:
            if holder == os.getpid():
                arrived.add(number)
            else:  # a forked child inherited this handler, or an imported library chained to it
                handlers[number](number, frame)

        try:
            with contextlib.suppress(ValueError):  # not the main thread, so never interrupted
                for number in reversed(handlers):
                    _set_python_handler(number, hold)
            return function(*arguments, **keywords)
        finally:
            with contextlib.ExitStack() as delivery:  # which goes on after a handler raises
                try:
                    for number, handler in handlers.items():
                        if _signal.getsignal(number) is hold:
                            _set_python_handler(number, handler)
                finally:
                    holder = None
                    for number in arrived:
                        delivery.callback(handlers[number], number, sys._getframe())

    return call


def _set_python_handler(number: int, handler: Any) -> None:
    """`signal.signal` alone would also replace a handler written in C, and reset its flags."""
    action: object = _Action()
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    except ValueError:  # nothing has changed, and only the main thread may write an action
        action = None
        raise
    finally:
        _sigaction(number, action, None)


class _Steps(zip):  # type: ignore[type-arg]
    """Iterators in lockstep. Reading the attribute `advance` takes one item from each."""

    advance = property(next)


def indivisible(*steps: Iterator[object]) -> Callable[..., Any]:
    """A callback that takes one item from each of `steps`, which must be `map`s of C functions.

    It is for a finaliser or an `__exit__` that Ctrl-C must not skip. One written in Python can be
    interrupted before its first line, where no `try` protects it, so this one runs only C code.
    `str.format` serves because it reads an attribute and ignores the caller's further arguments.
    The result is "", which does not suppress an exception.
    """
    return functools.partial("{0.advance[0]}".format, _Steps(itertools.repeat(""), *steps))
