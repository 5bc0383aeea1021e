"""What dense operations cost beside NumPy's, on large and on tiny matrices."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import msparse as ms
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.tables import Row, print_table

TINY_SIDE = 4
TARGET_RATIO, TARGET_MICROSECONDS = 1.1, 3.0


class Operation(NamedTuple):
    """Two lines of code over the names in `operands`."""

    msparse: str
    numpy: str


OPERATIONS = [
    Operation("ms.tensor(numbers)", "np.array(numbers, np.float32)"),
    Operation("ms.ones(n, n)", "np.ones((n, n), np.float32)"),
    Operation("ms.ones_like(x)", "np.ones_like(x)"),
    Operation("ms.arange(n * n)", "np.arange(n * n)"),
    Operation("ms.linspace(0, 1, n * n)", "np.linspace(0, 1, n * n, dtype=np.float32)"),
    Operation("ms.rand(n, n)", "random.random((n, n), np.float32)"),
    Operation("ms.randn(n, n)", "random.standard_normal((n, n), np.float32)"),
    Operation("ms.randint(9, (n, n))", "random.integers(9, size=(n, n))"),
    Operation("x.bernoulli()", "(random.random((n, n), np.float32) < x).astype(np.float32)"),
    Operation("x + y", "x + y"),
    Operation("x * 2.0", "x * 2.0"),
    Operation("x * half", "x * half"),
    Operation("counts * 0.5", "np.multiply(counts, 0.5, dtype=np.float32)"),
    Operation("x.add(y, alpha=2)", "x + 2 * y"),
    Operation("x += y", "x += y"),
    Operation("x.exp()", "np.exp(x)"),
    Operation("x.sigmoid()", "1 / (1 + np.exp(-x))"),
    Operation("x.relu()", "np.maximum(x, 0)"),
    Operation("x.clamp(0.2, 0.8)", "x.clip(0.2, 0.8)"),
    Operation("x < y", "x < y"),
    Operation("ms.where(mask, x, y)", "np.where(mask, x, y)"),
    Operation("x.sum()", "x.sum()"),
    Operation("x.mean(1)", "x.mean(1)"),
    Operation("x.var(0)", "x.var(0, ddof=1)"),
    Operation("x.std()", "x.std(ddof=1)"),
    Operation("x.argmax(1)", "x.argmax(1)"),
    Operation("x.cumsum(1)", "x.cumsum(1)"),
    Operation("x.flatten().cumsum(0)", "x.cumsum()"),
    Operation(
        "x.softmax(1)", "(e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True)"
    ),
    Operation("x.argsort(1)", "x.argsort(1, 'stable')"),
    Operation("x.topk(2).indices", "x.argpartition(-2)[:, :-3:-1]"),
    Operation("x @ y", "x @ y"),
    Operation("x[:, None] @ y", "(x @ y)[:, None]"),
    Operation("ms.cat([x, y])", "np.concatenate([x, y])"),
    Operation("ms.stack([x, y])", "np.stack([x, y])"),
    Operation("x.reshape(2, -1)", "x.reshape(2, -1)"),
    Operation("x.transpose(0, 1)", "x.swapaxes(0, 1)"),
    Operation("x[1:, 2]", "x[1:, 2]"),
    Operation("x.index_select(0, rows)", "x.take(rows, 0)"),
    Operation("x.gather(1, counts)", "np.take_along_axis(x, counts, 1)"),
    Operation("x[mask]", "x[mask]"),
    Operation("x.clone()", "x.copy()"),
    Operation("x.copy_(y)", "x[...] = y"),
    Operation("x[rows] = y", "x[rows] = y"),
    Operation("x[mask] = 0", "x[mask] = 0"),
]


def operands(side: int) -> tuple[dict[str, object], dict[str, object]]:
    """The names for msparse and for NumPy: square float32 matrices in the same memory."""
    random = np.random.default_rng(0)
    x, y = random.random((2, side, side), np.float32)
    arrays = {"x": x, "y": y, "mask": x < 0.5, "rows": random.permutation(side)}
    arrays["counts"] = random.integers(side, size=(side, side))
    tensors = {name: ms.from_numpy(array) for name, array in arrays.items()}
    ms.manual_seed(1)  # so that both libraries draw the same numbers
    shared = {"ms": ms, "np": np, "n": side, "random": np.random.default_rng(1)}
    shared |= {"half": np.float32(0.5), "numbers": y.tolist()}
    return shared | tensors, shared | arrays


def outcome(code: str, names: dict[str, object]) -> ms.Tensor | np.ndarray:
    """The value of an expression, or `x` after an assignment."""
    try:
        return eval(code, names)
    except SyntaxError:
        exec(code, names)
        return names["x"]


def seconds_per_call(operation: Operation, side: int, seconds: float) -> list[float]:
    """The medians for msparse and for NumPy, which take turns once their results agree."""
    found = outcome(operation.msparse, operands(side)[0]).asnumpy()
    expected = outcome(operation.numpy, operands(side)[1])
    np.testing.assert_allclose(found, expected, rtol=1e-4, strict=True, err_msg=operation.msparse)
    del found, expected
    sides = zip(operation, operands(side), strict=True)
    stopwatches = [timing.of_code(f"global x; {code}", names) for code, names in sides]
    return timing.medians(stopwatches, seconds, batch_seconds=1e-3)


def rows(operations: list[Operation], side: int, seconds: float) -> Iterator[Row]:
    yield "*Target*", "", f"{TARGET_RATIO:.2f}", f"{TARGET_MICROSECONDS:.1f}"
    for operation in operations:
        large, numpy_large = seconds_per_call(operation, side, seconds)
        tiny, numpy_tiny = seconds_per_call(operation, TINY_SIDE, seconds / 4)
        ratio, extra = large / numpy_large, (tiny - numpy_tiny) * 1e6
        yield f"`{operation.msparse}`", f"`{operation.numpy}`", f"{ratio:.2f}", f"{extra:.1f}"


def run(*, only: Sequence[str] = (), side: int = 1000, seconds: float = 1.0) -> None:
    chosen = select([each.msparse for each in OPERATIONS], only)
    operations = [each for each in OPERATIONS if each.msparse in chosen]
    print_machine()
    figures = f"Time / NumPy's, {side**2:,} elements", f"Extra µs, {TINY_SIDE**2}"
    print_table(["msparse", "NumPy", *figures], rows(operations, side, seconds))
