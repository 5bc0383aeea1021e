"""A 3 x 3 x 3 convolution of a new cloud in each call, so that every side builds its plan.

The forward pass is set beside spconv's CPU build. Its backward pass needs CUDA, so with that, the
peer is spconv's method written in PyTorch: gather, multiply and `index_add_`, for each offset.
"""

import itertools
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import msparse
from benchmarks.harness import timing
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import Measured, compare
from benchmarks.harness.tables import Row, comparison, print_table, ratio, verdict
from benchmarks.libraries import SUBJECT, is_installed

SIDE = 2048
OFFSETS = torch.tensor(list(itertools.product((-1, 0, 1), repeat=3)))
Call = Callable[[Tensor, Tensor], Sequence[Tensor]]  # from sorted points and their features


class Pass(NamedTuple):
    peer: str
    target: float
    worst_target: float


PASSES = {"Forward": Pass("spconv", 2.5, 1.5), "With backward": Pass("torch", 2, 1.2)}


def surface(voxels: int) -> Tensor:
    """The cells of a bumpy ball's skin: a row of batch numbers, and one for each axis."""
    directions = np.random.default_rng(0).normal(size=(3, 10 * voxels))
    directions /= np.linalg.norm(directions, axis=0)
    radii = (voxels / 17) ** 0.5 * (1 + 0.1 * np.sin(5 * directions[0]) * np.cos(4 * directions[1]))
    keys = np.unique(np.ravel_multi_index((directions * radii + SIDE / 2).astype(int), (SIDE,) * 3))
    return torch.tensor(np.array(np.unravel_index(keys[:voxels], (1, *[SIDE] * 3))))


def with_msparse(weight: Tensor, stride: int, differentiates: bool) -> Call:
    layers, channels = msparse.interop.torch, weight.shape[-1]
    kind = partial(layers.SparseConv3d, stride=2, padding=1) if stride > 1 else layers.SubmConv3d
    layer = kind(channels, channels, 3, bias=False)
    layer.weight.data = weight

    def call(points: Tensor, x: Tensor) -> Sequence[Tensor]:
        x = torch.sparse_coo_tensor(points, x, (1, SIDE, SIDE, SIDE, channels), is_coalesced=True)
        with torch.set_grad_enabled(differentiates):
            out = layer(x.requires_grad_(differentiates)).values()
        if not differentiates:
            return [out]
        of_x, of_weight = torch.autograd.grad(out, [x, layer.weight], out.detach())
        return of_x._values(), of_weight

    return call


def with_spconv(weight: Tensor, stride: int, _: bool) -> Call:
    import spconv.pytorch as spconv

    kind = partial(spconv.SparseConv3d, stride=2, padding=1) if stride > 1 else spconv.SubMConv3d
    layer = kind(*weight.shape[3:], 3, bias=False).eval()
    layer.weight.data = weight.permute(4, 0, 1, 2, 3).contiguous()

    @torch.no_grad()
    def call(points: Tensor, x: Tensor) -> Sequence[Tensor]:
        return [layer(spconv.SparseConvTensor(x, points, [SIDE] * 3, 1)).features]

    return call


def pairs_in_torch(points: Tensor, stride: int) -> tuple[list[tuple[Tensor, Tensor] | None], int]:
    """Each offset's targets and sources, or None if they are all, and the number of outputs."""
    steps = torch.tensor([SIDE**2, SIDE, 1])
    keys = (points[1:] * steps[:, None]).sum(0)
    if stride == 1:  # opposite offsets have the same pairs
        half = []
        for shift in (OFFSETS[:13] * steps).sum(1):
            found = torch.searchsorted(keys, wanted := keys + shift)
            targets = (keys[found] == wanted).nonzero()[:, 0]
            half.append((targets, found[targets]))
        return [*half, None, *(pair[::-1] for pair in reversed(half))], len(keys)
    classes = ((points[1:] & 1) * torch.tensor([[4], [2], [1]])).sum(0)
    members = [(classes == number).nonzero()[:, 0] for number in range(8)]
    sources = [members[int((it.abs() * torch.tensor([4, 2, 1])).sum())] for it in OFFSETS]
    moved = [keys[own] - (it * steps).sum() for own, it in zip(sources, OFFSETS, strict=True)]
    outputs, targets = torch.cat(moved).unique(return_inverse=True)
    return list(zip(targets.split(list(map(len, sources))), sources, strict=True)), len(outputs)


