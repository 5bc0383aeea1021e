"""Time products of ordinary tensors, as a model's layers call them, beside the plain way."""

import argparse
import statistics
from collections.abc import Iterator
from importlib.util import find_spec
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np

import msparse as ms
from benchmarks import report
from benchmarks.__main__ import positive
from benchmarks.apart import run_apart
from benchmarks.machine import processor, versions

GROUPS, EXPERTS, FEATURES, HIDDEN = 512, 8, 768, 3072
SIDES = "msparse", "peer"


class Layer(NamedTuple):
    """Two expressions over the names in `operands`, each of which gives a list of tensors."""

    title: str
    msparse: str
    peer: str
    peer_library: str
    target: float


LAYERS = [
    Layer(
        "`grouped_mm` of 512 pairs, with backward",
        "gradients(ms.grouped_mm(lefts, rights), lefts + rights)",
        "gradients([a @ b for a, b in zip(lefts, rights)], lefts + rights)",
        "msparse",
        3,
    ),
    *(
        Layer(
            f"`segment_mm` of {EXPERTS * each} tokens over 8 experts{title}",
            f"[ms.segment_mm({x}[:{EXPERTS * each}], np.arange(9) * {each}, {weights})]",
            f"[torch.cat([a @ b for a, b in zip({x}.split({each}), {weights})])]",
            "torch",
            1,
        )
        for each in (1, 8)
        for title, x, weights in [
            ("", "tokens", "experts"),
            (", transposed", "hidden", "experts.transpose(1, 2)"),
        ]
    ),
    Layer(
        "`(256, 4, 768) @ (768, 768)`",
        "[batch @ square]",
        "[batch.reshape(1024, -1) @ square]",
        "msparse",
        0.95,
    ),
]


def gradients(products: list[ms.Tensor], leaves: list[ms.Tensor]) -> list[ms.Tensor]:
    for leaf in leaves:
        leaf.grad = None
    ms.cat(products).sum().backward()
    return [leaf.grad for leaf in leaves]


def operands(library: Any) -> dict[str, Any]:
    random = np.random.default_rng(0)

    def tensor(*shape: int) -> Any:
        return library.tensor(random.random(shape, np.float32))

    sizes = random.integers(4, 33, (GROUPS, 2)).tolist()
    return {
        "lefts": [tensor(rows, depth).requires_grad_() for rows, depth in sizes],
        "rights": [tensor(depth, 16).requires_grad_() for _, depth in sizes],
        "tokens": tensor(64, FEATURES),
        "hidden": tensor(64, HIDDEN),
        "experts": tensor(EXPERTS, FEATURES, HIDDEN),
        "batch": tensor(256, 4, FEATURES),
        "square": tensor(FEATURES, FEATURES),
    }


def time_here(number: int, side: str, samples: int) -> list[float]:
    """The seconds of a call, and the norm of each of its results."""
    layer = LAYERS[number]
    library = __import__(layer.peer_library) if side == "peer" else ms
    names = operands(library) | {"ms": ms, "np": np, "torch": library, "gradients": gradients}
    code = getattr(layer, side)
    norms = [float(np.linalg.norm(result.numpy())) for result in eval(code, names)]
    timer = Timer(code, "import gc; gc.enable()", globals=names)
    return [statistics.median(timer.repeat(samples, 1)), *norms]


def row(number: int, rounds: int, samples: int) -> str:
    layer = LAYERS[number]
    if not find_spec(layer.peer_library):
        return f"| {layer.title} | | {layer.peer_library} is not installed | | |"
    runs = [
        [run_apart("gemm.layers", "time_here", number, side, samples) for side in SIDES]
        for _ in range(rounds)
    ]
    np.testing.assert_allclose(runs[0][0][1:], runs[0][1][1:], rtol=1e-4, err_msg=layer.title)
    ours, peers = (statistics.median(run[0] for run in side) for side in zip(*runs, strict=True))
    cells = layer.title, report.duration(ours), report.duration(peers), report.ratio(peers / ours)
    return f"| {' | '.join(cells)} | {report.verdict(layer.target, peers / ours)} |"


def table(options: argparse.Namespace) -> Iterator[str]:
    yield "| Call | msparse | A loop, or reshaping first | Speed over that | Target |"
    yield "| --- | --- | --- | --- | --- |"
    for number, layer in enumerate(LAYERS):
        if any(text in layer.title for text in options.only):
            yield row(number, options.rounds, options.samples)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gemm.layers", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="calls that contain these texts")
    parser.add_argument("--rounds", type=positive, default=3, help="processes for each side")
    parser.add_argument("--samples", type=positive, default=30, help="calls in each process")
    options = parser.parse_args(arguments)
    print(f"{processor()}; {versions([])}\n")
    for line in table(options):
        print(line, flush=True)


if __name__ == "__main__":
    main()
