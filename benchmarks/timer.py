"""Times one library's calls, inside that library's process."""

import gc
import statistics
from collections.abc import Callable
from importlib import import_module
from time import perf_counter
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.checks import Fingerprint, fingerprint, joined
from benchmarks.gemm.problems import Problem, Stacks
from benchmarks.libraries import SUBJECT, Calls
from benchmarks.matrices import dense_operand
from benchmarks.operations import OPERATIONS

SETTLING_SECONDS = 0.03  # the threads of a process that has just woken may share a core
WARM_UP_CALLS = 3  # a library may build plans on its second or third call


class Timer:
    adapters = "benchmarks.libraries"
    shortest_sample = 1e-4  # seconds; quicker calls are timed in batches

    def __init__(self) -> None:
        self.calls: Calls = {}
        self.is_one_off = False

    def seconds_per_call(self, call: Callable[[], Any], calls: int = 1) -> float:
        """Includes allocating and freeing the result."""
        start = perf_counter()
        for _ in range(calls):
            call()
        return (perf_counter() - start) / calls

    def start(self, library: str, threads: int) -> None:
        self.library = import_module(f"{self.adapters}.{library}").Adapter(threads)
        self.is_subject = library == SUBJECT
        gc.freeze()  # keeps the collections in `release` quick
        gc.disable()

    def set_matrix(self, matrix: sp.csr_array) -> None:
        self.matrix = matrix

    def set_case(self, operation: str, columns: int | None) -> bool:
        """Converts the sparse operands afresh. False if the library lacks the operation."""
        self.bind = getattr(self.library, OPERATIONS[operation].method, None)
        if self.bind is None:
            return False
        self.is_one_off = self.is_subject and OPERATIONS[operation].is_one_off
        self.operand = OPERATIONS[operation].operand(self.matrix, columns)
        self.convert_sparse_operands()
        return True

    def convert_sparse_operands(self) -> None:
        self.left = self.library.sparse(self.matrix)
        if self.operand is self.matrix:
            self.right = self.left
        else:
            self.right = self.library.sparse(self.operand) if sp.issparse(self.operand) else None

    def prepare(self) -> list[str]:
        """Makes the dense operand, which is held for one turn only, and names the calls."""
        self.dense = None
        if isinstance(self.operand, np.ndarray):
            self.dense = self.library.dense(self.operand)
        elif self.right is None:
            self.dense = self.make_dense_operand()
        self.calls = self.bind_operands()
        return list(self.calls)

    def make_dense_operand(self) -> Any:
        return self.library.dense(dense_operand(self.operand, self.matrix.dtype))

    def bind_operands(self) -> Calls:
        return self.bind(self.left, self.dense if self.right is None else self.right)

    def release(self) -> None:
        self.calls, self.dense = {}, None
        gc.collect()

    def run_once(self, name: str) -> tuple[float, Fingerprint]:
        start = perf_counter()
        result = self.calls[name]()
        seconds, export = perf_counter() - start, self.library.export
        exported = list(map(export, result)) if isinstance(result, list) else export(result)
        return seconds, self.fingerprint_of(exported)

    def fingerprint_of(self, exported: Any) -> Fingerprint:
        return fingerprint(exported)

    def sample(self, name: str, batch: int = 1) -> float:
        """Seconds a call. A one-off call runs alone, on tensors that are made before the timing."""
        if not self.is_one_off:
            return self.seconds_per_call(self.calls[name], batch)
        self.convert_sparse_operands()
        self.calls = self.bind_operands()
        return self.seconds_per_call(self.calls[name])

    def median_seconds(self, name: str, budget: float, is_short: bool) -> float:
        batch, fewest_samples = 1, 1
        if is_short:
            quickest = min(self.sample(name) for _ in range(WARM_UP_CALLS))
            settled = perf_counter() + SETTLING_SECONDS - quickest * WARM_UP_CALLS
            while perf_counter() < settled:
                quickest = min(quickest, self.sample(name))
            batch, fewest_samples = 1 + int(self.shortest_sample / quickest), 3
        samples, deadline = [], perf_counter() + budget
        while len(samples) < fewest_samples or perf_counter() < deadline:
            samples.append(self.sample(name, batch))
        return statistics.median(samples)

    def time_fresh_tensor(self, name: str, is_short: bool) -> tuple[float, list[float]]:
        """Seconds to set up a new tensor (`optimize()`, if at all), and for its first calls."""
        self.convert_sparse_operands()
        start = perf_counter()
        call = self.bind_operands()[name]
        set_up = perf_counter() - start
        count = 1 + WARM_UP_CALLS if is_short and not self.is_one_off else 1
        return set_up, [self.seconds_per_call(call) for _ in range(count)]

    def time_first_call(self, operation: str, columns: int) -> float:
        """Seconds from SciPy and NumPy operands to the process's first result."""
        start = perf_counter()
        self.set_case(operation, columns)
        name = self.prepare()[0]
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
