"""Edge lists as operators take them, prepared once for all the layers and steps that share one."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from msparse._base.imports import import_extra
from msparse._core.patterns.validation import checked_edges
from msparse._exchange.torch_tensors import array_of
from msparse.interop.torch._library import Tensor, is_traced, torch
from msparse.interop.torch._memory import remembered
from msparse.interop.torch._patterns import Indices, lent_indices

if TYPE_CHECKING:
    import torch_geometric as pyg
else:
    pyg = import_extra("torch_geometric", "pyg")

_Rewrite = Callable[..., tuple[Tensor, Tensor | None]]


class Graph(NamedTuple):
    """A matrix with an entry (target, source) for each edge, in the order of the edge list."""

    indices: Indices
    weights: Tensor | None


def graph_of(
    edge_index: Tensor,
    weights: Tensor | None,
    shape: tuple[int, int],
    flow: str,
    rewrite: _Rewrite | None = None,
    *options: Hashable,
) -> Graph:
    """The graph of these edges, or of those that `rewrite(edge_index, weights, *options)` gives."""
    constants = shape, flow, rewrite, *(options if rewrite else ())
    if is_traced():
        edges, weights = (
            rewrite(edge_index, weights, *options) if rewrite else (edge_index, weights)
        )
        return Graph(Indices(*_oriented(edges, flow), shape, "edges"), weights)
    graph = remembered(_prepared, [edge_index], *constants)
    if weights is None:
        return graph
    if rewrite is None:
        return graph._replace(weights=weights)
    if weights.requires_grad or weights.dtype is torch.bfloat16:
        return graph._replace(weights=rewrite(edge_index, weights, *options)[1])
    rewritten = remembered(_rewritten_weights, [edge_index, weights], rewrite, *options)
    return graph._replace(weights=rewritten)


def _oriented(edge_index: Tensor, flow: str) -> tuple[Tensor, Tensor]:
    first, second = edge_index.unbind()
    return (second, first) if flow == "source_to_target" else (first, second)


# Tensors made in inference mode could not serve a later training step.
@torch.inference_mode(False)
def _prepared(
    edge_index: Tensor,
    shape: tuple[int, int],
    flow: str,
    rewrite: _Rewrite | None,
    *options: Hashable,
) -> Graph:
    edges, weights = rewrite(edge_index, None, *options) if rewrite else (edge_index, None)
    ends = (array_of(each, "edge_index") for each in _oriented(edges, flow))
    return Graph(lent_indices(checked_edges(*ends, shape), "edges"), weights)


@torch.inference_mode(False)
def _rewritten_weights(
    edge_index: Tensor, weights: Tensor, rewrite: _Rewrite, *options: Hashable
) -> Tensor:
    return rewrite(edge_index, weights, *options)[1]
