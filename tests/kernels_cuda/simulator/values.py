"""NumPy's values for the results of CuPy's kernels, which are launched but do nothing.

Each call goes to the real CuPy first, so its checks, dtypes, views and copies are the real ones.
"""

import functools
from types import SimpleNamespace

import cupy
import numpy as np
from cupy.cuda import compiler, memory, thrust

from simulator import machine, streams
from simulator.machine import SimulationError, activity, cupy_call

_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
_ARITHMETIC += ["lshift", "rshift"]
_COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
_OPERATORS = [side + name for name in _ARITHMETIC for side in ("", "r", "i")] + _COMPARISONS
_SPECIAL = [
    f"__{name}__" for name in (*_OPERATORS, "neg", "pos", "abs", "invert", "getitem", "setitem")
]
_WRITING = {f"__i{name}__" for name in _ARITHMETIC} | {"__setitem__", "copyto"}
_TRUTHS = "equal not_equal less less_equal greater greater_equal any all nonzero flatnonzero"
_FLUSHING = {*_TRUTHS.split(), "count_nonzero", *(f"__{name}__" for name in _COMPARISONS)}
_OF_CUBLAS = {"matmul", "dot", "tensordot", "einsum", "__matmul__"}  # which is not installed


def on_host(value):
    """NumPy's view of the memory of each device array in `value`."""
    if type(value) in (list, tuple):
        return type(value)(map(on_host, value))
    if not isinstance(value, cupy.ndarray):
        return value
    machine.catch_up()
    if not value.size:
        return np.empty(value.shape, value.dtype)
    layout = {"shape": value.shape, "strides": value.strides, "typestr": value.dtype.str}
    interface = layout | {"data": (value.data.ptr, False), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=value))


def _note_arrays(work, value, writes):
    """`work` reads or writes each array in `value` that is on its GPU."""
    if type(value) in (list, tuple):
        for item in value:
            _note_arrays(work, item, writes)
    elif isinstance(value, cupy.ndarray) and value.data.device_id == work.stream.device:
        machine.note_bytes(work, *np.lib.array_utils.byte_bounds(on_host(value)), writes)


def _enqueue(name):
    return streams.enqueue(name, cupy.cuda.get_current_stream().ptr)


def uploaded(values, dtype=None):
    array = cupy.ndarray(np.shape(values), dtype or values.dtype)
    on_host(array)[...] = values
    _note_arrays(_enqueue("a library of CuPy's"), array, True)
    return array


def _flushed(value):
    """CuPy compiles with -ftz=true."""
    if getattr(value, "dtype", None) not in (np.float32, np.complex64):
        return value
    return np.where(np.abs(value) < np.finfo(np.float32).tiny, 0, value)


def _argsort(a, axis=-1, kind=None):
    """Always stable. One line gets a radix sort, which puts the NaNs that have a sign first."""
    if a.ndim == 1 and a.dtype.kind == "f":
        return np.lexsort((a, ~(np.isnan(a) & np.signbit(a))))
    return np.argsort(a, axis, "stable")


def _partition(a, kth, axis=-1):
    """It does not order NaN, so here it comes first."""
    keys = np.where(np.isnan(a), -np.inf, a) if a.dtype.kind == "f" else a
    return np.take_along_axis(a, np.argpartition(keys, kth, axis), axis)


def _fmod(x, y, out=None):
    """Integers go through doubles."""
    return np.fmod(x, y, dtype=np.float64).astype(np.result_type(x, y))


_FUNCTIONS = {
    "fmod": _fmod,
    "argsort": _argsort,
    "sort": lambda a, axis=-1, kind=None: np.take_along_axis(a, _argsort(a, axis), axis),
    "partition": _partition,
    "asarray": lambda a, *_, **__: np.array(a),
    "array": lambda a, *_, **__: np.array(a),
    "asnumpy": lambda a, *_, **__: np.array(a),
}
_METHODS = {"argsort": _argsort, "get": lambda a, stream=None, order="C", **_: a.copy(order)}


def _modelled(name, model, arguments, options):
    operands = on_host(arguments)
    if name in _FLUSHING:
        operands = map(_flushed, operands)
    try:
        with np.errstate(all="ignore"):
            return model(*operands, **{key: on_host(value) for key, value in options.items()})
    except IndexError as error:
        raise SimulationError(f"CuPy would wrap around silently: {error}") from None


