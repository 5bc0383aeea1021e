"""The JIT policy of every CPU kernel: lazy, cached on disk, exact, and parallel when that pays.

No fast-math flag is set. Kernels fix their own order of summation, and the threads only share out
independent items, so neither the thread count nor the schedule can change a bit of the result.
A change to that order must also be made in the kernel's stand-in, if it has one.
"""

import contextvars
import functools
import inspect
from collections.abc import Callable
from time import perf_counter
from typing import ParamSpec, TypeAlias, TypeVar

import numba
from numba import intp, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.extending import register_jitable

from msparse._base.arrays import Array
from msparse._base.interrupts import uninterrupted
from msparse._base.lazy import lazy
from msparse.kernels_cpu.compiler.access import uses_compiler
from msparse.kernels_cpu.compiler.disk_cache import DiskCache
from msparse.kernels_cpu.compiler.driver import driver_address
from msparse.kernels_cpu.compiler.intrinsics import read_word
from msparse.kernels_cpu.compiler.pipeline import KernelCompiler
from msparse.kernels_cpu.compiler.tasks import call_address, erase, on_stack
from msparse.kernels_cpu.compiler.threads import pool

# Work is counted in multiply-adds of a matrix-vector product: about half a nanosecond each.
PARALLEL_WORK = 24_000  # less than this is done before a second thread would have started
_SCRATCH_WORK, _SCRATCH_PER_ENTRY = 4, 4

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Types: TypeAlias = tuple[types.Type, ...]
_planned_threads = contextvars.ContextVar("planned_threads", default=0)

_OPTIONS = {
    "error_model": "numpy",
    "pipeline_class": KernelCompiler,
    "no_cfunc_wrapper": True,
    "_nrt": False,  # Python allocates and kernels fill, so they need no reference counting
}
HELPER_OPTIONS = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}


def _name(function: Callable[..., object], variant: tuple[int | str, ...]) -> str:
    """Name a function. That becomes its symbol, which must be unique among all cached kernels."""
    module = function.__module__.removeprefix("msparse.kernels_cpu.").replace(".", "_")
    function.__qualname__ = "_".join([module, function.__name__.lstrip("_"), *map(str, variant)])
    return function.__qualname__


def inlined(
    function: Callable[_Parameters, _Result], variant: tuple[int | str, ...] = ()
) -> Callable[_Parameters, _Result]:
    """Compile a helper that only kernels call. A closure gives its constants as `variant`."""
    _name(function, variant)
    return register_jitable(**HELPER_OPTIONS)(function)


class ParallelKernel:
    """A kernel `body(items, *arguments)`, which is called with ranges of independent items.

    A kernel with scratch space is `body(items, worker, *arguments)`, where `worker` is below the
    launch's thread count. A closure gives its constants as `variant`.

    A parameter that is annotated as a named tuple also takes a plain tuple of the same fields.
    Numba needs about a microsecond to recognise a named one, which matters in a small product.
    """

    def __init__(self, body: Callable[..., None], variant: tuple[int | str, ...] = ()) -> None:
        self._body, self._name = body, _name(body, variant)

    @lazy
    @uses_compiler
    def compiled(self) -> Dispatcher:
        """Numba's dispatcher, which takes too long to make for every kernel on import."""
        launch = _launcher(numba.njit(self._body, **HELPER_OPTIONS))
        launch.__qualname__ = f"launch_{self._name}"
        launch.__code__ = launch.__code__.replace(co_name=self._body.__name__)  # for profilers
        dispatcher = numba.njit(launch, nogil=True, **_OPTIONS)
        dispatcher._cache = DiskCache(self._name)
        # A dispatcher calls these two, and no other Python, when it meets new types.
        dispatcher._compile_for_args = uses_compiler(
            functools.partial(_compile_for, dispatcher, self._body, set())
        )
        # The first typing of an array imports `numpy.ma`. The lock makes a fork wait for that.
        dispatcher.typeof_pyval = uninterrupted(global_compiler_lock(dispatcher.typeof_pyval))
        return vars(self).setdefault("compiled", dispatcher)  # before a held Ctrl-C can drop it

    def __call__(
        self, count: int, offsets: Array | None, work: int, *arguments: object, threads: int = 0
    ) -> None:
        """Run items 0 to `count`. If their costs differ, `offsets` holds the running total.

        A caller that sized scratch space by `worker_count(work)` passes that as `threads`.
        """
        if work >= PARALLEL_WORK and count > 1:
            team, started = min(worker_count(work), pool.count), perf_counter()
            workers = min(threads or team, team, count)
            if workers > 1 and (driver := driver_address(work, started < pool.crowded_until)):
                if self.compiled(driver, team, workers, work, count, offsets, *arguments) < workers:
                    pool.note_latecomers(started)
                return
        self.compiled(0, 1, 1, work, count, offsets, *arguments)


