"""The surroundings of every public operation: its operands' GPU, and no float warnings."""

import contextvars
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from msparse._base import cuda_loader
from msparse._base.devices import CPU, Device
from msparse._core.backends import device_of, working_on
from msparse._core.handles import Dense, Sparse

_Operation = TypeVar("_Operation", bound=Callable[..., Any])

# As in PyTorch, log(0) is -inf in silence. A copy of this context is far cheaper than np.errstate.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


def scoped(operation: _Operation) -> _Operation:
    """Make the device of the first tensor among the arguments current during a public call."""

    @functools.wraps(operation)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if cuda_loader.backend is None:
            if not keywords:
                return _QUIET.copy().run(operation, *arguments)
            return _QUIET.copy().run(operation, *arguments, **keywords)
        with working_on(first_device((*arguments, *keywords.values())) or CPU):
            return _QUIET.copy().run(operation, *arguments, **keywords)

    return cast(_Operation, call)


def quietly(operation: Callable[..., Any], *arguments: Any) -> Any:
    return _QUIET.copy().run(operation, *arguments)


def first_device(arguments: Iterable[Any]) -> Device | None:
    for argument in arguments:
        if isinstance(argument, Dense):
            return device_of(argument._array)
        if isinstance(argument, Sparse):
            return argument._pattern.device
        if isinstance(argument, (list, tuple)) and (device := first_device(argument[:1])):
            return device
    return None
