"""Sparing a small program the compiler, with *stand-ins* that give a kernel's bits more slowly.

In each process, a launcher's stand-in may work for `patience` seconds in all. After that its
kernels are compiled. Costs are estimated from sizes and nothing is remembered between processes, so
a program compiles what it needs in its first run.
"""

import functools
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

_Launcher = TypeVar("_Launcher", bound=Callable[..., Any])

# A program may lose this much in every run, so it is about the time to load a kernel from disk.
patience = 0.0 if os.environ.get("MSPARSE_DEFER") == "0" else 0.02
_LEAST_SECONDS = 0.0002  # each call first looks for its kernel on disk
spent: defaultdict[object, float] = defaultdict(float)  # by launcher


class _NotCompiledError(Exception):
    pass


class _DeclinedError(Exception):
    pass


class _Call(threading.local):
    has_stand_in = False
    seconds_left = estimate = 0.0


_call = _Call()


def deferring(stand_in: Callable[..., Any]) -> Callable[[_Launcher], _Launcher]:
    """Call `stand_in` in place of a launcher whose kernels are neither loaded nor on disk.

    The launcher may be stopped at any kernel, so only its last may write to an argument.
    """

    def decorate(launcher: _Launcher) -> _Launcher:
        @functools.wraps(launcher)
        def launch(*arguments: Any) -> Any:
            outer = _call.has_stand_in
            try:
                _call.has_stand_in = True
                try:
                    return launcher(*arguments)
                except _NotCompiledError:
                    _call.has_stand_in = False
                try:
                    return _run_and_charge(stand_in, arguments, launcher)
                except _DeclinedError:
                    pass
                return launcher(*arguments)
            finally:
                _call.has_stand_in = outer

        return cast(_Launcher, launch)

    return decorate


def _run_and_charge(
    stand_in: Callable[..., Any], arguments: tuple[object, ...], launcher: object
) -> Any:
    _call.seconds_left = patience - spent[launcher]
    with np.errstate(all="ignore"):
        result = stand_in(*arguments)
    spent[launcher] += _call.estimate
    return result


def afford(nanoseconds: float) -> None:
    """State a stand-in's cost before it works or writes. It is left if that is too much."""
    _call.estimate = max(nanoseconds * 1e-9, _LEAST_SECONDS)
    if _call.estimate > _call.seconds_left:
        decline()


def decline() -> NoReturn:
    """Leave a stand-in for the launcher, which then compiles its kernels."""
    raise _DeclinedError


def note_miss() -> None:
    """Report that a kernel is not on disk. It is compiled if this returns."""
    if patience and _call.has_stand_in:
        raise _NotCompiledError
