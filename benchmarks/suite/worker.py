"""A process for each library, which holds its `Timer` throughout a run."""

import functools
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from benchmarks.harness import machine
from benchmarks.harness.command import UsageError
from benchmarks.harness.processes import Process, RemoteError
from benchmarks.libraries import AOCL_VARIABLE, SUBJECT, is_installed
from benchmarks.suite.results import Run
from benchmarks.suite.timer import Timer

THREAD_VARIABLES = [f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "AOCLSPARSE", "NUMBA")]
MAX_IDLE_BYTES = 1 << 30


class Worker(Process):
    def __init__(self, library: str, threads: int, device: str = "cpu", **variables: str) -> None:
        super().__init__(library, **dict.fromkeys(THREAD_VARIABLES, str(threads)), **variables)
        self.threads, self.device = threads, device

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            with self.awake():
                self.ask("start", self.name, self.threads)
        except BaseException:
            self.__exit__()
            raise
        return self

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of the process's `Timer`."""
        return self.call(_call_timer, self.device, method, *arguments)

    def restart_if_bloated(self) -> None:
        """PyTorch leaks every sparse @ sparse result, which would crowd out the large cases."""
        usage = Path(f"/proc/{self.process.pid}/statm")
        if usage.exists() and int(usage.read_text().split()[1]) * mmap.PAGESIZE > MAX_IDLE_BYTES:
            self.__exit__()
            self.__enter__()


@functools.cache
def _timer(device: str) -> Timer:
    return Timer() if device == "cpu" else import_module("benchmarks.cuda.timer").CudaTimer()


def _call_timer(device: str, method: str, *arguments: object) -> object:
    return getattr(_timer(device), method)(*arguments)


def new_run(peers: list[str], device: str, threads: int, rounds: int) -> Run:
    """A run with no cases yet, beside those of the peers that are installed."""
    # The peers' processes import this module too, and must not load msparse.
    if device == "cuda" and not import_module("msparse").cuda_is_available():
        raise UsageError("--device cuda needs an NVIDIA GPU and msparse's cuda12 or cuda13 extra")
    installed = [peer for peer in peers if is_installed(peer)]
    description = {
        "Processor": machine.processor(),
        "Threads": str(threads),
        "Rounds": str(rounds),
        "Versions": machine.versions(installed),
    }
    if missing := [peer for peer in peers if peer not in installed]:
        description["Peers skipped, not installed"] = ", ".join(missing)
    return Run(description, installed, device)


def aocl_variables(library: Path) -> dict[str, str]:
    """AMD's builds do not say where the libraries that they need are, which is beside them."""
    folders = filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")])
    return {AOCL_VARIABLE: str(library), "LD_LIBRARY_PATH": os.pathsep.join(folders)}


@contextmanager
def workers_of(run: Run, threads: int, aocl: Path | None = None) -> Iterator[list[Worker]]:
    """msparse's worker, then those of the peers. A peer that cannot start leaves the run."""
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(SUBJECT, threads, run.device))]
        if run.device == "cuda":
            with workers[0].awake():
                run.machine |= workers[0].ask("describe_gpu")
        for peer in run.peers.copy():
            variables = aocl_variables(aocl) if peer == "aocl" else {}
            try:
                workers.append(stack.enter_context(Worker(peer, threads, run.device, **variables)))
            except RemoteError as error:
                run.machine[f"Peer skipped, {peer}"] = str(error)
                run.peers.remove(peer)
        yield workers
