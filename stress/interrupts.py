"""Press Ctrl-C at random moments, and check that it arrives and that the next call works.

Each case runs in a child of this process, to which a kernel timer sends SIGINT. It needs Linux.
"""

import contextlib
import ctypes
import gc
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

import msparse as ms
from msparse.interop.scipy import accelerate
from msparse.kernels_cpu.compiler import callbacks
from msparse.kernels_cpu.compiler.jit import PARALLEL_WORK, ParallelKernel
from msparse.kernels_cpu.compiler.threads import pool
from stress.toolbox_calls import attention_calls, convolution_calls
from stress.vector_calls import verify

Work = Callable[[], None]
_GRACE_SECONDS = 0.1  # an interrupt is lost if a whole call that began this late did not raise it


def _shift(rows: int) -> ms.CSRTensor:
    """The matrix whose product doubles its operand and rolls it up by one row."""
    columns = np.roll(np.arange(rows), -1)
    return ms.CSRTensor(np.arange(rows + 1), columns, np.full(rows, 2.0), (rows, rows))


def product(rows: int, *width: int) -> Work:
    matrix, dense = _shift(rows), np.random.default_rng(0).random((rows, *width))
    expected = 2 * np.roll(dense, -1, axis=0)
    sampled = slice(None, None, 1 + rows // 100)  # so that most of the time is msparse's

    def work() -> None:
        assert ((matrix @ dense).asnumpy()[sampled] == expected[sampled]).all(), "wrong product"

    return work


def training() -> Work:
    matrix, weights = _shift(30), ms.from_numpy(np.ones(30)).requires_grad_()

    def work() -> None:
        weights.grad = None
        (matrix @ weights).sum().backward()
        with ms.no_grad():
            weights.sub_(weights.grad)
        assert (weights.grad.asnumpy() == 2).all(), "wrong gradient"

    return work


def solving() -> Work:
    shift, b = _shift(30), np.full(30, 12.0)
    matrix = (shift + shift.T).with_diagonal(8.0)

    def work() -> None:
        x = ms.linalg.cg(matrix, b, rtol=0.1, M=ms.linalg.ic0(matrix)).x
        assert np.abs(x.asnumpy() - 1).max() < 0.5, "wrong solution"

    return work


def optimizer_steps() -> Work:
    """An interrupted step may have moved the weights or not, so each starts from ones."""
    table = ms.from_numpy(np.ones((30, 4))).requires_grad_()
    optimizer = ms.optim.Adam([table], lr=0.5)

    def work() -> None:
        table.detach().asnumpy()[...] = 1
        optimizer.zero_grad()
        ms.softplus(ms.index_select(table, 0, [3, 7, 3], sparse_grad=True)).sum().backward()
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        assert (table.detach().asnumpy() < 1).nonzero()[0].tolist() == [3] * 4 + [7] * 4, (
            "wrong rows"
        )

    return work


def sparse_products() -> Work:
    matrix = _shift(30)

    def work() -> None:
        blocks = ms.sparse.kron(matrix, matrix)  # a new pattern, with no plans yet
        for square in (blocks @ blocks, ms.sparse.topk_matmul(blocks, blocks, 1)):
            assert square.values.tolist() == [16] * 900, "wrong sparse product"

    return work


def solving_columns() -> Work:
    shift, b = _shift(3000), np.full((3000, 2), 12.0)

    def work() -> None:
        matrix = (shift + shift.T).with_diagonal(8.0)
        by_multigrid = ms.linalg.cg(matrix, b, M=ms.linalg.amg(matrix)).x
        for x in (by_multigrid, ms.linalg.solve(matrix, b), ms.linalg.lu(matrix)(b)):
            assert np.abs(x.asnumpy() - 1).max() < 0.01, "wrong solution"

    return work


def layers() -> None:
    verify(convolution_calls(30, 3, 4, "float64"))
    verify(attention_calls(30, 4, "float64"))


def scipy_switch() -> Work:
    """The switch stays on for the rest of the process."""
    matrix, x = _shift(2_000_000).to_scipy(), np.ones(2_000_000)
    accelerate()

    def work() -> None:
        assert ((matrix + matrix.T) @ x == 4).all(), "wrong product in SciPy"

    return work


def shared_dense_work() -> Work:
    x = ms.ones(20_000, 128)

    def work() -> None:
        assert ((ms.relu(x) + x).sum(0).asnumpy() == 40_000).all(), "wrong sums"
        assert not callbacks._launching.locked(), "dense work is no longer shared"

    return work


def first_products() -> None:
    product(30)()
    product(30_000)()


LOOPS: dict[str, Callable[[], Work]] = {
    "small products": lambda: product(30),
    "threaded products": lambda: product(30_000),
    "recycled results": lambda: product(40_000, 64),
    "backward and no_grad": training,
    "optimizer steps": optimizer_steps,
    "shared dense work": shared_dense_work,
}
# The tests press Ctrl-C from a profile hook. These loops drop unfinished generators, in whose
# finalisers that hook runs and is ignored, although a real signal waits until they are over.
_TIMED_LOOPS = LOOPS | {
    "solves": solving,
    "amg, solve and lu": solving_columns,
    "sparse products": sparse_products,
    "convolution and attention": lambda: layers,
    "the SciPy switch": scipy_switch,
}


def _mark_chunks(items: range, stops: np.ndarray) -> None:
    if items.start < items.stop:
        stops[items.start] = items.stop


_mark_chunks.__module__ = ParallelKernel.__module__  # the disk cache knows only msparse's modules
_chunk_marker = ParallelKernel(_mark_chunks)


def is_threaded() -> bool:
    """Whether a large launch is shared out in chunks."""
    stops, pool.crowded_until = np.zeros(64, np.int64), 0.0
    _chunk_marker(len(stops), None, PARALLEL_WORK, stops)
    return bool(stops[0] < len(stops))


def check_process() -> None:
    assert not global_compiler_lock.is_locked(), "Numba's lock is held"
    assert not ffi.lib._lock._lock._is_owned(), "LLVM's lock is held"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler, "the handler has changed"
    assert gc.isenabled(), "the garbage collector is off"
    assert ms.is_grad_enabled(), "grad is off"
    assert pool.count == 1 or is_threaded(), "launches are serial"


@dataclass
class Tally:
    interrupts: int = 0
    longest_delay: float = 0.0
    faults: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.interrupts += other.interrupts
        self.longest_delay = max(self.longest_delay, other.longest_delay)
        self.faults += other.faults

    @contextlib.contextmanager
    def noting(self, when: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            summary = str(error).partition("\n")[0][:60]
            self.faults[f"{when}: {type(error).__name__}: {summary}"] += 1

    def __str__(self) -> str:
        totals = (
            f"{self.interrupts:,} interrupts, {self.faults.total():,} faults, "
            f"longest delay {self.longest_delay:.3f} s"
        )
        return "\n".join([totals, *(f"{n:>8,}  {fault}" for fault, n in self.faults.most_common())])


class Keyboard:
    """A POSIX timer. A thread could send the signal only while the main one lets go of the GIL."""

    def __init__(self) -> None:
        self._library, self._timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
        event = (ctypes.c_int * 16)(0, 0, signal.SIGINT)  # struct sigevent
        if self._library.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer)):
            raise OSError("cannot create a timer")

    def _press_in(self, seconds: float) -> None:
        setting = (ctypes.c_long * 4)(0, 0, *divmod(int(seconds * 1e9), 10**9))  # itimerspec
        self._library.timer_settime(self._timer, 0, setting, None)

    def interrupt(self, work: Work, seconds: float, tally: Tally) -> bool:
        """Repeat `work` until Ctrl-C comes, after `seconds`. Return whether it ever finished."""
        due, has_finished = time.monotonic() + seconds, False
        tally.interrupts += 1
        with tally.noting("instead of KeyboardInterrupt"):
            try:
                self._press_in(seconds)
                deadline, began = time.monotonic() + seconds + _GRACE_SECONDS, 0.0
                while began < deadline:
                    began = time.monotonic()
                    work()
                    has_finished = True
                tally.faults["swallowed"] += 1
            except KeyboardInterrupt:
                tally.longest_delay = max(tally.longest_delay, time.monotonic() - due)
            finally:
                self._press_in(0)
        return has_finished


