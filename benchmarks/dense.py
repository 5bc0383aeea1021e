"""What dense operations cost beside NumPy: `python -m benchmarks.dense`."""

import argparse
import statistics
from collections.abc import Iterator
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np

import msparse as ms
from benchmarks.machine import processor, versions

LARGE_SIDE, TINY_SIDE = 1000, 4
TARGET_RATIO, TARGET_MICROSECONDS = 1.1, 3.0


class Operation(NamedTuple):
    """Two expressions over the names in `operands`, which `timeit` compiles without a wrapper."""

    msparse: str
    numpy: str


OPERATIONS = [
    Operation("ms.ones(n, n)", "np.ones((n, n), np.float32)"),
    Operation("ms.arange(n * n)", "np.arange(n * n)"),
    Operation("ms.rand(n, n)", "random.random((n, n), np.float32)"),
    Operation("ms.randn(n, n)", "random.standard_normal((n, n), np.float32)"),
    Operation("x + y", "x + y"),
    Operation("x * 2.0", "x * 2.0"),
    Operation("x.exp()", "np.exp(x)"),
    Operation("x.sigmoid()", "1 / (1 + np.exp(-x))"),
    Operation("x.relu()", "np.maximum(x, 0)"),
    Operation("x < y", "x < y"),
    Operation("ms.where(mask, x, y)", "np.where(mask, x, y)"),
    Operation("x.sum()", "x.sum()"),
    Operation("x.mean(1)", "x.mean(1)"),
    Operation("x.var(0)", "x.var(0, ddof=1)"),
    Operation("x.argmax(1)", "x.argmax(1)"),
    Operation("x.cumsum(1)", "x.cumsum(1)"),
    Operation("x.argsort(1)", "x.argsort(1, 'stable')"),
    Operation("ms.cat([x, y])", "np.concatenate([x, y])"),
    Operation("x.index_select(0, rows)", "x.take(rows, 0)"),
    Operation("x[mask]", "x[mask]"),
    Operation("x.clone()", "x.copy()"),
    Operation("x @ y", "x @ y"),
]


def operands(side: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The names for msparse and for NumPy: square float32 matrices in the same memory."""
    random = np.random.default_rng(0)
    x, y = random.random((2, side, side), np.float32)
    arrays = {"x": x, "y": y, "mask": x < 0.5, "rows": random.permutation(side)}
    tensors = {name: ms.from_numpy(array) for name, array in arrays.items()}
    ms.manual_seed(1)  # so that both libraries draw the same numbers
    shared = {"ms": ms, "np": np, "n": side, "random": np.random.default_rng(1)}
    return shared | tensors, shared | arrays


def seconds_per_call(operation: Operation, side: int, budget: float) -> list[float]:
    """The medians for msparse and for NumPy, which take turns once their results agree."""
    sides = list(zip(operation, operands(side), strict=True))
    found, expected = (eval(expression, names) for expression, names in sides)
    np.testing.assert_allclose(
        found.asnumpy(), expected, rtol=1e-4, strict=True, err_msg=operation.msparse
    )
    del found, expected
    timers = [Timer(expression, globals=names) for expression, names in sides]
    both = sum(min(timer.repeat(3, 1)) for timer in timers)
    batch = max(1, int(min(1e-3, budget) / both))
    rounds = max(3, int(budget / (both * batch)))
    samples = [[timer.timeit(batch) / batch for timer in timers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def table(side: int, budget: float) -> Iterator[str]:
    yield f"| msparse | NumPy | Time / NumPy's, {side**2:,} elements | Extra µs, {TINY_SIDE**2} |"
    yield "|---|---|--:|--:|"
    yield f"| *Target* | | {TARGET_RATIO:.2f} | {TARGET_MICROSECONDS:.1f} |"
    for operation in OPERATIONS:
        large, numpy_large = seconds_per_call(operation, side, budget)
        tiny, numpy_tiny = seconds_per_call(operation, TINY_SIDE, budget / 4)
        ratio, extra = large / numpy_large, (tiny - numpy_tiny) * 1e6
        yield f"| `{operation.msparse}` | `{operation.numpy}` | {ratio:.2f} | {extra:.1f} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dense", description=__doc__)
    parser.add_argument("--side", type=int, default=LARGE_SIDE, help="of the large matrices")
    parser.add_argument("--seconds", type=float, default=1.0, help="to spend on each operation")
    options = parser.parse_args(arguments)
    if options.side < 2 or not options.seconds > 0:
        parser.error("--side must be at least 2, and --seconds above 0")
    print(f"{processor()}; {versions([])}\n")
    for line in table(options.side, options.seconds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
