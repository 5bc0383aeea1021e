"""Matrices large and particular enough to reach each strategy of the CPU kernels."""

import numpy as np
import scipy.sparse as sp


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(3).integers(-3, 4, shape).astype(dtype)


def with_row_lengths(lengths, columns, dtype=np.float32):
    """Small integers, so that sums are exact in any order."""
    random = np.random.default_rng(0)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    positions = rows, random.integers(columns, size=len(rows))
    values = random.integers(1, 4, len(rows)).astype(dtype)
    return sp.coo_array((values, positions), shape=(len(lengths), columns)).tocsr()


def short_uneven_rows():
    lengths = np.random.default_rng(1).integers(0, 12, 30_000)
    lengths[[5, 20_000]] = 9000, 70
    return with_row_lengths(lengths, 30_000)


def stencil(rows=20_003):
    offsets = [-140, -1, 0, 1, 140]
    values = np.random.default_rng(2).integers(1, 4, (5, rows)).astype(np.float32)
    values[1, ::105] = 0  # gaps, which the diagonal layout pads
    matrix = sp.dia_array((values, offsets), shape=(rows, rows)).tocsr()
    matrix.eliminate_zeros()
    return matrix


def finite_elements():
    """Each node has from one to seven rows with the same columns, and others as many entries."""
    nodes = with_row_lengths(8 + np.arange(1500) // 2 % 29, 5000)
    matrix = nodes[np.repeat(np.arange(1500), 1 + np.arange(1500) % 7)]
    matrix.data[:] = np.random.default_rng(3).integers(1, 4, matrix.nnz)
    return matrix


def solid_elements():
    """Nearly all rows come in threes, as mm requires if a dense row fits one register."""
    nodes = with_row_lengths(np.arange(1500) % 37, 5000)
    return nodes[np.repeat(np.arange(1500), np.resize([3] * 9 + [1, 2], 1500))]


def wide_stencil():
    """Rows of 1 to 27 entries, in runs that leave every remainder of eight rows."""
    random = np.random.default_rng(4)
    offsets = [np.sort(random.choice(300, 1 + run % 27, replace=False)) for run in range(200)]
    rows = [first for run, first in enumerate(offsets) for _ in range(8 + run % 31)]
    indices = np.concatenate([row + first for row, first in enumerate(rows)])
    indptr, values = np.cumsum([0, *map(len, rows)]), random.integers(1, 4, len(indices))
    return sp.csr_array((values.astype(np.float32), indices, indptr))


def pruned_layer():
    """It has empty rows, ends in a part of a panel, and suits panels on up to 32 threads."""
    return with_row_lengths(np.arange(1100) % 11 * 40, 531)


def some_long_rows():
    return with_row_lengths(np.tile([0, 3, 2500, 0, 40, 9000, 0], 5), 20_000)