def worker_count(work: int, scratch: int = 0, entries: int | None = None) -> int:
    """The most threads that a launch of this size will use.

    If each needs `scratch` elements of its own, then beyond two, their work has to outweigh those.
    Work may far exceed the operands and the result, so their `entries` set a limit too.
    """
    threads = (_planned_threads.get() or pool.count) if work >= PARALLEL_WORK else 1
    if scratch and entries is not None:
        threads = min(threads, 2 + _SCRATCH_PER_ENTRY * entries // scratch)
    return min(threads, 2 + work // (_SCRATCH_WORK * scratch)) if scratch else threads


def planned_for(threads: int, launcher: Callable[..., _Result], *arguments: object) -> _Result:
    """Let one call plan for so many threads, which it gets as far as there are any."""
    context = contextvars.copy_context()
    context.run(_planned_threads.set, threads)
    return context.run(launcher, *arguments)


def _compile_for(
    dispatcher: Dispatcher, body: Callable[..., None], aliases: set[_Types], *arguments: object
) -> Callable[..., int]:
    """Compile one kernel for read-only and writable arrays, and for plain and named tuples."""
    found = tuple(map(dispatcher.typeof_pyval, arguments))
    *settings, given = found  # the dispatcher has gathered the body's arguments in one tuple
    parameters = list(inspect.signature(body).parameters.values())[-len(given) :]
    kinds = [_canonical(kind, it.annotation) for kind, it in zip(given, parameters, strict=True)]
    wanted = *map(_canonical, settings), types.BaseTuple.from_types(kinds)
    entry_point = dispatcher.compile(wanted)
    if wanted != found and found not in aliases:  # a second one would make every call ambiguous
        aliases.add(found)
        dispatcher._insert([each._code for each in found], entry_point, False)
    return entry_point


def _canonical(kind: types.Type, hint: object = None) -> types.Type:
    if isinstance(kind, types.BaseTuple):
        named = hint if hasattr(hint, "_fields") else getattr(kind, "instance_class", None)
        hints = named.__annotations__.values() if named else [None] * len(kind)
        parts = [_canonical(*pair) for pair in zip(kind, hints, strict=True)]
        return types.BaseTuple.from_types(parts, named)
    return kind.copy(readonly=False) if isinstance(kind, types.Array) else kind


def _launcher(body: Dispatcher) -> Callable[..., int]:
    def launch(
        driver: int,
        team: int,
        workers: int,
        work: int,
        count: int,
        offsets: Array | None,
        *arguments: object,
    ) -> int:
        """Return how many threads took part."""
        task, closure = erase(body, arguments)
        if workers == 1:
            took_part = 1 - call_address(task, (closure, 0, 0, count))
        else:
            table = (0, 0) if offsets is None else (intp(offsets.ctypes.data), offsets.itemsize)
            record = on_stack((task, closure, workers, work, count, table[0], table[1], team))
            took_part = call_address(read_word(driver, 0), (driver, record))
        if not took_part:  # kernels raise nothing of their own
            raise IndexError("a kernel failed a check enabled by NUMBA_BOUNDSCHECK")
        return took_part

    return launch
