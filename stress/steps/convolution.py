"""Convolution and pooling. A tensor's shape is too short for a cloud, so each step draws one."""

import itertools
from collections.abc import Iterator

import numpy as np

import msparse as ms
from msparse.sparse.nn import functional
from stress.inputs import Draw, Shape
from stress.mirror import COO, Mirror, check_dense, check_sparse, random_sparse
from stress.steps.registry import step

_Cut = tuple[slice, ...]


def _has_wide_floats(a: Mirror) -> bool:
    return a.dtype in (np.float32, np.float64)


def _each(draw: Draw, count: int, most: int) -> Shape:
    return tuple(1 + draw.below(most) for _ in range(count))


def _cloud(draw: Draw, ndim: int, dtype: np.dtype) -> Mirror:
    shape = *draw.extents(1), *_each(draw, ndim, 5), *_each(draw, 1, 9)
    return random_sparse(draw, COO, shape, ndim + 1, dtype)


def _cuts(padded: Shape, sizes: Shape, stride: Shape, gap: int) -> Iterator[tuple[Shape, _Cut]]:
    """Each offset of a kernel, and the part of a padded array that it meets."""
    for taps in itertools.product(*map(range, sizes)):
        axes = zip(taps, sizes, stride, padded[1:-1], strict=True)
        cuts = (slice(tap * gap, n - (size - 1 - tap) * gap, by) for tap, size, by, n in axes)
        yield taps, (slice(None), *cuts)


@step(_has_wide_floats)
def convolution(draw: Draw, a: Mirror) -> None:
    """Ordinary or submanifold, in two or three dimensions, forward and backward."""
    ndim, is_submanifold, gap = draw.one_of((2, 3)), draw.chance(0.5), draw.one_of((1, 2))
    x, sizes = _cloud(draw, ndim, a.dtype), _each(draw, ndim, 3)
    stride = (1,) * ndim if is_submanifold else _each(draw, ndim, 3)
    margins = [(size // 2 * gap, (size - 1) // 2 * gap) for size in sizes]
    if not is_submanifold:
        margins = [(before + draw.below(3), after + draw.below(3)) for before, after in margins]
    name, padding = f"{'subm_' * is_submanifold}conv{ndim}d", [(0, 0), *margins, (0, 0)]
    draw.note(name, "stride", stride, "padding", padding, "dilation", gap)
    weights = draw.numbers((*sizes, x.shape[-1], draw.one_of((1, 3, 16, 33))), a.dtype)
    bias, leaf = draw.numbers(weights.shape[-1:], a.dtype), ms.as_tensor(draw.given(weights))
    values = x.tensor.values.clone().requires_grad_()
    operands = x.tensor.with_values(values), leaf.requires_grad_(), draw.given(bias)
    result = getattr(functional, name)(*operands, stride, padding, gap)

    padded, is_stored = np.pad(x.dense, padding), np.pad(x.stored, padding)[..., :1]
    cuts = dict(_cuts(padded.shape, sizes, stride, gap))
    is_reached = np.any([is_stored[cut] for cut in cuts.values()], axis=0)
    is_kept = x.stored[..., :1] if is_submanifold else is_reached
    expected = is_kept * sum((padded[cut] @ weights[taps] for taps, cut in cuts.items()), bias)
    stored = np.broadcast_to(is_kept, expected.shape)
    check_sparse(draw, result.detach(), expected, stored, COO)

    slopes = is_kept * draw.numbers(expected.shape, a.dtype)
    result.values.backward(draw.given(slopes[is_kept[..., 0]]))
    of_padded, of_weights = np.zeros_like(padded), np.zeros_like(weights)
    for taps, cut in cuts.items():
        of_padded[cut] += slopes @ weights[taps].T
        of_weights[taps] = np.tensordot(padded[cut], slopes, [range(ndim + 1)] * 2)
    inside = (slice(before, before + n) for (before, _), n in zip(padding, x.shape, strict=True))
    check_dense(values.grad, of_padded[*inside].reshape(-1, x.shape[-1])[x.cells])
    check_dense(leaf.grad, of_weights)


@step(_has_wide_floats)
def max_pooling(draw: Draw, a: Mirror) -> None:
    x, sizes, stride = _cloud(draw, 3, a.dtype), _each(draw, 3, 4), _each(draw, 3, 3)
    padding = [(0, 0), *((size // 2, size // 2) for size in sizes), (0, 0)]
    draw.note("kernel", sizes, "stride", stride, "padding", padding)
    padded = np.pad(np.where(x.stored, x.dense, -np.inf), padding, constant_values=-np.inf)
    largest = np.max([padded[cut] for _, cut in _cuts(padded.shape, sizes, stride, 1)], axis=0)
    stored = largest > -np.inf
    result = functional.max_pool3d(x.tensor, sizes, stride, padding)
    check_sparse(draw, result, np.where(stored, largest, 0), stored, COO)