def with_torch(weight: Tensor, stride: int, _: bool) -> Call:
    weights = weight.flatten(0, 2)

    def call(points: Tensor, x: Tensor) -> Sequence[Tensor]:
        pairs, count = pairs_in_torch(points, stride)
        out, of_x, of_weights = x.new_zeros(count, x.shape[1]), torch.zeros_like(x), []
        for pair, matrix in zip(pairs, weights, strict=True):
            if pair is None:
                out.addmm_(x, matrix)
            else:
                out.index_add_(0, pair[0], x.index_select(0, pair[1]) @ matrix)
        for pair, matrix in zip(pairs, weights, strict=True):
            gradient = out if pair is None else out.index_select(0, pair[0])
            of_weights.append((x if pair is None else x.index_select(0, pair[1])).T @ gradient)
            if pair is None:
                of_x.addmm_(gradient, matrix.T)
            else:
                of_x.index_add_(0, pair[1], gradient @ matrix.T)
        return of_x, torch.stack(of_weights)

    return call


SIDES = {SUBJECT: with_msparse, "spconv": with_spconv, "torch": with_torch}


def measure_layer(call: Call, points: Tensor, channels: int, seconds: float) -> Measured:
    """Each call's cloud lies further on. The answer is the norm of each result."""
    torch.manual_seed(1)
    x, shifts = torch.randn(max(points.shape), channels), itertools.count(0, 2)

    def stopwatch(_: int) -> float:
        moved = points + (points > 0) * (next(shifts) % 400)
        return timing.seconds_per_call(lambda: call(moved.to(points.dtype), x.detach()))

    answer = [float(it.double().norm()) for it in call(points, x.detach())]
    return Measured(timing.median(stopwatch, seconds, warm_up_calls=0, fewest_samples=2), answer)


def measure(
    differentiates: bool, sizes: Sequence[int], columns: Sequence[int], seconds: float, side: str
) -> dict[str, Measured]:
    warnings.simplefilter("ignore")
    found = {}
    for voxels in sizes:
        points = surface(voxels)
        points = points.T.contiguous().int() if side == "spconv" else points
        for (kind, stride), channels in itertools.product(
            [("Submanifold", 1), ("Stride 2", 2)], columns
        ):
            torch.manual_seed(0)
            call = SIDES[side](torch.randn(3, 3, 3, channels, channels), stride, differentiates)
            name = f"{kind}, {max(points.shape):,} voxels, {channels} channels"
            found[name] = measure_layer(call, points, channels, seconds)
    return found


def rows(
    sizes: Sequence[int], columns: Sequence[int], rounds: int, seconds: float
) -> Iterator[Row]:
    for title, (peer, target, worst_target) in PASSES.items():
        if not is_installed(peer):
            yield title, f"{peer} is not installed"
            continue
        turn, speedups = partial(measure, peer == "torch", sizes, columns, seconds), []
        for name, (ours, theirs) in compare(turn, [SUBJECT, peer], rounds, 1e-3).items():
            speedups.append(theirs.seconds / ours.seconds)
            yield title, name, *comparison(ours.seconds, theirs.seconds, worst_target)
        mean = statistics.geometric_mean(speedups)
        yield title, "Geometric mean", "", "", ratio(mean), verdict(target, mean)


def run(
    *,
    sizes: Sequence[int] = (20_000, 200_000),
    columns: Sequence[int] = (16, 64, 128),
    rounds: int = 3,
    seconds: float = 0.3,
) -> None:
    print_machine("torch", "spconv")
    header = ["Pass", "Layer", "msparse", "Peer", "Speed over the peer", "Target"]
    print_table(header, rows(sizes, columns, rounds, seconds))
