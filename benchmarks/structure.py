"""Time top-k, masked and min-plus products and operations on structure, each beside its peer."""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks import matrices, report, toolbox
from benchmarks.__main__ import positive
from benchmarks.apart import run_apart
from benchmarks.machine import processor, versions

MOST_PRODUCTS = 200_000_000
SIDES = "msparse", "peer"


class Call(NamedTuple):
    msparse: str
    peer: str
    spellings: tuple[str, ...]  # the peer's fastest counts
    target: float = 1.5
    worst_target: float = 1.0
    needs: str = "A"  # an operand that only some matrices give


CALLS = [
    Call(
        "sparse.topk_matmul(A, T, 10)",
        "sparse_dot_topn",
        ("topn(A, T, 10, n_threads=threads)",),
        2,
        1.2,
        "T",
    ),
    Call(
        "sparse.masked_matmul(L, U, L)",
        "graphblas",
        ("finished(lambda: L.mxm(U).new(mask=L.S))", "finished(lambda: L.mxm(L.T).new(mask=L.S))"),
        1.3,
        0.8,
        "L",
    ),
    Call(
        "A.mv(x, reduce='min', combine='add')",
        "graphblas",
        ("finished(lambda: A.mxv(x, 'min_plus').new())",),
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


def operands(pattern: sp.sparray) -> dict[str, Any]:
    matrix = abs(matrices.with_random_values(pattern, "float64"))
    names = {"A": matrix, "B": toolbox.shifted(matrix), "S": sp.csr_array([[1.0, 2], [0, 3]])}
    names["x"] = np.random.default_rng(0).random(matrix.shape[1])
    if (np.bincount(matrix.indices) ** 2).sum() < MOST_PRODUCTS:
        names["T"] = matrix.T.tocsr()
    if matrix.shape[0] == matrix.shape[1]:
        names["L"] = sp.tril((matrix + matrix.T).sign(), -1, format="csr")
        names["U"] = names["L"].T.tocsr()
    return names


def converted(names: dict[str, Any], library: str) -> dict[str, Any]:
    threads = ms.get_num_threads()
    if library == "msparse":
        return {
            name: ms.from_scipy(it) if sp.issparse(it) else it for name, it in names.items()
        } | {"sparse": ms.sparse}
    if library == "graphblas":
        from benchmarks.libraries.graphblas import Adapter

        adapter = Adapter(threads)
        native = {
            name: adapter.sparse(it) if sp.issparse(it) else adapter.dense(it)
            for name, it in names.items()
        }
        return native | {"finished": lambda compute: compute().wait()}
    if library == "sparse_dot_topn":
        from sparse_dot_topn import sp_matmul_topn

        return {name: sp.csr_matrix(names[name]) for name in "AT"} | {
            "topn": sp_matmul_topn,
            "threads": threads,
        }
    return names | {"sparse": sp}


def total(result: Any) -> float:
    return float(result.to_coo()[-1].sum() if hasattr(result, "nvals") else result.sum())


def time_here(number: int, side: str, folder: str | None, budget: float) -> dict[str, list[float]]:
    """For each matrix, the seconds of a call and the sum of its result."""
    call, found = CALLS[number], {}
    library, spellings = ("msparse", [call.msparse]) if side == "msparse" else call[1:3]
    for name, load in matrices.mid_size(folder and Path(folder)).items():
        if call.needs in (names := operands(load())):
            names = converted(names, library)
            timers = [Timer(code, globals=names) for code in spellings]
            counts = [max(1, int(budget / min(timer.repeat(2, 1)))) for timer in timers]
            seconds = min(
                statistics.median(timer.repeat(n, 1))
                for timer, n in zip(timers, counts, strict=True)
            )
            found[name] = [seconds, total(eval(spellings[0], names))]
    return found


def row(number: int, folder: str | None, rounds: int, budget: float) -> str:
    call, speedups, time = CALLS[number], {}, partial(run_apart, "structure", "time_here")
    ours, peers = zip(
        *([time(number, side, folder, budget) for side in SIDES] for _ in range(rounds)),
        strict=True,
    )
    for name in ours[0]:
        np.testing.assert_allclose(
            ours[0][name][1], peers[0][name][1], err_msg=f"{call.msparse} on {name}"
        )
        own, other = (statistics.median(run[name][0] for run in side) for side in (ours, peers))
        speedups[name] = other / own
    mean, worst = statistics.geometric_mean(speedups.values()), min(speedups, key=speedups.get)
    cells = f"`{call.msparse}`", call.peer, report.ratio(mean), report.verdict(call.target, mean)
    cells += (
        f"{report.ratio(speedups[worst])} ({worst})",
        report.verdict(call.worst_target, speedups[worst]),
    )
    return f"| {' | '.join(cells)} |"


def table(options: argparse.Namespace) -> Iterator[str]:
    yield "| Call | Peer | Speed over it | Target | Worst case | Its target |"
    yield "| --- | --- | --- | --- | --- | --- |"
    folder = options.matrices and str(options.matrices.resolve())
    for number, call in enumerate(CALLS):
        if any(text in call.msparse for text in options.only):
            is_timed = find_spec(call.peer)
            yield (
                row(number, folder, options.rounds, options.seconds)
                if is_timed
                else f"| `{call.msparse}` | {call.peer} is not installed | | | | |"
            )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.structure", description=__doc__)
    parser.add_argument("--matrices", type=Path, metavar="DIR", help="SciPy .npz files")
    parser.add_argument("--only", nargs="+", default=[""], help="calls that contain these texts")
    parser.add_argument("--rounds", type=positive, default=3, help="processes for each side")
    parser.add_argument("--seconds", type=float, default=0.05, help="of samples on each matrix")
    options = parser.parse_args(arguments)
    print(f"{processor()}; {versions([])}\n")
    for line in table(options):
        print(line, flush=True)


if __name__ == "__main__":
    main()
