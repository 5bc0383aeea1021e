"""Top-k, masked and min-plus products and operations on structure, each beside its peer."""

import statistics
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import Measured, compare
from benchmarks.harness.tables import Row, print_table, ratio, verdict
from benchmarks.libraries import SUBJECT, is_installed
from benchmarks.matrices import Suite, mid_size, shifted, with_random_values
from benchmarks.suite.operations import MAX_SCALAR_PRODUCTS


class Call(NamedTuple):
    """Code over the names in `operands`. `library` is the adapter, and `sparse` the module."""

    msparse: str
    peer: str
    spellings: tuple[str, ...]  # the peer's fastest counts
    target: float = 1.5
    worst_target: float = 1.0
    needs: str = "A"  # an operand that only some matrices give


CALLS = [
    Call(
        "sparse.topk_matmul(A, T, 10)", "sparse_dot_topn", ("library.topn(A, T, 10)",), 2, 1.2, "T"
    ),
    Call(
        "sparse.masked_matmul(L, U, L)",
        "graphblas",
        ("L.mxm(U).new(mask=L.S).wait()", "L.mxm(L.T).new(mask=L.S).wait()"),
        1.3,
        0.8,
        "L",
    ),
    Call(
        "A.mv(x, reduce='min', combine='add')",
        "graphblas",
        ("A.mxv(x, 'min_plus').new().wait()",),
        1.3,
        0.9,
    ),
    Call("A.multiply(B)", "scipy", ("A.multiply(B)",)),
    Call("sparse.tril(A)", "scipy", ("sparse.tril(A, format='csr')",)),
    Call("sparse.kron(A, S)", "scipy", ("sparse.kron(A, S, format='csr')",)),
    Call(
        "sparse.block_array([[A, None], [B, A]])",
        "scipy",
        ("sparse.block_array([[A, None], [B, A]], format='csr')",),
    ),
    Call("A > 0.5", "scipy", ("A > 0.5",)),
    Call("A > B", "scipy", ("A > B",)),
    Call("A.argmax(1)", "scipy", ("A.argmax(1)",)),
]


def operands(pattern: sp.sparray) -> dict[str, sp.csr_array | np.ndarray]:
    matrix = with_random_values(pattern, "float64")
    names = {"A": matrix, "B": shifted(matrix), "S": sp.csr_array([[1.0, 2], [0, 3]])}
    names["x"] = np.random.default_rng(0).random(matrix.shape[1])
    if (np.bincount(matrix.indices) ** 2).sum() < MAX_SCALAR_PRODUCTS:
        names["T"] = matrix.T.tocsr()
    if matrix.shape[0] == matrix.shape[1]:
        names["L"] = sp.tril((matrix + matrix.T).sign(), -1, format="csr")
        names["U"] = names["L"].T.tocsr()
    return names


def total(result: Any) -> float:
    """The sum of a result. For "no path" msparse gives infinity, and GraphBLAS no entry."""
    if isinstance(result, ms.Tensor):
        return float(result[result < np.inf].sum())
    return float(result.to_coo()[-1].sum() if hasattr(result, "nvals") else result.sum())


def measure(call: Call, suite: Suite, seconds: float, side: str) -> dict[str, Measured]:
    """The side's fastest spelling on each matrix. The answer is the sum of its result."""
    library = import_module(f"benchmarks.libraries.{side}").Adapter(ms.get_num_threads())
    spellings = [call.msparse] if side == SUBJECT else call.spellings
    names, found = {"library": library, "sparse": ms.sparse if side == SUBJECT else sp}, {}
    for matrix, load in suite.items():
        given = operands(load())
        if call.needs not in given:
            continue
        for name, operand in given.items():
            convert = library.sparse if sp.issparse(operand) else library.dense
            names[name] = convert(operand)
        found[matrix] = min(
            Measured(timing.median(timing.of_code(code, names), seconds), total(eval(code, names)))
            for code in spellings
        )
    return found


def row(call: Call, suite: Suite, rounds: int, seconds: float) -> Row:
    if not is_installed(call.peer):
        return f"`{call.msparse}`", f"{call.peer} is not installed"
    results = compare(partial(measure, call, suite, seconds), [SUBJECT, call.peer], rounds, 1e-7)
    if not results:
        return f"`{call.msparse}`", "no matrix suits it"
    speedups = {name: theirs.seconds / ours.seconds for name, (ours, theirs) in results.items()}
    mean, worst = statistics.geometric_mean(speedups.values()), min(speedups, key=speedups.get)
    return (
        *(f"`{call.msparse}`", call.peer, ratio(mean), verdict(call.target, mean)),
        *(f"{ratio(speedups[worst])} ({worst})", verdict(call.worst_target, speedups[worst])),
    )


def run(
    *,
    matrices: Path | None = None,
    only: Sequence[str] = (),
    rounds: int = 3,
    seconds: float = 0.05,
) -> None:
    chosen, suite = select([call.msparse for call in CALLS], only), mid_size(matrices)
    print_machine(*(call.peer for call in CALLS))
    rows = (row(call, suite, rounds, seconds) for call in CALLS if call.msparse in chosen)
    print_table(["Call", "Peer", "Speed over it", "Target", "Worst case", "Its target"], rows)
