"""A stand-in for CuPy's array. NumPy computes, and the real CuPy says which calls exist."""

import ctypes
import functools
import inspect
import operator
import re
import sys
from types import SimpleNamespace

import cupy as real
import numpy as np

from simulator import machine
from simulator.machine import SimulationError


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __slots__ = ("__weakref__", "_data", "base", "device")

    def __init__(self, data=None, base=None, *, shape=None, dtype=None, memptr=None):
        if memptr is not None:  # simulated addresses are the host's
            memory = (ctypes.c_char * memptr.size).from_address(memptr.ptr)
            data = np.ndarray(shape, dtype, memory)
        if data.dtype.char not in "?bhilqBHILQefdFD":
            raise ValueError(f"Unsupported dtype {data.dtype}")
        self._data, self.base = data, base
        self.device = machine.Device() if base is None else base.device

    @property
    def flags(self):
        flags = self._data.flags
        return SimpleNamespace(
            c_contiguous=flags.c_contiguous,
            f_contiguous=flags.f_contiguous,
            owndata=self.base is None,
        )

    @property
    def data(self):
        return SimpleNamespace(ptr=self._data.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        machine.require_current([self])
        stream = machine.get_current_stream().ptr or 1
        return self._data.__array_interface__ | {"version": 3, "stream": stream}

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        machine.require_current([self])
        return SimpleNamespace(lent=self)  # a real capsule would pass for host memory

    def get(self, order="C"):
        machine.activity.transferred += self.size
        return self._data.copy(order)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        offered, found = getattr(real.ndarray, name), getattr(np.ndarray, name)
        if not callable(found):
            return call(found.__get__, self)
        return functools.partial(checked(offered, found), self)

    def __getitem__(self, key):
        parts = _subscripts(key)
        if not any(part is ... for part in parts):
            parts += (...,)  # so that a single element is a view too
        return _subscripted(operator.getitem, self, parts)

    def __setitem__(self, key, value):
        _require_operands([value])
        _subscripted(operator.setitem, self, _subscripts(key), value)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __complex__(self):
        return complex(self.get())

    def __repr__(self):
        return repr(self._data)

    def __reduce__(self):
        return array, (self.get(),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed: use `.get()`")

    def __array_ufunc__(self, function, method, *operands, **options):
        if "out" in options:
            (options["out"],) = options["out"]
        return getattr(getattr(sys.modules["cupy"], function.__name__), method)(
            *operands, **options
        )

    def __array_function__(self, function, types, arguments, options):
        module = sys.modules[function.__module__.replace("numpy", "cupy")]
        return getattr(module, function.__name__)(*arguments, **options)


for _name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_data.{_name}")))


def array(obj, dtype=None, copy=True, order="K", ndmin=0):
    """The only way from the host to a device."""
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = _from_cuda_interface(obj)
    if isinstance(obj, ndarray) and obj.device == machine.Device():
        return call(np.array, obj, dtype, copy=copy or None, order=order, ndmin=ndmin)
    data = np.array(_unwrap(obj, [], allow_host=True), dtype, order=order, ndmin=ndmin)
    return ndarray(data.astype(data.dtype.newbyteorder("="), copy=False))


def from_dlpack(producer):
    lent = producer.__dlpack__(stream=machine.get_current_stream().ptr or 1).lent
    machine.require_current([lent])
    return ndarray(lent._data.view())


def _from_cuda_interface(producer):
    """It lands on the current device, and is writable whatever the producer says, as in CuPy."""
    interface = producer.__cuda_array_interface__
    writable = interface | {"data": (interface["data"][0], False)}
    return ndarray(np.asarray(SimpleNamespace(__array_interface__=writable, owner=producer)))


def call(function, /, *arguments, **options):
    """Apply a NumPy function to device arrays. Only making a view works from another device."""
    inputs = []
    arguments = _unwrap(arguments, inputs)
    options = {name: _unwrap(value, inputs) for name, value in options.items()}
    with np.errstate(all="ignore"):
        result = function(*arguments, **options)
    if result is None or options.get("out") is not None:
        machine.require_current(inputs)
    return _wrap(result, inputs)


def _unwrap(value, inputs, allow_host=False):
    if isinstance(value, ndarray):
        inputs.append(value)
        return value._data
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError(f"Unsupported type {type(value)}: a host array among device arrays")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, inputs, allow_host) for item in value)
    return value


def _wrap(result, inputs):
    if isinstance(result, list | tuple):
        items = [_wrap(item, inputs) for item in result]
        return items if isinstance(result, list) else tuple(items)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for source in inputs:
        if result is source._data:
            return source
    for source in inputs:
        owner = source if source.base is None else source.base
        if result.base is owner._data or np.may_share_memory(result, owner._data):
            return ndarray(result, owner)
    machine.require_current(inputs)
    result = np.asarray(result)
    return ndarray(result if result.base is None else result.copy("K"))


def _require_operands(operands):
    for operand in operands:
        if not isinstance(operand, ndarray | int | float | complex | np.generic):
            raise TypeError(f"Unsupported type {type(operand)}")


def _subscripts(key):
    """CuPy itself uploads host arrays and lists that serve as subscripts."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(array(part) if isinstance(part, np.ndarray) else part for part in parts)


def _subscripted(function, target, parts, *value):
    try:
        return call(function, target, parts, *value)
    except IndexError as error:
        if "out of bounds" in str(error) and any(isinstance(p, ndarray | list) for p in parts):
            raise SimulationError(f"CuPy would wrap around silently: {error}") from None
        raise


@functools.cache
def checked(offered, function):
    """`function` on device arrays, taking only the keywords that CuPy's `offered` takes."""
    try:
        keywords = inspect.signature(offered).parameters
    except ValueError:  # compiled, with its signature on the first line of its docstring
        keywords = re.findall(r"\w+", offered.__doc__.partition("\n")[0])

    def on_device(*arguments, **options):
        if "kwargs" not in keywords and (unknown := options.keys() - keywords):
            raise TypeError(f"CuPy's {function.__name__} does not take {sorted(unknown)}")
        return call(function, *arguments, **options)

    return on_device


class ufunc:
    def __init__(self, function):
        self._function = function
        self.__name__ = function.__name__

    def __call__(self, *operands, out=None, dtype=None, casting="same_kind"):
        _require_operands(operands)
        machine.require_current(part for part in operands if isinstance(part, ndarray))
        options = {} if out is None else {"out": out}
        return call(self._function, *operands, dtype=dtype, casting=casting, **options)

    def at(self, a, indices, b=None):
        _require_operands([a, b])
        _subscripted(self._function.at, a, _subscripts(indices), b)

    def __getattr__(self, name):
        method = checked(getattr(real.ufunc, name), getattr(np.ufunc, name))
        return functools.partial(method, self._function)
