"""Guarding calls of Numba's compiler and LLVM, which survive neither Ctrl-C nor a fork."""

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from numba.core import config
from numba.core.compiler_lock import global_compiler_lock

from msparse._base.interrupts import uninterrupted

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

if hasattr(os, "register_at_fork"):
    # A child would wait for ever for a compilation that another of its parent's threads had begun.
    _lock = global_compiler_lock._lock  # its wrapper is Python, which Ctrl-C can cut short
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def uses_compiler(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Run `function` to its end under Numba's lock, and collect the garbage that it leaves."""

    @uninterrupted
    @global_compiler_lock
    @functools.wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        with _garbage_collected(), _jit_enabled():
            return function(*arguments, **keywords)

    return call


@contextlib.contextmanager
def _garbage_collected() -> Iterator[None]:
    """LLVM's objects have finalisers in Python, which would swallow a later Ctrl-C.

    Pausing the collector keeps them all in the youngest generation, so the rest of the heap is not
    searched.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.collect(0)


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT serves to debug the user's own functions. Ours cannot run as Python."""
    with contextlib.suppress(RuntimeError):  # which Numba raises again if it has to compile
        config.reload_config()  # or a changed environment would take effect halfway
    was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = was_disabled
