"""`SparseLinear` beside a dense `Linear`, and the fixed cost of an operator's call."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import torch

import msparse as ms
from benchmarks.harness import timing
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import Measured, compare
from benchmarks.harness.tables import Row, duration, print_table, ratio, verdict
from msparse.interop.torch import SparseLinear, edge_softmax, sddmm, spmm

FEATURES, HIDDEN, DENSITY = 768, 3072, 0.1
TARGET, TARGET_BATCH = 2.0, 4  # for the forward pass; a smaller batch must be level with `Linear`
SMALL_ROWS, SMALL_DENSITY, SMALL_WIDTH = 100, 0.05, 16


def measure_layer(
    shape: tuple[int, int], batches: Sequence[int], seconds: float, side: str
) -> dict[str, Measured]:
    """For each batch, the forward pass and that with all gradients. The answer is a norm."""
    torch.manual_seed(0)
    layer = torch.nn.Linear(*shape)
    layer.weight.data *= torch.rand(shape[::-1]) < DENSITY
    if side == "sparse":
        layer = SparseLinear(layer.weight, layer.bias)

    def train(x: torch.Tensor, gradient: torch.Tensor) -> None:
        torch.autograd.grad(layer(x), [x, *layer.parameters()], gradient)

    found = {}
    for batch in batches:
        x, gradient = (torch.randn(batch, extent) for extent in shape)
        with torch.no_grad():
            forward = timing.median(timing.of_call(partial(layer, x)), seconds)
            found[f"forward {batch}"] = Measured(forward, layer(x).norm().item())
        step = partial(train, x.requires_grad_(), gradient)
        found[f"backward {batch}"] = Measured(timing.median(timing.of_call(step), seconds))
    return found


def measure_small_calls(seconds: float, side: str) -> dict[str, Measured]:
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
    return {
        title: Measured(timing.median(timing.of_call(call), seconds))
        for title, call in calls.items()
    }


def layer_rows(batches: Sequence[int], rounds: int, seconds: float) -> Iterator[Row]:
    for shape in (FEATURES, HIDDEN), (HIDDEN, FEATURES):
        measure = partial(measure_layer, shape, batches, seconds)
        results = compare(measure, ["dense", "sparse"], rounds, rtol=1e-4)
        for batch in batches:
            cells = [f"{shape[0]}, {shape[1]}", str(batch)]
            for dense, sparse in results[f"forward {batch}"], results[f"backward {batch}"]:
                cells += [duration(sparse.seconds), ratio(dense.seconds / sparse.seconds)]
            dense, sparse = results[f"forward {batch}"]
            target = TARGET if batch >= TARGET_BATCH else 1.0
            yield *cells, verdict(target, dense.seconds / sparse.seconds)


def run(
    *, batches: Sequence[int] = (1, 4, 16, 64, 512), rounds: int = 3, seconds: float = 0.3
) -> None:
    print_machine("torch")
    header = ["In, out", "Batch", "Forward", "Over `Linear`", "With backward", "Over `Linear`"]
    print_table([*header, "Forward target"], layer_rows(batches, rounds, seconds))
    small_calls = compare(partial(measure_small_calls, seconds), ["msparse"], rounds)
    rows = ([title, duration(ours.seconds)] for title, (ours,) in small_calls.items())
    print_table(["Call on a small matrix", "Time"], rows)
