"""Times one library's calls, inside that library's process."""

import gc
import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from time import perf_counter

import numpy as np
import scipy.sparse as sp

from benchmarks.harness import timing
from benchmarks.libraries import SUBJECT, Calls
from benchmarks.matrices import dense_operand
from benchmarks.suite.checks import Fingerprint, fingerprint, joined
from benchmarks.suite.gemm_problems import Problem, Stacks
from benchmarks.suite.operations import OPERATIONS

SETTLING_SECONDS = 0.03  # the threads of a process that has just woken may share a core
WARM_UP_CALLS = 3  # a library may build plans on its second or third call
SLOW_PREPARATION = 0.05  # seconds
MAX_HELD_BYTES = 1.1e9  # of a dense operand and result that a library keeps between its turns


class Timer:
    adapters = "benchmarks.libraries"
    shortest_sample = 1e-4  # seconds; quicker calls are timed in batches
    seconds_per_call = staticmethod(timing.seconds_per_call)

    def __init__(self) -> None:
        self.calls: Calls = {}
        self.one_offs: set[str] = set()
        self.methods: dict[str, str] = {}  # of each call

    def start(self, library: str, threads: int) -> None:
        self.library = import_module(f"{self.adapters}.{library}").Adapter(threads)
        self.name = library
        gc.freeze()  # keeps the collections in `release` quick
        gc.disable()

    def set_matrix(self, matrix: sp.csr_array) -> None:
        self.matrix = matrix

    def set_case(self, keys: list[str], columns: int | None) -> bool:
        """Converts the sparse operands of a family afresh. False if the library has no part."""
        operations = [OPERATIONS[key] for key in keys]
        wanted = (method for each in operations for method in each.methods_of(self.name))
        self.binders = {m: getattr(self.library, m) for m in wanted if hasattr(self.library, m)}
        if not self.binders:
            return False
        is_subject = self.name == SUBJECT
        self.one_offs = {each.method for each in operations if each.is_one_off and is_subject}
        self.operand = operations[0].operand_for(self.matrix, columns)
        self.sparse_operands = self.convert_sparse_operands()
        self.calls, self.methods = {}, {}
        return True

    def convert_sparse_operands(self) -> list[object]:
        left = self.library.sparse(self.matrix)
        if self.operand is self.matrix:
            return [left, left]
        return [left, self.library.sparse(self.operand)] if sp.issparse(self.operand) else [left]

    def prepare(self) -> dict[str, str]:
        """Makes the dense operand and the calls, unless they were kept. Names their methods."""
        if self.calls:
            return self.methods
        start, self.dense = perf_counter(), None
        if isinstance(self.operand, np.ndarray):
            self.dense = self.library.dense(self.operand)
        elif isinstance(self.operand, tuple):
            self.dense = self.make_dense_operand()
        for method in self.binders:
            calls = self.bind(method, self.sparse_operands)
            self.calls |= calls
            self.methods |= dict.fromkeys(calls, method)
        self.preparation_seconds = perf_counter() - start
        return self.methods

    def make_dense_operand(self) -> object:
        return self.library.dense(dense_operand(self.operand, self.matrix.dtype))

    def bind(self, method: str, sparse_operands: list[object]) -> Calls:
        dense = [] if self.dense is None else [self.dense]
        return self.binders[method](*sparse_operands, *dense)

    def end_turn(self) -> None:
        """Keeps operands that are slow to make and small. Others get new memory in each turn."""
        elements = math.prod(self.operand) if isinstance(self.operand, tuple) else 0
        elements += 0 if self.library.kept is None else self.library.kept.size
        is_bulky = elements * self.matrix.dtype.itemsize > MAX_HELD_BYTES
        if is_bulky or self.preparation_seconds < SLOW_PREPARATION:
            self.release()

    def release(self) -> None:
        self.calls, self.dense, self.library.kept = {}, None, None
        gc.collect()

    def is_one_off(self, name: str) -> bool:
        return self.methods.get(name) in self.one_offs

    def fresh_call(self, name: str) -> Callable[[], object]:
        return self.bind(self.methods[name], self.convert_sparse_operands())[name]

    def run_once(self, name: str) -> tuple[float, Fingerprint]:
        call = self.fresh_call(name) if self.is_one_off(name) else self.calls[name]
        self.library.clear_kept_result()  # or a call could pass the check with another's result
        start = perf_counter()
        result = call()
        seconds, export = perf_counter() - start, self.library.export
        exported = list(map(export, result)) if isinstance(result, list) else export(result)
        return seconds, self.fingerprint_of(exported)

    def fingerprint_of(self, exported: np.ndarray | sp.csr_array | list[np.ndarray]) -> Fingerprint:
        return fingerprint(exported)

    def sample(self, name: str, batch: int = 1) -> float:
        """Seconds a call. A one-off call runs alone, on tensors that are made before the timing."""
        if self.is_one_off(name):
            return self.seconds_per_call(self.fresh_call(name))
        return self.seconds_per_call(self.calls[name], batch)

    def median_seconds(
        self, name: str, seconds: float, is_short: bool, warm_up_calls: int = WARM_UP_CALLS
    ) -> float:
        stopwatch = partial(self.sample, name)
        if not is_short:
            return timing.median(stopwatch, seconds, warm_up_calls=0, fewest_samples=1)
        return timing.median(
            stopwatch,
            seconds,
            warm_up_calls=warm_up_calls,
            warm_up_seconds=min(SETTLING_SECONDS, 2 * seconds),
            batch_seconds=self.shortest_sample,
        )

    def time_fresh_tensor(self, name: str, is_short: bool) -> tuple[float, list[float]]:
        """Seconds to set up a new tensor (`optimize()`, if at all), and for its first calls."""
        operands = self.convert_sparse_operands()
        start = perf_counter()
        call = self.bind(self.methods[name], operands)[name]
        set_up = perf_counter() - start
        count = 1 + WARM_UP_CALLS if is_short and not self.is_one_off(name) else 1
        return set_up, [self.seconds_per_call(call) for _ in range(count)]

    def time_first_call(self, operation: str, columns: int) -> float:
        """Seconds from SciPy and NumPy operands to the process's first result."""
        start = perf_counter()
        self.set_case([operation], columns)
        (name,) = self.prepare()
        self.calls[name]()
        return perf_counter() - start

    def set_up_and_run_gemm(self, method: str, problem: Problem) -> tuple[str, Fingerprint]:
        """Names the library's one call. Its operands stay alive until the next problem."""
        self.release()
        self.dense = [Stacks(*map(self.library.stack, stacks)) for stacks in problem.operands()]
        self.calls = getattr(self.library, method)(problem, self.dense)
        ((name, call),) = self.calls.items()
        call()
        outputs = (self.library.export(stacks.c) for stacks in self.dense)
        return name, joined([self.fingerprint_of(c.reshape(-1, c.shape[2])) for c in outputs])
