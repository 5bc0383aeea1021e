"""The one way into Numba's compiler and LLVM, which survive neither Ctrl-C nor a fork."""

import functools
import gc
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.core.compiler_lock import global_compiler_lock

from msparse._base.interrupts import uninterrupted

_Function = TypeVar("_Function", bound=Callable[..., Any])

if hasattr(os, "register_at_fork"):
    # A child would wait for ever for a compilation that another of its parent's threads had begun.
    _lock = global_compiler_lock._lock  # its wrapper is Python, which Ctrl-C can cut short
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def uses_compiler(function: _Function) -> _Function:
    """Run `function` to its end under Numba's lock, and collect the garbage that it leaves.

    LLVM's objects have finalisers in Python, which would swallow a later Ctrl-C. Pausing the
    collector keeps them all in the youngest generation, so the rest of the heap is not searched.
    """

    @uninterrupted
    @global_compiler_lock
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not gc.isenabled():
            return function(*arguments)
        gc.disable()
        try:
            return function(*arguments)
        finally:
            gc.enable()
            gc.collect(0)

    return cast(_Function, call)
