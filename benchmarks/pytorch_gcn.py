"""A whole PyTorch GCN training step, with and without msparse's spmm.

python -m benchmarks.pytorch_gcn GRAPH.npz [GRAPH.npz ...]
"""

import argparse
import multiprocessing
import statistics
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

import msparse as ms
from benchmarks.machine import processor, versions
from msparse.interop.torch import spmm

Product = Callable[[torch.Tensor], torch.Tensor]
TARGET = 1.3
WARM_UP_STEPS = 3
FEWEST_STEPS = 3


class Sizes(NamedTuple):
    features: int
    hidden: int
    classes: int


def normalized_adjacency(graph: sp.sparray) -> sp.csr_array:
    """The graph made symmetric, with self-loops, and scaled on both sides by degree ** -0.5."""
    links = sp.csr_array(graph != 0)
    links = (links + links.T + sp.eye_array(graph.shape[0], dtype=bool)).astype(np.float32)
    scale = sp.diags_array(links.sum(axis=1) ** -0.5)
    adjacency = sp.csr_array(scale @ links @ scale, dtype=np.float32)
    adjacency.sort_indices()
    return adjacency


def torch_csr(matrix: sp.csr_array, index_dtype: torch.dtype = torch.int64) -> torch.Tensor:
    indices = (torch.from_numpy(each).to(index_dtype) for each in (matrix.indptr, matrix.indices))
    values = torch.from_numpy(matrix.data)
    with warnings.catch_warnings(action="ignore"):  # that CSR is in beta
        return torch.sparse_csr_tensor(*indices, values, matrix.shape, check_invariants=False)


class WithKeptTranspose(torch.autograd.Function):
    """What an expert writes, since PyTorch's backward transposes the matrix in every step."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, matrix: Any, transposed: Any, multiply: Any) -> Any:
        ctx.transposed, ctx.multiply = transposed, multiply
        return multiply(matrix, x)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return ctx.multiply(ctx.transposed, gradient.contiguous()), None, None, None


def addmm(matrix: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(matrix.shape[0], x.shape[1])  # torch.mm would zero it first
    return torch.addmm(out, matrix, x, beta=0, out=out)


def summed(matrix: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return torch.sparse.mm(matrix, x, "sum")  # PyTorch's own kernel, in place of MKL's


def by_hand(matrix: sp.csr_array, multiply: Any) -> Product:
    both = torch_csr(matrix, torch.int32), torch_csr(matrix.T.tocsr(), torch.int32)
    return lambda x: WithKeptTranspose.apply(x, *both, multiply)


def bound(multiply: Any, matrix: Any) -> Product:
    return lambda x: multiply(matrix, x)


Ways = dict[str, Callable[[sp.csr_array], Product]]
PYTORCH: Ways = {
    "`torch.sparse.mm`, COO": lambda m: bound(torch.sparse.mm, torch_csr(m).to_sparse_coo()),
    "`torch.sparse.mm`, CSR": lambda m: bound(torch.sparse.mm, torch_csr(m, torch.int32)),
    '`torch.sparse.mm`, CSR, `"sum"`': lambda m: bound(summed, torch_csr(m)),
}
BY_HAND: Ways = {
    "Custom backward, `addmm`": lambda m: by_hand(m, addmm),
    'Custom backward, `"sum"`': lambda m: by_hand(m, summed),
}
MSPARSE: Ways = {
    "`spmm`, torch CSR": lambda m: bound(spmm, torch_csr(m)),
    "`spmm`, `CSRTensor`": lambda m: bound(spmm, ms.from_scipy(m)),
}
WAYS = PYTORCH | BY_HAND | MSPARSE


def trainer(product: Product, nodes: int, sizes: Sizes) -> Callable[[], float]:
    """A step of a two-layer GCN on seeded random features and labels, which returns the loss."""
    torch.manual_seed(0)
    features, labels = torch.randn(nodes, sizes.features), torch.randint(sizes.classes, (nodes,))
    first = torch.nn.Linear(sizes.features, sizes.hidden)
    second = torch.nn.Linear(sizes.hidden, sizes.classes)
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)

    def step() -> float:
        optimizer.zero_grad()
        scores = product(second(product(first(features)).relu()))
        loss = torch.nn.functional.cross_entropy(scores, labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def measure(way: str, matrix: sp.csr_array, sizes: Sizes, seconds: float) -> tuple[float, float]:
    """The median seconds of a step, and the loss at the end of the warm-up."""
    step = trainer(WAYS[way](matrix), matrix.shape[0], sizes)
    losses = [step() for _ in range(WARM_UP_STEPS)]
    samples, deadline = [], perf_counter() + seconds
    while len(samples) < FEWEST_STEPS or perf_counter() < deadline:
        start = perf_counter()
        step()
        samples.append(perf_counter() - start)
    return statistics.median(samples), losses[-1]


def compare(
    run: Callable[..., tuple[float, float]],
    matrix: sp.csr_array,
    sizes: Sizes,
    rounds: int,
    seconds: float,
) -> dict[str, float]:
    """Seconds a step for each way. They take turns, and must all reach the same loss."""
    results = [{way: run(way, matrix, sizes, seconds) for way in WAYS} for _ in range(rounds)]
    expected = results[0][next(iter(PYTORCH))][1]
    for way, (_, loss) in results[0].items():
        np.testing.assert_allclose(loss, expected, rtol=1e-4, err_msg=f"the loss with {way}")
    return {way: statistics.median(each[way][0] for each in results) for way in WAYS}


def table(seconds: dict[str, float]) -> Iterator[str]:
    best_call, best_by_hand = (min(map(seconds.get, ways)) for ways in (PYTORCH, BY_HAND))
    yield f"| Product | ms a step | Over PyTorch's best call (target {TARGET}x) | Over custom |"
    yield "|---|--:|--:|--:|"
    for way, taken in seconds.items():
        ratios = f"{best_call / taken:.2f}x | {best_by_hand / taken:.2f}x"
        yield f"| {way} | {taken * 1e3:.1f} | {ratios} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pytorch_gcn", description=__doc__)
    parser.add_argument("graphs", nargs="+", type=Path, help="square matrices in SciPy's .npz")
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--classes", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each way in each round")
    options = parser.parse_args(arguments)
    sizes = Sizes(options.features, options.hidden, options.classes)
    if min(*sizes, options.rounds) < 1:
        parser.error("the sizes and --rounds must be at least 1")
    graphs = {path.stem: sp.load_npz(path) for path in options.graphs}
    if any(graph.shape[0] != graph.shape[1] for graph in graphs.values()):
        parser.error("each graph must be a square matrix")
    print(f"{processor()}; {torch.get_num_threads()} threads; {versions(['torch'])}; {sizes}")

    # PyTorch alone runs in a process where msparse's threads never start.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as without_msparse:

        def run(way: str, *rest: Any) -> tuple[float, float]:
            if way in MSPARSE:
                return measure(way, *rest)
            return without_msparse.submit(measure, way, *rest).result()

        for name, graph in graphs.items():
            matrix = normalized_adjacency(graph)
            print(f"\n{name}: {matrix.shape[0]:,} nodes, {matrix.nnz:,} entries\n")
            seconds = compare(run, matrix, sizes, options.rounds, options.seconds)
            print(*table(seconds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
