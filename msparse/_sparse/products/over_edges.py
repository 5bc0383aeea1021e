"""Sums over a graph's edges that no product gives. An entry (target, source) is an edge.

Features are contiguous, with a row for each node. An item of a step is a `span` of a row: on the
CPU all of it, for vector instructions, and on a GPU one place, so that threads read neighbours.
"""

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.plans import planned
from msparse._core.patterns.pattern import Pattern
from msparse._core.patterns.rearrange import Part


@planned
def _edges_at(graph: Pattern, axis: int) -> Part:
    """A row for each target, or on axis 1 each source, of its edges' other ends and numbers."""
    own, other = graph.coordinates()[axis], graph.coordinates()[1 - axis]
    indptr, edges = graph.kernels.sort_by_key(own, graph.shape[axis])
    return Part(CSRIndex(indptr, graph.kernels.gather(other, edges), graph.shape[1 - axis]), edges)


def _launch(graph: Pattern, csr: CSRIndex, width: int) -> tuple[int, Array | None, int, int, int]:
    """The arguments of `for_each`, and then the `width` and the `span` of a step."""
    is_whole = graph.device is CPU
    count, span = (csr.rows, width) if is_whole else (csr.rows * width, 1)
    return count, csr.indptr if is_whole else None, csr.nnz * width // 2, width, span


def tied_gradient(graph: Pattern, x: Array, extremes: Array, gradient: Array) -> Array:
    """That of `x`, if the edges whose sources equal a target's extreme share its `gradient`.

    As in PyTorch's `scatter_reduce`, an extreme of 0 also ties with the 0 that it replaced.
    """
    kernels, width = graph.kernels, x.shape[1]

    def add_where_equal(axis: int, own: Array, other: Array, terms: Array, out: Array) -> Array:
        csr = _edges_at(graph, axis).csr
        vectors = (it.reshape(-1) for it in (own, other, terms, out))
        has_terms = int(axis == 1)
        launch = _launch(graph, csr, width)
        kernels.for_each(_add_where_equal, *launch, csr.indptr, csr.indices, has_terms, *vectors)
        return out

    ties = add_where_equal(0, extremes, x, x, (extremes == 0).astype(x.dtype))
    shares = kernels.xp.divide(gradient, ties, out=ties)
    return add_where_equal(1, x, extremes, shares, kernels.zeros(x.shape, x.dtype))


def _add_where_equal(
    item: int,
    width: int,
    span: int,
    indptr: Array,
    ends: Array,
    has_terms: int,
    own: Array,
    other: Array,
    terms: Array,
    out: Array,
) -> None:
    """Add a term, or else 1, for each edge whose other end has the same number."""
    first = item * span
    node, channel = divmod(first, width)
    for entry in range(indptr[node], indptr[node + 1]):
        start = ends[entry] * width + channel
        if has_terms:
            for k in range(span):
                out[first + k] += (own[first + k] == other[start + k]) * terms[start + k]
        else:
            for k in range(span):
                out[first + k] += own[first + k] == other[start + k]


def rectified_scores(
    graph: Pattern, left: Array, right: Array, weights: Array, slope: float
) -> Array:
    """`(leaky_relu(left[target] + right[source], slope) * weights).sum(-1)`, for each head."""
    heads, channels = weights.shape
    out = graph.kernels.empty((graph.nnz, heads), left.dtype)
    vectors = (it.reshape(-1) for it in (left, right, weights, out))
    operands = heads, channels, left.dtype.type(slope), *graph.coordinates(), *vectors
    graph.kernels.for_each(_score_edge, graph.nnz, None, graph.nnz * weights.size, *operands)
    return out


def _score_edge(
    edge: int,
    heads: int,
    channels: int,
    slope: float,
    targets: Array,
    sources: Array,
    left: Array,
    right: Array,
    weights: Array,
    out: Array,
) -> None:
    own, other = targets[edge] * heads * channels, sources[edge] * heads * channels
    for head in range(heads):
        score = slope - slope
        for k in range(head * channels, (head + 1) * channels):
            total = left[own + k] + right[other + k]
            score += weights[k] * (max(total, total - total) + slope * min(total, total - total))
        out[edge * heads + head] = score


def summed_slopes(
    graph: Pattern, own: Array, other: Array, gradient: Array, slope: float, axis: int
) -> Array:
    """For each node on that axis, its edges' sum of `gradient` times the rectifier's slope."""
    (csr, edges), (_, heads, channels) = _edges_at(graph, axis), own.shape
    out = graph.kernels.zeros(own.shape, own.dtype)
    vectors = (it.reshape(-1) for it in (own, other, gradient, out))
    operands = channels, own.dtype.type(slope), csr.indptr, csr.indices, edges, *vectors
    graph.kernels.for_each(_add_slopes, *_launch(graph, csr, heads), *operands)
    return out


def _add_slopes(
    item: int,
    heads: int,
    span: int,
    channels: int,
    slope: float,
    indptr: Array,
    ends: Array,
    edges: Array,
    own: Array,
    other: Array,
    gradient: Array,
    out: Array,
) -> None:
    node, first_head = divmod(item * span, heads)
    for entry in range(indptr[node], indptr[node + 1]):
        for head in range(first_head, first_head + span):
            first, start = (node * heads + head) * channels, (ends[entry] * heads + head) * channels
            rising = gradient[edges[entry] * heads + head]
            falling = rising * slope
            for k in range(channels):
                out[first + k] += rising if own[first + k] + other[start + k] > 0 else falling
