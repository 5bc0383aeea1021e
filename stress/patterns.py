"""Large patterns, of the kinds for which kernels choose different strategies.

Each function takes a rough number of entries. Positions may repeat, and come in any order.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator


class Positions(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    shape: tuple[int, int]


def _with_lengths(rng: Generator, lengths: np.ndarray) -> Positions:
    """Columns anywhere, or near the diagonal, in a width on either side of 16-bit limits."""
    height = len(lengths)
    width = int(rng.choice([height, height, 3000, 2**15 + 1, 2**16, 2**16 + 1, 200_000]))
    width = max(width, 2 * int(lengths.max()))
    rows = np.arange(height).repeat(lengths)
    reach = max(int(rng.choice([100, 40_000, width])), 2 * int(lengths.max()))
    columns = (rows * width // height + rng.integers(-reach, reach, len(rows))) % width
    return Positions(rows, columns, (height, width))


def short_uneven_rows(rng: Generator, entries: int) -> Positions:
    mean = int(rng.integers(2, 14))
    if rng.random() < 0.5:
        return _with_lengths(rng, rng.geometric(1 / mean, entries // mean))
    return _with_lengths(rng, rng.integers(0, 2 * mean + 1, entries // mean))


def equal_rows(rng: Generator, entries: int) -> Positions:
    length = int(rng.integers(1, 70))
    return _with_lengths(rng, np.full(entries // length, length))


def mostly_empty_rows(rng: Generator, entries: int) -> Positions:
    lengths = rng.integers(1, 40, entries // 20)
    spread = np.zeros(10 * len(lengths), int)
    start = rng.integers(len(spread) // 2)  # which leaves long empty runs at both ends
    spread[start + rng.choice(len(spread) // 2, len(lengths), replace=False)] = lengths
    return _with_lengths(rng, spread)


def few_huge_rows(rng: Generator, entries: int) -> Positions:
    lengths, count = rng.integers(0, 5, entries // 8), rng.integers(1, 5)
    lengths[rng.choice([0, -1, *rng.integers(len(lengths), size=4)], count, replace=False)] = (
        3 * entries // (4 * count)
    )
    return _with_lengths(rng, lengths)


def stencil_with_gaps(rng: Generator, entries: int) -> Positions:
    side = int(rng.integers(5, 60))
    near = np.arange(-1, 2)
    offsets = [
        near,
        np.array([-side, -1, 0, 1, side]),
        np.array([-side * side, -side, -1, 0, 1, side, side * side]),
        (near[:, None] * side + near).ravel(),
        (near[:, None, None] * side * side + near[:, None] * side + near).ravel(),
        np.unique(rng.integers(-40, 40, 12)),
    ][rng.integers(6)]
    height = entries // len(offsets) + int(np.abs(offsets).mean())
    width = height + int(rng.choice([0, 0, -9, 5]))
    rows = np.arange(height).repeat(len(offsets))
    columns = rows + np.tile(offsets, height)
    is_kept = (columns >= 0) & (columns < width)
    is_kept &= rng.random(len(rows)) >= rng.choice([0, 0.001, 0.02, 0.2])
    if rng.random() < 0.5:  # the edges of a grid
        is_kept &= np.abs(rows % side - columns % side) < side - 1
    strays = rng.integers((height, width), size=(rng.choice([0, 0, 30]), 2)).T
    rows, columns = np.concatenate([[rows[is_kept], columns[is_kept]], strays], axis=1)
    return Positions(rows, columns, (height, width))


def rows_in_groups(rng: Generator, entries: int) -> Positions:
    """Neighbouring rows with the same columns, as unknowns at one node of a mesh have."""
    size, length = int(rng.choice([2, 3, 6])), int(rng.integers(2, 16))
    run = int(rng.choice([1, size]))
    nodes = max(entries // (size * run * length), 2 * length)
    owners, neighbours, (_, width) = _with_lengths(rng, rng.integers(1, 2 * length, nodes))
    sizes = np.where(rng.random(nodes) < rng.choice([0, 0.05]), rng.integers(1, 7, nodes), size)
    first_rows = sizes.cumsum() - sizes
    entry, row, column = np.nonzero(
        np.arange(6)[:, None] < sizes[owners, None, None].repeat(run, 2)
    )
    rows, columns = first_rows[owners[entry]] + row, neighbours[entry] * run + column
    is_kept = rng.random(len(rows)) >= rng.choice([0, 0, 0.001])  # rows that only nearly match
    return Positions(rows[is_kept], columns[is_kept], (int(sizes.sum()), width * run))


def dense_blocks(rng: Generator, entries: int) -> Positions:
    """One block, or a few along the diagonal, with 10 to 20% of their cells stored."""
    density, count = rng.uniform(0.1, 0.2), int(rng.choice([1, 1, 2, 5]))
    cells = entries / density / count
    height = int(cells**0.5 * rng.uniform(0.4, 2.5))
    width = int(cells / height)
    block, rows, columns = np.nonzero(rng.random((count, height, width)) < density)
    return Positions(
        block * height + rows, block * width + columns, (count * height, count * width)
    )


PATTERNS = (
    short_uneven_rows,
    equal_rows,
    mostly_empty_rows,
    few_huge_rows,
    stencil_with_gaps,
    rows_in_groups,
    dense_blocks,
)
