"""Attention with 5% of its mask stored, forward and backward, beside PyTorch's dense attention.

PyTorch gets one additive float mask for all heads, which its fused kernel reads without converting.
msparse gets that mask once ("shared"), or a copy for each head as in Paddle ("stacked").
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

import msparse as ms
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import Measured, compare
from benchmarks.harness.tables import Row, comparison, print_table

TOKENS, HEADS, WIDTH, DENSITY, GLOBAL_TOKENS = 4096, 8, 64, 0.05, 8
SIDES = "PyTorch", "shared", "stacked"
TARGET = 3

Step = Callable[[], list[np.ndarray]]  # gives the result and the three gradients


def scattered() -> np.ndarray:
    return np.random.default_rng(0).random((TOKENS, TOKENS), np.float32) < DENSITY


def band() -> np.ndarray:
    """Each token sees its neighbours, and the first few see and are seen by all."""
    reach = round(DENSITY * TOKENS / 2) - GLOBAL_TOKENS
    mask = np.tri(TOKENS, k=reach, dtype=bool) & ~np.tri(TOKENS, k=-reach - 1, dtype=bool)
    mask[:GLOBAL_TOKENS] = mask[:, :GLOBAL_TOKENS] = True
    return mask


MASKS = {"Scattered": scattered, "Band and global tokens": band}


def pytorch_step(mask: np.ndarray, arrays: np.ndarray) -> Step:
    import torch

    additive = torch.from_numpy(np.where(mask, np.float32(0), np.float32(-np.inf)))
    *leaves, slopes = map(torch.from_numpy, arrays)
    leaves = [leaf.requires_grad_() for leaf in leaves]

    def step() -> list[np.ndarray]:
        result = torch.nn.functional.scaled_dot_product_attention(*leaves, additive)
        gradients = torch.autograd.grad(result, leaves, slopes)
        return [each.numpy() for each in (result.detach(), *gradients)]

    return step


def msparse_step(mask: np.ndarray, arrays: np.ndarray) -> Step:
    sparse_mask, (*operands, slopes) = ms.tensor(mask).to_sparse_csr(), map(ms.tensor, arrays)

    def step() -> list[np.ndarray]:
        leaves = [operand.detach().requires_grad_() for operand in operands]
        result = ms.sparse.nn.functional.attention(*leaves, sparse_mask)
        result.backward(slopes)
        return [np.asarray(each) for each in (result.detach(), *(leaf.grad for leaf in leaves))]

    return step


def measure_mask(name: str, seconds: float, side: str) -> Measured:
    """The answer is the length of each token's row, in the result and in each gradient."""
    mask = np.tile(MASKS[name](), (HEADS, 1, 1)) if side == "stacked" else MASKS[name]()
    arrays = np.random.default_rng(1).standard_normal((4, 1, HEADS, TOKENS, WIDTH), np.float32)
    step = (pytorch_step if side == "PyTorch" else msparse_step)(mask, arrays)
    answer = np.linalg.norm(step(), axis=-1)
    return Measured(timing.median(timing.of_call(step), seconds, warm_up_calls=2), answer)


def measure(names: list[str], seconds: float, side: str) -> dict[str, Measured]:
    return {name: measure_mask(name, seconds, side) for name in names}


def rows(names: list[str], rounds: int, seconds: float) -> Iterator[Row]:
    found = compare(partial(measure, names, seconds), SIDES, rounds, 1e-3)
    for name, (theirs, *forms) in found.items():
        for form, ours in zip(SIDES[1:], forms, strict=True):
            yield name, form, *comparison(ours.seconds, theirs.seconds, TARGET)


def run(*, only: Sequence[str] = (), rounds: int = 3, seconds: float = 1.0) -> None:
    print_machine("torch")
    header = ["Mask", "Form", "msparse", "PyTorch", "Speed", "Target"]
    print_table(header, rows(select(MASKS, only), rounds, seconds))