def _require_seen_overlap(target, operands):
    """CuPy copies an operand that overlaps the target, but only if they have one owner."""
    for operand in operands:
        if isinstance(operand, cupy.ndarray) and not cupy.may_share_memory(operand, target):
            source, written = on_host(operand), on_host(target)
            is_same = source.__array_interface__ == written.__array_interface__
            if np.shares_memory(source, written) and not is_same:
                raise SimulationError("a kernel of CuPy's writes what it has yet to read")


def _filled(result, values):
    if isinstance(result, list | tuple):
        return type(result)(map(_filled, result, values))
    if not isinstance(result, cupy.ndarray):
        return None if result is None else values
    if result.shape != np.shape(values):
        assert cupy_call.has_read, f"CuPy gives {result.shape}, and NumPy {np.shape(values)}"
        return uploaded(values, result.dtype)  # the shape came from a count on the device
    with np.errstate(all="ignore"):
        on_host(result)[...] = values
    return result


def _by_cublas(name, model, arguments, options):
    work, out = _enqueue(name), options.get("out")
    _note_arrays(work, arguments, False)
    _note_arrays(work, out, True)
    values = _modelled(name, model, arguments, options)
    return uploaded(values) if out is None else out


def _shadowed(name, real, model):
    @functools.wraps(real)
    def call(*arguments, **options):
        if cupy_call.is_open:
            return real(*arguments, **options)
        if name in _OF_CUBLAS and isinstance(arguments[-1], cupy.ndarray):
            return _by_cublas(name, model, arguments, options)
        cupy_call.is_open, cupy_call.has_launched, cupy_call.has_read = True, False, False
        try:
            result = real(*arguments, **options)
            activity.raise_faults()
            if not cupy_call.has_launched or result is NotImplemented:
                return result
            if (target := arguments[0] if name in _WRITING else options.get("out")) is not None:
                _require_seen_overlap(target, arguments)
            _note_arrays(cupy_call.first_work, (*arguments, *options.values()), False)
            _note_arrays(cupy_call.last_work, arguments[0] if result is None else result, True)
            return _filled(result, _modelled(name, model, arguments, options))
        finally:
            cupy_call.is_open = False

    return call


class _Ufunc:
    def __init__(self, name, real, model):
        self._real, self._call = real, _shadowed(name, real, model)
        for method in ("at", "reduce", "accumulate", "reduceat", "outer"):
            shadow = _shadowed(method, getattr(real, method), getattr(model, method, None))
            setattr(self, method, shadow)

    def __call__(self, *arguments, **options):
        return self._call(*arguments, **options)

    def __getattr__(self, name):
        return getattr(self._real, name)


class _Generator:
    """cuRAND is not installed either."""

    def __init__(self, seed=None):
        self._source = np.random.default_rng(seed)

    def __getattr__(self, name):
        getattr(cupy.random.Generator, name)
        draw = getattr(self._source, name)
        return lambda *given, **options: uploaded(np.asarray(_modelled(name, draw, given, options)))


def _shadow_module(module, models):
    for name, real in list(vars(module).items()):
        model = _FUNCTIONS.get(name) or getattr(models, name, None)
        is_function = callable(model) and not isinstance(model, type)
        # `from_dlpack` computes nothing, and any kernel launched within it is the exporter's.
        if is_function and model is not real and not name.startswith(("_", "from_dlpack")):
            shadow = _Ufunc if isinstance(real, cupy.ufunc) else _shadowed
            setattr(module, name, shadow(name, real, model))


def _sort(*_):
    cupy_call.note_launch(work := _enqueue("a sort"))
    machine.wait(work.clock)


def _allocate(size):
    """With no pool, each array has exact bounds and starts as garbage."""
    if size > machine.CAPACITY:
        raise memory.OutOfMemoryError(size, 0, machine.CAPACITY)
    block = memory.Memory(size)
    if size:
        machine.allocations[block.ptr].stream = streams.named(cupy.cuda.get_current_stream().ptr)
    return memory.MemoryPointer(block, 0)


_shadow_module(cupy, np)
_shadow_module(cupy.linalg, np.linalg)
for _name in [*_SPECIAL, "__matmul__", *(name for name in dir(cupy.ndarray) if name[0] != "_")]:
    if callable(_model := _METHODS.get(_name) or getattr(np.ndarray, _name, None)):
        setattr(cupy.ndarray, _name, _shadowed(_name, getattr(cupy.ndarray, _name), _model))
cupy.random.default_rng = _Generator
compiler._compile_module_with_cache = lambda *_, **__: cupy.cuda.Module()
thrust.sort = thrust.argsort = thrust.lexsort = _sort
cupy.cuda.set_allocator(_allocate)
