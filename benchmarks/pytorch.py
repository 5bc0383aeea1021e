"""Time `SparseLinear` beside a dense `Linear`, and the fixed cost of an operator's call."""

import argparse
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

import msparse as ms
from benchmarks import report
from benchmarks.__main__ import positive
from benchmarks.apart import run_apart
from benchmarks.machine import processor, versions

FEATURES, HIDDEN, DENSITY = 768, 3072, 0.1
BATCHES = [1, 4, 16, 64, 512]
SMALL_ROWS, SMALL_DENSITY, SMALL_WIDTH = 100, 0.05, 16


def median_time(call: Callable[[], Any], seconds: float) -> float:
    call()
    times, deadline = [], perf_counter() + seconds
    while len(times) < 3 or perf_counter() < deadline:
        started = perf_counter()
        call()
        times.append(perf_counter() - started)
    return statistics.median(times)


def time_layer(is_sparse: bool, shape: list[int], batches: list[int], seconds: float) -> Any:
    """For each batch: the forward pass, that with all gradients, and the norm of the output."""
    import torch

    torch.manual_seed(0)
    layer = torch.nn.Linear(*shape)
    layer.weight.data *= torch.rand(shape[::-1]) < DENSITY
    if is_sparse:
        layer = ms.interop.torch.SparseLinear(layer.weight, layer.bias)

    def train(x: Any, gradient: Any) -> None:
        torch.autograd.grad(layer(x), [x, *layer.parameters()], gradient)

    found = []
    for batch in batches:
        x, gradient = (torch.randn(batch, extent) for extent in shape)
        with torch.no_grad():
            forward, norm = median_time(partial(layer, x), seconds), layer(x).norm().item()
        training = median_time(partial(train, x.requires_grad_(), gradient), seconds)
        found.append([forward, training, norm])
    return found


def time_small_calls(seconds: float) -> dict[str, float]:
    import torch

    from msparse.interop.torch import edge_softmax, sddmm, spmm

    warnings.simplefilter("ignore")  # PyTorch's, that its CSR is in beta
    torch.manual_seed(0)
    csr = (torch.rand(SMALL_ROWS, SMALL_ROWS) < SMALL_DENSITY).float().to_sparse_csr()
    A, x, values = ms.from_torch(csr), torch.randn(SMALL_ROWS, SMALL_WIDTH), csr.values()
    calls = {
        "`spmm(A, x)`": partial(spmm, A, x),
        "`spmm(A, x, values)`": partial(spmm, A, x, values),
        "`spmm(A, x)`, recording for `x`": partial(spmm, A, x.clone().requires_grad_()),
        "`spmm` of a torch CSR tensor": partial(spmm, csr, x),
        "`sddmm`": partial(sddmm, A, x, x.T),
        "`edge_softmax`": partial(edge_softmax, A, values),
        "`torch.sparse.mm`": partial(torch.sparse.mm, csr, x),
    }
    return {title: median_time(call, seconds) for title, call in calls.items()}


def tables(batches: list[int], rounds: int, seconds: float) -> Iterator[str]:
    yield "| In, out | Batch | Forward | Over `Linear` | With backward | Over `Linear` |"
    yield "| --- | --: | --: | --: | --: | --: |"
    for shape in [FEATURES, HIDDEN], [HIDDEN, FEATURES]:
        sides = [("pytorch", "time_layer", side, shape, batches, seconds) for side in (False, True)]
        dense, sparse = np.median([[run_apart(*it) for it in sides] for _ in range(rounds)], axis=0)
        np.testing.assert_allclose(sparse[:, 2], dense[:, 2], rtol=1e-4)
        for batch, theirs, ours in zip(batches, dense, sparse, strict=True):
            cells = [
                f"{report.duration(ours[k])} | {report.ratio(theirs[k] / ours[k])}" for k in (0, 1)
            ]
            yield f"| {shape[0]}, {shape[1]} | {batch} | {' | '.join(cells)} |"
    yield "\n| Call on a small matrix | Time |\n| --- | --: |"
    runs = [run_apart("pytorch", "time_small_calls", seconds) for _ in range(rounds)]
    for title in runs[0]:
        yield f"| {title} | {report.duration(statistics.median(run[title] for run in runs))} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pytorch", description=__doc__)
    parser.add_argument("--batches", nargs="+", type=positive, default=BATCHES, help="rows of x")
    parser.add_argument("--rounds", type=positive, default=3, help="processes for each side")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each case in a round")
    options = parser.parse_args(arguments)
    print(f"{processor()}; {versions(['torch'])}\n")
    for line in tables(options.batches, options.rounds, options.seconds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
