"""A forecast of what SuperLU would make of a pattern, at the cost of a few passes over it.

The factors are dominated by dense blocks, as wide as the sets of unknowns that cut the graph in
two. The queue of a breadth-first search is such a set. On meshes, the forecast is good to a factor
of about three. It overrates graphs with hubs.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from msparse._base.csr_index import CSRIndex
from msparse._base.imports import scipy
from msparse._base.plans import planned

# These are fitted to meshes in two and three dimensions.
_ENTRIES_PER_SQUARE, _OPERATIONS_PER_CUBE, _USUAL_LENGTH = 3, 8, 5
_FEW_OPERATIONS = 1000  # for each entry, below which a closer look would cost more than it saves
_SHORT_ROW = 4  # eliminating a row of so many entries adds no more than it removes
_LEAST_PEELED = 1 / 30  # the share of the rows that a round of `_peeled` must remove


class Fill(NamedTuple):
    entries: float  # of both factors
    operations: float  # in their dense blocks


@planned
def forecast(matrix: CSRIndex) -> Fill:
    graph = _graph(matrix)
    is_sparse = np.diff(graph.indptr) <= _dense_length(matrix.rows)
    if dense := np.count_nonzero(~is_sparse):  # they go last, and widen every block
        graph = graph[is_sparse][:, is_sparse]
    length = graph.nnz / max(graph.shape[0], 1) or 1
    width, blocks = _separators(graph)
    if blocks * width**3 > _FEW_OPERATIONS * length * matrix.nnz:
        core = _peeled(graph)
        width, blocks = (width, blocks) if core is graph else _separators(core)
    width += int(dense)
    entries = sparse_entries(matrix, width) + _ENTRIES_PER_SQUARE * blocks * width**2
    return Fill(entries, _OPERATIONS_PER_CUBE * blocks * width**3 / length)


def sparse_entries(matrix: CSRIndex, width: float) -> float:
    """The entries of the factors that lie outside the widest blocks. Long rows fill in less."""
    return matrix.nnz * math.log2(2 + _USUAL_LENGTH * width * matrix.rows / (matrix.nnz or 1))


@planned
def has_dense_lines(matrix: CSRIndex) -> bool:
    """Whether a row or a column is so long that ordering by minimum degree takes quadratic time."""
    longest = max(np.diff(matrix.indptr).max(), np.bincount(matrix.indices, minlength=1).max())
    return bool(longest > _dense_length(matrix.rows))


def _dense_length(size: int) -> float:
    return 10 * math.sqrt(size)  # as in COLAMD


def _graph(matrix: CSRIndex) -> Any:
    """The pattern of `A + A.T + I`, or if the rows seem shuffled, of rows and columns apart."""
    parts = np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr
    links = scipy.sparse.csr_array(parts, shape=(matrix.rows, matrix.rows))
    graph, on_diagonal = links + links.T, np.count_nonzero(links.diagonal())
    if 2 * on_diagonal < matrix.rows and graph.nnz > 1.5 * links.nnz:
        graph = scipy.sparse.block_array([[None, links], [links.T, None]], format="csr")
    if on_diagonal < matrix.rows:
        graph += scipy.sparse.eye_array(graph.shape[0], dtype=bool, format="csr")
    return graph


def _separators(graph: Any) -> tuple[float, float]:
    """The mean width of a search of the largest component, and how many such cubes it fills."""
    if not (size := graph.shape[0]):
        return 0, 1
    # SciPy would convert any other values, although it reads none.
    graph = scipy.sparse.csr_array((np.empty(graph.nnz), graph.indices, graph.indptr), graph.shape)
    search = scipy.csgraph.breadth_first_order
    order = search(graph, 0, return_predecessors=False)
    if 2 * len(order) < size:
        _, labels = scipy.csgraph.connected_components(graph, connection="strong")
        largest = np.bincount(labels, np.diff(graph.indptr)).argmax()
        order = search(graph, np.argmax(labels == largest), return_predecessors=False)
    order, parents = search(graph, order[-1])  # a search from the rim has narrower levels
    found = 1 + np.bincount(parents[order[1:]], minlength=size)[order].cumsum()
    queued = found - np.arange(len(order))
    width = float(queued.mean())
    cube = int(found[np.argmax(queued >= width)])
    return width, graph.nnz / int(np.diff(graph.indptr)[order].sum()) * len(order) / cube


def _peeled(graph: Any) -> Any:
    """What is left once short rows are eliminated. A tree looks wide, but leaves nothing."""
    random = np.random.default_rng(0)
    while size := graph.shape[0]:
        is_short = np.diff(graph.indptr) <= _SHORT_ROW
        if is_short.sum() < _LEAST_PEELED * size:
            break
        ranks = np.where(is_short, random.random(size), np.inf)
        least_nearby = np.minimum.reduceat(ranks[graph.indices], graph.indptr[:-1])
        is_chosen = is_short & (ranks == least_nearby)
        if is_chosen.sum() < _LEAST_PEELED * size:
            break
        rest = graph[~is_chosen]
        links = rest[:, is_chosen]
        graph = rest[:, ~is_chosen] + links @ links.T
    return graph
