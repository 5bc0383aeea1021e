"""Parsing shapes and axes."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from msparse._base.arrays import Shape

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
AxesLike: TypeAlias = int | Sequence[int] | None

_MAX_AXES = 32
_MAX_EXTENT = 2**63 - 1


def as_integer(value: Any, what: str) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{what} must be an integer, not {value!r}")


def as_shape(shape: Any) -> Shape:
    """A shape from a sequence of extents, or from a single one."""
    is_ordered = isinstance(shape, (tuple, list, range)) or getattr(shape, "ndim", 0) > 0
    extents = shape if is_ordered else [shape]
    parsed = tuple([as_integer(extent, "each extent of a shape") for extent in extents])
    for extent in parsed:
        if not 0 <= extent <= _MAX_EXTENT:
            raise ValueError(f"shape {parsed} has an extent that is negative or beyond 2**63 - 1")
    if len(parsed) > _MAX_AXES:
        raise ValueError(f"a shape has at most {_MAX_AXES} axes, not {len(parsed)}")
    return parsed


def broadcasts_to(shape: Shape, full: Shape) -> bool:
    pairs = zip(shape[::-1], full[::-1], strict=False)
    return len(shape) <= len(full) and all(extent in (1, other) for extent, other in pairs)


def as_axis(axis: object, ndim: int) -> int:
    """An axis counted from the front."""
    parsed = axis if type(axis) is int else as_integer(axis, "an axis")
    if not -ndim <= parsed < ndim:
        raise ValueError(f"axis {parsed} is out of range for a tensor with {ndim} axes")
    return parsed % ndim


def as_axes(axes: object, ndim: int) -> tuple[int, ...]:
    """Sorted, distinct axes from one, several, or None for all."""
    if axes is None:
        return tuple(range(ndim))
    parsed = [as_axis(axis, ndim) for axis in (axes if isinstance(axes, tuple | list) else [axes])]
    if len(set(parsed)) < len(parsed):
        raise ValueError(f"axes {axes} name one axis twice")
    return tuple(sorted(parsed))
