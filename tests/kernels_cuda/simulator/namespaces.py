"""The modules of the stand-in `cupy`: each name that both NumPy and the real CuPy have."""

import functools
from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np
from cupy.random import Generator as RealGenerator

from simulator import machine
from simulator.arrays import array, call, checked, from_dlpack, ndarray, ufunc

_FROM_NOTHING = {"arange", "linspace", "logspace", "eye", "identity", "tri", "indices"}
_OF_TYPES = {"result_type", "can_cast", "isscalar", "min_scalar_type", "broadcast_shapes"}
_OF_SEQUENCES = {"concatenate", "stack", "vstack", "hstack", "column_stack"}


def _stand_in(offered_by, computed_by, name):
    if name.startswith("_"):
        raise AttributeError(name)
    offered, function = getattr(offered_by, name), getattr(computed_by, name)
    if offered is function:
        return function
    if isinstance(function, np.ufunc):
        return ufunc(function)
    if isinstance(function, type | ModuleType):
        raise AttributeError(f"the simulator has no stand-in for {name}")
    on_device = checked(offered, _DIFFERENCES.get(name, function))
    if name in _FROM_NOTHING | _OF_TYPES or name.endswith("_indices"):
        return on_device

    def of_arrays(first, *arguments, **options):
        for operand in first if name in _OF_SEQUENCES else [first]:
            if not isinstance(operand, ndarray) and name != "einsum":
                raise TypeError(f"cupy.{name} takes device arrays, not {type(operand)}")
        return on_device(first, *arguments, **options)

    return of_arrays


def _count_nonzero(a, axis=None):
    return np.asarray(np.count_nonzero(a, axis))


_DIFFERENCES = {
    "argsort": lambda a, axis=-1, kind=None: np.argsort(a, axis, "stable"),
    "array_equal": lambda *arrays, **options: np.bool_(np.array_equal(*arrays, **options)),
    "allclose": lambda *arrays, **options: np.bool_(np.allclose(*arrays, **options)),
    "count_nonzero": _count_nonzero,
    "empty_like": lambda *arguments, **options: machine.spoil(np.empty_like(*arguments, **options)),
}


def _allocator(allocate):
    def on_device(shape, dtype=float, order="C"):
        machine.require_room(shape, dtype)
        return call(allocate, shape, dtype, order)

    return on_device


def _full(shape, fill_value, dtype=None, order="C"):
    machine.require_room(shape, np.result_type(fill_value) if dtype is None else dtype)
    return call(np.full, shape, fill_value, dtype, order)


def _asarray(a, dtype=None, order=None):
    return array(a, dtype, copy=False, order=order or "K")


def _asnumpy(a, order="C"):
    return a.get(order) if isinstance(a, ndarray) else np.asarray(a, order=order)


class Generator:
    def __init__(self, seed=None):
        self._source = np.random.default_rng(seed)

    def __getattr__(self, name):
        draw = checked(getattr(RealGenerator, name), getattr(np.random.Generator, name))
        return lambda *arguments, **options: _asarray(draw(self._source, *arguments, **options))


def _module(name, lookup=None, **names):
    module = MODULES[name] = ModuleType(name)
    vars(module).update(names)
    if lookup:
        module.__getattr__ = functools.cache(functools.partial(_stand_in, *lookup))
    return module


MODULES = {}
_module(
    "cupy",
    (real, np),
    __version__=real.__version__,
    ndarray=ndarray,
    ufunc=ufunc,
    array=array,
    asarray=_asarray,
    from_dlpack=from_dlpack,
    asnumpy=_asnumpy,
    get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
    empty=_allocator(lambda *arguments: machine.spoil(np.empty(*arguments))),
    zeros=_allocator(np.zeros),
    ones=_allocator(np.ones),
    full=_full,
    lib=SimpleNamespace(
        stride_tricks=_module(
            "cupy.lib.stride_tricks", (real.lib.stride_tricks, np.lib.stride_tricks)
        )
    ),
    linalg=_module("cupy.linalg", (real.linalg, np.linalg)),
    random=_module("cupy.random", Generator=Generator, default_rng=Generator),
    cuda=_module(
        "cupy.cuda",
        Device=machine.Device,
        Stream=machine.Stream,
        UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, size=size),
        MemoryPointer=lambda mem, offset: SimpleNamespace(ptr=mem.ptr + offset, size=mem.size),
        alloc_pinned_memory=bytearray,
        get_current_stream=machine.get_current_stream,
        is_available=lambda: True,
        memory=SimpleNamespace(OutOfMemoryError=machine.OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
            getDeviceCount=lambda: machine.DEVICE_COUNT,
            getDevice=machine.current_device,
            setDevice=lambda device: machine.Device(device).use(),
            memGetInfo=lambda: machine.Device().mem_info,
        ),
    ),
)
