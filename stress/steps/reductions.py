"""Sums and statistics."""

import math

import numpy as np

from msparse import sparse
from stress.inputs import Draw
from stress.mirror import Mirror, check_dense, check_sparse
from stress.promotion import fractional, summed, widened
from stress.steps.registry import has_rows, is_real, matrix_axes, step


def _axes(draw: Draw, a: Mirror) -> tuple[int | tuple[int, ...] | None, bool]:
    """No axis, one or several, and whether they stay."""
    ndim, kind = a.dense.ndim, draw.below(5)
    if not kind:
        return None, False
    several = draw.random.sample(range(ndim), draw.below(ndim) + 1) if kind == 1 else None
    axis, keepdims = tuple(several) if several else draw.below(2 * ndim) - ndim, draw.chance(0.5)
    draw.note("axis", axis, "keepdims", keepdims)
    return axis, keepdims


def _sums(a: Mirror, axis: int | tuple[int, ...] | None, keepdims: bool) -> np.ndarray:
    dtype = summed(a.dtype)
    return widened(a.dense, dtype).sum(axis, keepdims=keepdims).astype(dtype)


@step(weight=3)
def dense_sum(draw: Draw, a: Mirror) -> None:
    axis, keepdims = _axes(draw, a)
    check_dense(a.tensor.sum(axis, keepdims), _sums(a, axis, keepdims))


@step()
def sparse_sum(draw: Draw, a: Mirror) -> Mirror:
    axis, _ = _axes(draw, a)
    result = sparse.sum(a.tensor, axis, keepdim=True)
    return check_sparse(draw, result, _sums(a, axis, True), a.stored.any(axis, keepdims=True), None)


@step(lambda a: a.dense.size > 0)
def mean_or_variance(draw: Draw, a: Mirror) -> None:
    axis, keepdims = _axes(draw, a)
    wide, dtype = a.dense.astype(np.float64 if is_real(a) else np.complex128), fractional(a.dtype)
    means = wide.mean(axis, keepdims=keepdims)
    if math.prod(means.shape) == wide.size or draw.chance(0.5):
        check_dense(a.tensor.mean(axis, keepdims), means.astype(dtype), is_rounded=True)
    else:
        expected = wide.var(axis, keepdims=keepdims, ddof=1).astype(np.finfo(dtype).dtype)
        check_dense(a.tensor.var(axis, keepdims), expected, is_rounded=True)


@step(lambda a: a.dense.size > 0 and is_real(a))
def extreme(draw: Draw, a: Mirror) -> None:
    name, (axis, keepdims) = draw.one_of(("max", "min")), _axes(draw, a)
    draw.note(name)
    expected = getattr(a.dense, name)(axis, keepdims=keepdims)
    check_dense(getattr(a.tensor, name)(axis, keepdims), expected)


@step(lambda a: a.dense.size > 0 and is_real(a))
def position_of_extreme(draw: Draw, a: Mirror) -> None:
    name, axis = draw.one_of(("argmax", "argmin")), draw.one_of((None, *range(a.dense.ndim)))
    draw.note(name, "axis", axis)
    check_dense(getattr(a.tensor, name)(axis, False), getattr(a.dense, name)(axis))


@step()
def nonzeros(draw: Draw, a: Mirror) -> None:
    axis, keepdims = _axes(draw, a)
    check_dense(a.tensor.count_nonzero(axis, keepdims), (a.dense != 0).sum(axis, keepdims=keepdims))
    for found, expected in zip(a.tensor.nonzero(), a.dense.nonzero(), strict=True):
        check_dense(found, expected)


@step(lambda a: a.dense.size > 0)
def norm(draw: Draw, a: Mirror) -> None:
    axes = tuple(draw.random.sample(range(a.dense.ndim), 1 + draw.below(min(a.dense.ndim, 2))))
    order = draw.one_of((None, 1, math.inf, -math.inf))
    draw.note("order", order, "axes", axes)
    expected = np.linalg.norm(a.dense.astype(np.complex128), order, axes, keepdims=True)
    dtype = np.finfo(fractional(a.dtype)).dtype
    check_dense(a.tensor.norm(order, axes), expected.astype(dtype), is_rounded=True)


@step(has_rows)
def trace(draw: Draw, a: Mirror) -> None:
    offset, dtype = draw.below(7) - 3, summed(a.dtype)
    draw.note("offset", offset)
    expected = widened(a.dense, dtype).trace(offset, *matrix_axes(a))
    check_dense(a.tensor.trace(offset), expected.astype(dtype))
