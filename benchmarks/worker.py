"""Runs a `Timer` in a process of its own, which is suspended between its turns.

An idle OpenMP pool spins for up to 200 ms, and would take cores from the library being timed.
"""

import mmap
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Self

from benchmarks.timer import Timer

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
MAX_IDLE_BYTES = 1 << 30


class LibraryError(Exception):
    """The library raised an exception."""


class Worker:
    def __init__(self, library: str, threads: int, device: str = "cpu", **variables: str) -> None:
        self.library, self.threads, self.device = library, threads, device
        self.environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads)) | variables

    def __enter__(self) -> Self:
        self.connection, far_end = Pipe()
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", str(far_end.fileno()), self.device],
                pass_fds=[far_end.fileno()],
                cwd=Path(__file__).parent.parent,
                env=self.environment,
            )
        try:
            with self.awake():
                self.ask("start", self.library, self.threads)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()

    def restart_if_bloated(self) -> None:
        """PyTorch leaks every sparse @ sparse result, which would crowd out the large cases."""
        usage = Path(f"/proc/{self.process.pid}/statm")
        if usage.exists() and int(usage.read_text().split()[1]) * mmap.PAGESIZE > MAX_IDLE_BYTES:
            self.__exit__()
            self.__enter__()

    @contextmanager
    def awake(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGCONT)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGSTOP)

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the process's `Timer`."""
        try:
            self.connection.send((method, arguments))
            answer, error = self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            raise RuntimeError(f"{self.library}'s process ended with status {status}") from None
        if error:
            raise LibraryError(f"{self.library}: {error}")
        return answer


def serve(connection: Connection, device: str) -> None:
    timer = Timer() if device == "cpu" else import_module("benchmarks.cuda.timer").CudaTimer()
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            method, arguments = connection.recv()
            try:
                connection.send((getattr(timer, method)(*arguments), None))
            except Exception as error:
                connection.send((None, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), sys.argv[2])
