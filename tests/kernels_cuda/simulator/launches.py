"""Runs a launched kernel from the PTX that NVVM made of it, which is what the assembler gets."""

import ctypes
import functools
import inspect
import re
from unittest import mock

import numpy as np

from msparse.kernels_cuda.compiler import cubins
from simulator import machine, record, streams
from simulator.machine import Launch, activity
from simulator.native import driver, executor, launch_hook
from simulator.program import Program

# isort: split
from numba.cuda.cudadrv import nvvm

_LAUNCH_FAILED = 719
# The fields of a Region in grid.h.
_REGION_WORDS, _BOUNDS, _READ, _WRITTEN = 8, slice(0, 2), slice(2, 4), slice(4, 6)
_compile_ptx = cubins.compile_ptx


def _compile_and_record(function, signature, name, architecture):
    with mock.patch.object(nvvm, "compile_ir", wraps=nvvm.compile_ir) as compile_ir:
        ptx = _compile_ptx(function, signature, name, architecture)
    constants = inspect.getclosurevars(function).nonlocals.items()
    numbers = [f"{key}={value}" for key, value in constants if isinstance(value, int)]
    description = " ".join([f"{function.__name__}({', '.join(map(str, signature))})", *numbers])
    record.save(name, record.Compiled(description, compile_ir.call_args.args[0], ptx))
    return ptx


@functools.cache
def _program(name):
    return Program(record.load(name).ptx)


def _run(launch, shared_bytes, parameters):
    """Return what went wrong within the launch, or an empty string."""
    machine.catch_up()
    program, allocations = _program(launch.name), machine.allocations.copy()
    own = sorted((at, at + it.size) for at, it in allocations.items() if it.device == launch.device)
    regions = np.zeros((len(own) + 1, _REGION_WORDS), np.uint64)
    regions[:, _BOUNDS] = [(0, 0), *own]
    grid = [
        *(program.code.ctypes.data, program.constants.ctypes.data, parameters or 0),
        *(regions.ctypes.data, program.parameter_count, len(program.constants)),
        *(program.register_count, program.local_bytes, len(regions)),
        *(launch.blocks, launch.block_size, shared_bytes),
        *(activity.order.getrandbits(64), machine.POISON),
    ]
    fault = executor.run_grid((ctypes.c_uint64 * len(grid))(*grid)).decode()

    work = streams.enqueue(launch.name, launch.stream)
    for span, writes in (_READ, False), (_WRITTEN, True):
        for region in regions[regions[:, span].any(axis=1)].tolist():
            machine.note_use(work, allocations[region[0]], *region[span], writes)
    return re.sub(r"instruction (\d+)", lambda it: f"`{program.listing[int(it[1])]}`", fault)


@ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, *[ctypes.c_uint] * 3, ctypes.c_ssize_t, ctypes.c_void_p
)
def _launch(name, blocks, block_size, shared_bytes, stream, parameters):
    launch = Launch(name.decode(), blocks, block_size, driver.get_device(), stream)
    if not launch.name.startswith("msparse_"):
        activity.cupy_launches.append(launch)
        machine.cupy_call.note_launch(streams.enqueue(launch.name, stream))
        if not machine.cupy_call.is_open:
            activity.faults.append(f"nothing gives the values of {launch.name}")
        return 0
    activity.launches.append(launch)
    try:
        fault = _run(launch, shared_bytes, parameters)
    except Exception as error:
        fault = repr(error)
    if fault:
        activity.faults.append(f"{launch.name}: {fault}")
    return _LAUNCH_FAILED if fault else 0


executor.run_grid.restype = ctypes.c_char_p
cubins.compile_ptx = _compile_and_record
launch_hook.value = ctypes.cast(_launch, ctypes.c_void_p).value
