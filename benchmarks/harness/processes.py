"""A process for each side of a comparison, so that none meets another's threads.

An idle OpenMP pool spins for up to 200 ms, and would take cores from the side that is being timed.
So only one process at a time is awake.
"""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.harness.command import ROOT

T = TypeVar("T")


class RemoteError(Exception):
    """A function raised an exception in another process."""


class Process:
    """A new interpreter with these environment variables, which lives until its block ends."""

    def __init__(self, name: str, **variables: str) -> None:
        self.name, self.variables = name, variables

    def __enter__(self) -> Self:
        self.connection, far_end = Pipe()
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(far_end.fileno())],
                pass_fds=[far_end.fileno()],
                cwd=ROOT,
                env=os.environ | self.variables,
            )
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Lets the process run, and suspends it afterwards."""
        self.process.send_signal(signal.SIGCONT)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGSTOP)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """The function, its arguments and its result travel as pickles."""
        try:
            self.connection.send((function, arguments))
            result, error = self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            raise RuntimeError(f"{self.name}'s process ended with status {status}") from None
        if error:
            raise RemoteError(f"{self.name}: {error}") from RuntimeError(result)
        return result


def serve(connection: Connection) -> None:
    """Answers each call with its result and no error, or with a traceback and the error."""
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((function(*arguments), None))
            except Exception as error:
                connection.send((traceback.format_exc(), f"{type(error).__name__}: {error}"))


def run_apart(name: str, function: Callable[..., T], *arguments: object) -> T:
    with Process(name) as process:
        return process.call(function, *arguments)


def in_turns(sides: Sequence[T], rounds: int) -> Iterator[T]:
    """Every other round goes backwards, so that a drift in the machine's speed favours no side."""
    for number in range(rounds):
        yield from reversed(sides) if number % 2 else sides


class Measured(NamedTuple):
    seconds: float
    answer: ArrayLike | None = None  # on which the sides must agree
    iterations: int = 0  # of a solver


def compare(
    measure: Callable[[str], dict[str, Measured]],
    sides: Sequence[str],
    rounds: int,
    rtol: float = 0.0,
) -> dict[str, list[Measured]]:
    """For each case that `measure(side)` names, every side's figures, with its median time.

    Each turn has a new process. The answers of all turns must agree within `rtol`.
    """
    turns: dict[str, list[dict[str, Measured]]] = {side: [] for side in sides}
    for side in in_turns(sides, rounds):
        turns[side].append(run_apart(side, measure, side))
    results = {}
    for case in turns[sides[0]][0]:
        by_side = [[turn[case] for turn in turns[side]] for side in sides]
        answers = [each.answer for own in by_side for each in own if each.answer is not None]
        for answer in answers[1:]:
            np.testing.assert_allclose(answer, answers[0], rtol, equal_nan=False, err_msg=case)
        results[case] = [
            own[0]._replace(seconds=np.median([each.seconds for each in own])) for own in by_side
        ]
    return results


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
