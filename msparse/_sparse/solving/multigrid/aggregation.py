"""Finding a matrix's strong connections, and grouping its nodes along them into aggregates.

A *node* is a block of neighbouring rows. Strength is judged within each node, so a soft material
depends on a stiff one beside it, but never ties two stiff ones together.
"""

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import bool_
from msparse._base.steps import Step
from msparse._core.backends import kernels_of
from msparse._sparse.products.times_sparse import Factor

_LEAST_SHARE, _MOST_SHARE = 0.25, 0.6  # of a node's strongest connection, for another to be strong
_DOMINANCE = 5.0  # the smoother alone solves for a node whose own entries outweigh the others so
_OUT, _ROOT = 0, 0xFFFFFFFF  # a node's key, once it is decided. Others are positive as int32


def strong_entries(A: Factor, block: int, weights: Array, is_signed: bool) -> Array:
    """A mask that also has each node's own entries. Each is weighted by its row and its column.

    If it `is_signed`, only a negative entry can be strong.
    """
    csr, kernels = A.csr, kernels_of(A.values)
    is_strong, starts = kernels.empty((csr.nnz,), bool_), kernels.contiguous(csr.indptr[::block])
    operands = csr.indptr, csr.indices, A.values, weights, block, int(is_signed), is_strong
    kernels.for_each(_mark_strong, len(starts) - 1, starts, 4 * csr.nnz, *operands)
    return is_strong


def _mark_strong(
    node: int,
    indptr: Array,
    columns: Array,
    values: Array,
    weights: Array,
    block: int,
    is_signed: int,
    is_strong: Array,
) -> None:
    first = node * block
    strongest = own = others = positive = 0.0
    for row in range(first, first + block):
        for entry in range(indptr[row], indptr[row + 1]):
            term = weights[row].conjugate() * values[entry] * weights[columns[entry]]
            size = abs(term.real) + abs(term.imag)
            if np.uint64(columns[entry] - first) < np.uint64(block):
                own += size
            else:
                strength = -term.real if is_signed else size
                strongest, others = max(strongest, strength), others + size
                positive += max(-strength, 0.0)
    # In stretched elements, positive entries cancel negative ones that would seem strong.
    least = max(_LEAST_SHARE * strongest, min(positive, _MOST_SHARE * strongest))
    if strongest == 0 or _DOMINANCE * others < own:
        least = np.inf
    for row in range(first, first + block):
        for entry in range(indptr[row], indptr[row + 1]):
            term = weights[row].conjugate() * values[entry] * weights[columns[entry]]
            strength = -term.real if is_signed else abs(term.real) + abs(term.imag)
            is_own = np.uint64(columns[entry] - first) < np.uint64(block)
            is_strong[entry] = is_own | (strength >= least)


def aggregates_of(graph: CSRIndex) -> tuple[Array, int]:
    """Each node's aggregate, and their number. A node with no neighbour has that number instead.

    The *roots* are a maximal set of nodes that lie three steps apart, chosen in rounds by fixed,
    scattered keys. So the order in which threads take the nodes changes nothing.
    """
    kernels, shape = kernels_of(graph.indices), (graph.rows,)

    def for_each_node(step: Step, *operands: object) -> None:
        launch = graph.rows, graph.indptr, graph.nnz + graph.rows
        kernels.for_each(step, *launch, graph.indptr, graph.indices, *operands)

    keys, nearest = (kernels.empty(shape, np.dtype(np.uint32)) for _ in range(2))
    for_each_node(_draw_key, keys, nearest)
    while keys.view(np.int32).max() > 0:
        for_each_node(_find_nearest_key, keys, nearest)
        for_each_node(_decide, nearest, keys)
    roots = kernels.true_positions(keys == _ROOT)
    count, dtype = len(roots), position_dtype(graph.rows)
    aggregates = kernels.xp.full(shape, count, dtype)
    aggregates[roots] = kernels.xp.arange(count, dtype=dtype)
    for _ in range(2):
        before, aggregates = aggregates, kernels.empty(shape, dtype)
        for_each_node(_join_neighbours, before, count, aggregates)
    return aggregates, count


def _draw_key(node: int, indptr: Array, neighbours: Array, keys: Array, nearest: Array) -> None:
    key = _OUT
    for entry in range(indptr[node], indptr[node + 1]):
        if neighbours[entry] != node:
            # Steps of the golden ratio pack a grid evenly. But where they rise along a line,
            # each root would take a round, so they give only the first five bits.
            spread = node * 0x61C88647 & 0xFFFFFFFF
            noise = (spread ^ spread >> 15) * 0x2C1B3C6D & 0xFFFFFFFF
            key = 1 + (spread >> 27 << 25 | noise >> 7)
            break
    keys[node] = nearest[node] = key


def _find_nearest_key(
    node: int, indptr: Array, neighbours: Array, keys: Array, nearest: Array
) -> None:
    """The highest key within one step. Once that is a decided one, it stays."""
    if np.int32(nearest[node]) > 0:
        highest = keys[node]
        for entry in range(indptr[node], indptr[node + 1]):
            highest = max(highest, keys[neighbours[entry]])
        nearest[node] = highest


def _decide(node: int, indptr: Array, neighbours: Array, nearest: Array, keys: Array) -> None:
    """A node is out if a root lies within two steps, and a root if no higher key does."""
    if np.int32(keys[node]) > 0:
        highest = nearest[node]
        for entry in range(indptr[node], indptr[node + 1]):
            highest = max(highest, nearest[neighbours[entry]])
        if highest == _ROOT:
            keys[node] = _OUT
        elif highest == keys[node]:
            keys[node] = _ROOT


def _join_neighbours(
    node: int, indptr: Array, neighbours: Array, before: Array, none: int, aggregates: Array
) -> None:
    """A node with no aggregate joins the one that wins a majority vote among its neighbours."""
    chosen, lead = before[node], 0
    if chosen == none:
        for entry in range(indptr[node], indptr[node + 1]):
            offered = before[neighbours[entry]]
            counts = offered != none
            chosen = offered if counts & (lead == 0) else chosen
            lead += counts * (1 if offered == chosen else -1)
    aggregates[node] = chosen
