"""Grouped products of ordinary tensors, as a model's layers call them, beside the plain way."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

import msparse as ms
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import Measured, compare
from benchmarks.harness.tables import Row, comparison, print_table
from benchmarks.libraries import is_installed

GROUPS, EXPERTS, FEATURES, HIDDEN = 512, 8, 768, 3072


class Layer(NamedTuple):
    """Two expressions over the names in `operands`, each of which gives a list of tensors."""

    title: str
    msparse: str
    peer: str
    target: float
    peer_library: str | None = None  # if it is not msparse


LAYERS = [
    Layer(
        "`grouped_mm` of 512 pairs, with backward",
        "gradients(ms.grouped_mm(lefts, rights), lefts + rights)",
        "gradients([a @ b for a, b in zip(lefts, rights)], lefts + rights)",
        3,
    ),
    *(
        Layer(
            f"`segment_mm` of {EXPERTS * each} tokens over 8 experts{title}",
            f"[ms.segment_mm({x}[:{EXPERTS * each}], np.arange(9) * {each}, {weights})]",
            f"[torch.cat([a @ b for a, b in zip({x}.split({each}), {weights})])]",
            1,
            "torch",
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
        0.95,
    ),
]


def gradients(products: list[ms.Tensor], leaves: list[ms.Tensor]) -> list[ms.Tensor]:
    for leaf in leaves:
        leaf.grad = None
    ms.cat(products).sum().backward()
    return [leaf.grad for leaf in leaves]


def operands(library: ModuleType) -> dict[str, object]:
    random = np.random.default_rng(0)

    def tensor(*shape: int) -> object:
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


def measure(layer: Layer, seconds: float, side: str) -> dict[str, Measured]:
    """The answer is the norm of each result."""
    library = import_module(layer.peer_library) if side == "peer" and layer.peer_library else ms
    names = operands(library) | {"ms": ms, "np": np, "torch": library, "gradients": gradients}
    code = getattr(layer, side)
    norms = [np.linalg.norm(result.numpy()) for result in eval(code, names)]
    return {layer.title: Measured(timing.median(timing.of_code(code, names), seconds), norms)}


def row(layer: Layer, rounds: int, seconds: float) -> Row:
    if layer.peer_library and not is_installed(layer.peer_library):
        return layer.title, "", f"{layer.peer_library} is not installed"
    results = compare(partial(measure, layer, seconds), ["msparse", "peer"], rounds, rtol=1e-4)
    ours, theirs = results[layer.title]
    return layer.title, *comparison(ours.seconds, theirs.seconds, layer.target)


def run(*, only: Sequence[str] = (), rounds: int = 3, seconds: float = 2.0) -> None:
    chosen = select([layer.title for layer in LAYERS], only)
    print_machine("torch")
    header = ["Call", "msparse", "A loop, or reshaping first", "Speed over that", "Target"]
    print_table(header, (row(layer, rounds, seconds) for layer in LAYERS if layer.title in chosen))