def interrupt_first_calls(seed: int, longest_wait: float) -> Tally:
    """Interrupt a new process's products again and again, until they get through."""
    draw, keyboard, tally = random.Random(seed), Keyboard(), Tally()
    while not tally.faults:
        if keyboard.interrupt(first_products, longest_wait * draw.uniform(0.01, 1) ** 2, tally):
            break
    with tally.noting("afterwards"):
        first_products()
        check_process()
    return tally


def interrupt_loop(seed: int, name: str, count: int) -> Tally:
    """It ends early if the process is left broken, as every later check would fail too."""
    draw, keyboard, tally, work = random.Random(seed), Keyboard(), Tally(), _TIMED_LOOPS[name]()
    for _ in range(4):  # a pattern is tuned on its third product
        work()
    check_process()
    started = time.monotonic()
    work()
    span = 3 * (time.monotonic() - started)
    with tally.noting("afterwards"):
        for _ in range(count):
            keyboard.interrupt(work, draw.uniform(2e-5, 2e-5 + span), tally)
            check_process()
            work()
    return tally


def _prepare(cache: str) -> None:
    numba.config.CACHE_DIR = cache
    # The parent has started no threads, so this child may.
    pool.forked, pool.count = False, numba.config.NUMBA_NUM_THREADS
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    sys.unraisablehook = lambda _: None  # swallowed interrupts are counted instead


def in_child(cache: str, case: Callable[..., Tally], *arguments: object) -> Tally:
    tally, context = Tally(), multiprocessing.get_context("fork")
    with tally.noting("the process"), ProcessPoolExecutor(1, context, _prepare, (cache,)) as child:
        tally.add(child.submit(case, *arguments).result())
    return tally


def run_cases(cold: int, loads: int, warm: int, seed: int) -> Iterator[tuple[str, Tally]]:
    seeds = iter(range(seed, sys.maxsize))
    tally = Tally()
    for _ in range(cold):
        with tempfile.TemporaryDirectory() as cache:
            tally.add(in_child(cache, interrupt_first_calls, next(seeds), 1.0))
    yield "cold compiles", tally
    with tempfile.TemporaryDirectory() as cache:
        for name in _TIMED_LOOPS:  # which also fill the cache
            tally = Tally()
            while (left := warm - tally.interrupts) > 0:
                found = in_child(cache, interrupt_loop, next(seeds), name, left)
                tally.add(found)
                if not found.interrupts:
                    break
            yield name, tally
        tally = Tally()
        for _ in range(loads):
            tally.add(in_child(cache, interrupt_first_calls, next(seeds), 0.05))
        yield "cache loads", tally


def run(*, cold: int = 4, loads: int = 40, warm: int = 1000, first_seed: int = 0) -> int:
    total, start = Tally(), time.monotonic()
    for name, tally in run_cases(cold, loads, warm, first_seed):
        print(f"{name}: {tally}", flush=True)
        total.add(tally)
    print(f"in all, after {time.monotonic() - start:.0f} s: {total}")
    return 1 if total.faults else 0
