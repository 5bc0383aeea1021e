"""Putting off a compilation until it pays, while a *stand-in* gives the same bits more slowly."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

_Launcher = TypeVar("_Launcher", bound=Callable[..., Any])

# The seconds that stand-ins may take for each kernel, over all processes: half of a short compile.
patience = 0.0 if os.environ.get("MSPARSE_DEFER") == "0" else 0.15
_LEAST_SECONDS = 0.0015  # for a call, so that a kernel in a loop is compiled however small its data
spent: dict[str, float] = {}  # by the kernel's file, and carried over by the disk cache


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
                except _NotCompiledError as missing:
                    (kernel,) = missing.args
                _call.has_stand_in = False
                try:
                    return _charged(kernel, stand_in, arguments)
                except _DeclinedError:
                    pass
                return launcher(*arguments)
            finally:
                _call.has_stand_in = outer

        return cast(_Launcher, launch)

    return decorate


def _charged(kernel: str, stand_in: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    _call.seconds_left = patience - spent[kernel]
    with np.errstate(all="ignore"):
        result = stand_in(*arguments)
    spent[kernel] += max(_call.estimate, _LEAST_SECONDS)
    return result


def afford(nanoseconds: float) -> None:
    """A stand-in states its cost before it works or writes, and is left if compiling is better."""
    _call.estimate = nanoseconds * 1e-9
    if _call.estimate > _call.seconds_left:
        decline()


def decline() -> NoReturn:
    """Leave a stand-in for the launcher, which then compiles its kernels."""
    raise _DeclinedError


def note_miss(kernel: str) -> None:
    """The disk cache lacks this kernel. It is compiled if this returns."""
    if _call.has_stand_in and spent.setdefault(kernel, 0.0) < patience:
        raise _NotCompiledError(kernel)
