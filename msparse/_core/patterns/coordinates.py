"""Arithmetic on coordinates: one array of positions for each sparse axis."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from msparse._base.arrays import Array, Shape, position_dtype
from msparse._core.backends import kernels_of
from msparse.kernels_cpu.sharing import by_rows, is_large

Coordinates: TypeAlias = Sequence[Array]


def ravel(coordinates: Coordinates, extents: Shape) -> Array:
    """Row-major positions. The caller knows that the cells can be counted in 64 bits."""
    if len(coordinates) == 1:
        return coordinates[0]

    def flattened(first: Array, *others: Array) -> Array:
        flat = first.astype(position_dtype(max(math.prod(extents), *extents)))
        for positions, extent in zip(others, extents[1:], strict=True):
            flat *= extent
            flat += positions
        return flat

    return by_rows(flattened, *coordinates)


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
    return bool(_compared(_rises, coordinates).all())


def _compared(compare: Callable[..., Array], coordinates: Coordinates) -> Array:
    """For each entry but the first, `compare(later, earlier, later, earlier, ...)` of each axis."""
    return by_rows(compare, *(part for it in coordinates for part in (it[1:], it[:-1])))


def _rises(later: Array, earlier: Array, *inner: Array) -> Array:
    return (later > earlier) | (later == earlier) & _rises(*inner) if inner else later > earlier


def _differs(later: Array, earlier: Array, *inner: Array) -> Array:
    return (later != earlier) | _differs(*inner) if inner else later != earlier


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
    kernels, ordered = kernels_of(order), take(coordinates, order)
    is_boundary = kernels.xp.ones(len(order) + 1, bool)
    is_boundary[1:-1] = _compared(_differs, ordered)
    find = kernels.true_positions if is_large(order) else kernels.xp.flatnonzero
    offsets = find(is_boundary).astype(order.dtype, copy=False)
    distinct = ordered if len(offsets) > len(order) else take(ordered, offsets[:-1])
    return Groups(distinct, order, offsets)
