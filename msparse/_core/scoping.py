"""Running each public operation on its operands' GPU, with NumPy's float warnings off."""

import contextvars
import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from msparse._base import cuda_loader
from msparse._base.devices import CPU, Device
from msparse._core.backends import device_of, working_on
from msparse._core.handles import Dense, Sparse

_Result = TypeVar("_Result")
_Operation = TypeVar("_Operation", bound=Callable[..., Any])

# As in PyTorch, log(0) is -inf in silence. NumPy keeps that setting in a context variable, which is
# far cheaper to set than np.errstate.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")
[(_errstate, _IGNORE_ALL)] = _quiet.items()
_user = threading.local()  # holds the caller's `errstate`, for `call_back` to restore


def scoped(operation: _Operation) -> _Operation:
    """Make the device of the first tensor among the arguments current during a public call."""

    @functools.wraps(operation)
    def call(*arguments: object, **keywords: object) -> object:
        if (errstate := _errstate.get()) is not _IGNORE_ALL:
            _user.errstate = errstate
        try:
            _errstate.set(_IGNORE_ALL)
            if cuda_loader.backend is None:
                return operation(*arguments, **keywords) if keywords else operation(*arguments)
            with working_on(first_device((*arguments, *keywords.values())) or CPU):
                return operation(*arguments, **keywords)
        finally:
            _errstate.set(errstate)

    return cast(_Operation, call)


def quietly(operation: Callable[..., _Result], *arguments: object) -> _Result:
    """Call `operation` without float warnings, and without choosing a device."""
    return _quiet.copy().run(operation, *arguments)


def call_back(function: Callable[..., _Result], *arguments: object) -> _Result:
    """Call a user's function from a scoped operation, with the user's own float warnings."""
    errstate = _user.errstate
    try:
        _errstate.set(errstate)
        return function(*arguments)
    finally:
        _user.errstate = errstate
        _errstate.set(_IGNORE_ALL)


def first_device(arguments: Iterable[object]) -> Device | None:
    for argument in arguments:
        if isinstance(argument, Dense):
            return device_of(argument._array)
        if isinstance(argument, Sparse):
            return argument._pattern.device
        if isinstance(argument, (list, tuple)) and (device := first_device(argument[:1])):
            return device
    return None
