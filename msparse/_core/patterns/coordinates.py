"""Arithmetic on coordinates: one array of positions for each sparse axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from msparse._base.arrays import Array, Shape, position_dtype
from msparse._core.backends import kernels_of

Coordinates: TypeAlias = Sequence[Array]


def ravel(coordinates: Coordinates, extents: Shape) -> Array:
    """Row-major positions. The caller knows that the cells can be counted in 64 bits."""
    flat = coordinates[0]
    if len(coordinates) > 1:
        flat = flat.astype(position_dtype(max(math.prod(extents), *extents)))
        for positions, extent in zip(coordinates[1:], extents[1:], strict=True):
            flat *= extent
            flat += positions
    return flat


def unravel(flat: Array, extents: Shape) -> list[Array]:
    """The reverse of `ravel`."""
    coordinates = []
    for extent in reversed(extents[1:]):
        flat, positions = divided(flat, extent) if len(flat) else (flat, flat)
        coordinates.append(positions)
    return [flat, *reversed(coordinates)]


def divided(numbers: Array, divisor: int) -> tuple[Array, Array]:
    """`divmod`, for which NumPy has no vector instructions."""
    quotients = numbers // divisor
    products = quotients * divisor
    return quotients, kernels_of(numbers).xp.subtract(numbers, products, out=products)


def take(coordinates: Coordinates, order: Array) -> list[Array]:
    return [kernels_of(order).gather(positions, order) for positions in coordinates]


def is_increasing(coordinates: Coordinates) -> bool:
    """Whether the entries are in lexicographic order, with none repeated."""
    rises = coordinates[-1][1:] > coordinates[-1][:-1]
    for positions in reversed(coordinates[:-1]):
        rises &= positions[1:] == positions[:-1]
        rises |= positions[1:] > positions[:-1]
    return bool(rises.all())


def sort_order(coordinates: Coordinates, extents: Shape) -> Array:
    """The order of a stable lexicographic sort: one pass an axis, so no key can overflow."""
    kernels = kernels_of(coordinates[0])
    order = kernels.stable_order(coordinates[-1], extents[-1])
    for positions, extent in zip(coordinates[-2::-1], extents[-2::-1], strict=True):
        order = kernels.gather(
            order, kernels.stable_order(kernels.gather(positions, order), extent)
        )
    return order


class Groups(NamedTuple):
    """Entries `order[offsets[g]:offsets[g + 1]]` share the `g`th of the sorted `distinct`."""

    distinct: list[Array]
    order: Array
    offsets: Array

    def numbers(self) -> Array:
        """The group of each entry."""
        xp = kernels_of(self.order).xp
        starts_group = xp.zeros_like(self.order)
        starts_group[self.offsets[1:-1]] = 1
        numbers = xp.empty_like(self.order)
        numbers[self.order] = xp.cumsum(starts_group, dtype=numbers.dtype)
        return numbers


def group(coordinates: Coordinates, extents: Shape) -> Groups:
    """Bring equal coordinates together."""
    order = sort_order(coordinates, extents)
    xp = kernels_of(order).xp
    ordered = take(coordinates, order)
    is_boundary = xp.ones(len(order) + 1, bool)
    is_boundary[1:-1] = False
    for positions in ordered:
        is_boundary[1:-1] |= positions[1:] != positions[:-1]
    offsets = xp.flatnonzero(is_boundary).astype(order.dtype)
    distinct = ordered if len(offsets) > len(order) else take(ordered, offsets[:-1])
    return Groups(distinct, order, offsets)
