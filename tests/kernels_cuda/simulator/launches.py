"""`cuda.jit` for the simulated GPUs: checks each launch, records it and runs it."""

import functools
import threading
from typing import NamedTuple

import numpy as np

from simulator import machine, record, threads
from simulator.arrays import ndarray
from simulator.machine import SimulationError

_one_at_a_time = threading.Lock()


class ExternalStream(NamedTuple):
    ptr: int


class Kernel:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.py_func = function

    def __getitem__(self, configuration):
        return lambda *arguments: self._launch(arguments, *configuration)

    def _launch(self, arguments, blocks, block_size, stream=0):
        if type(blocks) is not int or type(block_size) is not int:
            raise TypeError(f"a grid is made of Python ints, not {blocks!r} and {block_size!r}")
        if not (0 < blocks < 2**31 and 0 < block_size <= 1024):
            raise SimulationError(f"no GPU launches {blocks} blocks of {block_size} threads")
        body = functools.partial(self.py_func, *map(_marshal, arguments))
        name, constants = self.__name__, ()
        if self.__module__.startswith("msparse."):
            _, name, constants = self.recipe
            record.add(self.recipe, tuple(map(_type_of, arguments)))
        device = machine.current_device()
        machine.activity.launches.append(
            machine.Launch(name, constants, blocks, block_size, device, stream and stream.ptr)
        )
        with _one_at_a_time:
            threads.run_grid(body, blocks, block_size)


def _marshal(argument):
    if isinstance(argument, ndarray):
        machine.require_current([argument])
        if not argument.flags.c_contiguous:
            raise SimulationError("a kernel was given an array that is not C-contiguous")
        return threads.Memory(argument._data)
    if type(argument) is int:
        return np.int64(argument)
    if isinstance(argument, bool | np.number | np.bool_):
        return argument
    raise TypeError(f"a kernel takes device arrays, ints and NumPy scalars, not {type(argument)}")


def _type_of(argument):
    if isinstance(argument, ndarray):
        return argument.dtype.name, argument.ndim
    return np.dtype(type(argument)).name, None


def jit(function=None, *, device=False, **compiler_options):
    if function is None:
        return functools.partial(jit, device=device)
    return function if device else Kernel(function)
