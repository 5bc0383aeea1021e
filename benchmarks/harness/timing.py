"""The timing loop."""

import gc
import statistics
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

Stopwatch = Callable[[int], float]  # makes so many calls, and returns the seconds of one


def medians(
    stopwatches: Sequence[Stopwatch],
    seconds: float,
    *,
    warm_up_calls: int = 3,
    warm_up_seconds: float = 0.0,
    batch_seconds: float = 0.0,
    fewest_samples: int = 3,
) -> list[float]:
    """The median seconds of each stopwatch's call. They take turns for about `seconds` in all.

    The default warm-up allows for plans that a library builds on its second or third call. It also
    finds how many calls each must make in a row for a turn of all to last `batch_seconds`.
    """

    def take_turns(calls: int, fewest: int, seconds: float) -> list[list[float]]:
        turns, deadline = [], perf_counter() + seconds
        while len(turns) < fewest or perf_counter() < deadline:
            turns.append([stopwatch(calls) for stopwatch in stopwatches])
        return turns

    batch = 1
    if warm_up := take_turns(1, warm_up_calls, warm_up_seconds):
        batch += int(min(batch_seconds, seconds) / min(map(sum, warm_up)))
    turns = take_turns(batch, fewest_samples, seconds)
    return [statistics.median(samples) for samples in zip(*turns, strict=True)]


def median(stopwatch: Stopwatch, seconds: float, **pace: float) -> float:
    """`medians` of a single stopwatch."""
    return medians([stopwatch], seconds, **pace)[0]


def seconds_per_call(call: Callable[[], object], calls: int = 1) -> float:
    """Includes allocating and freeing the result."""
    start = perf_counter()
    for _ in range(calls):
        call()
    return (perf_counter() - start) / calls


def of_call(call: Callable[[], object]) -> Stopwatch:
    return partial(seconds_per_call, call)


def of_code(code: str, names: dict[str, object]) -> Stopwatch:
    """`timeit` compiles the code into its loop, so no call of a wrapper is timed."""
    timer = timeit.Timer(code, gc.enable, globals=names)
    return lambda calls: timer.timeit(calls) / calls
