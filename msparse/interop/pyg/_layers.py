"""The layers. Each leaves to PyG's own code whatever it could not reproduce.

PyG generates a `propagate` for each class from its `_type` comments. Ours start from the generic
one, which explainers need, and repeat those comments, as PyG skips a base class of the same name.
"""

from typing import TypeAlias

from msparse.interop.pyg._coverage import REDUCTIONS, Layer, Size, covered_shape
from msparse.interop.pyg._graphs import Graph, graph_of, pyg
from msparse.interop.torch import _operators
from msparse.interop.torch._library import Tensor, torch

functional = torch.nn.functional
# The features of all nodes, or of the sources and the targets.
_Features: TypeAlias = Tensor | tuple[Tensor, Tensor | None]


class GCNConv(pyg.nn.GCNConv):  # type: ignore[misc]
    """PyG's `GCNConv`. It normalises a graph once for as long as the graph does not change."""

    _cached_edge_index: tuple[Tensor, Tensor | None] | None
    propagate = pyg.nn.MessagePassing.propagate

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        shape = covered_shape(self, pyg.nn.GCNConv, edge_index, (x, x), weights=edge_weight)
        if shape is None:
            return super().forward(x, edge_index, edge_weight)
        options = shape[0], self.improved, self.add_self_loops, self.flow, x.dtype
        rewrite = pyg.nn.conv.gcn_conv.gcn_norm if self.normalize else None
        if rewrite and self.cached:
            if self._cached_edge_index is None:
                self._cached_edge_index = rewrite(edge_index, edge_weight, *options)
            (edge_index, edge_weight), rewrite = self._cached_edge_index, None
        graph = graph_of(edge_index, edge_weight, shape, self.flow, rewrite, *options)
        out = _aggregated(self, graph, self.lin(x))
        return out if self.bias is None else out + self.bias


class SAGEConv(pyg.nn.SAGEConv):  # type: ignore[misc]
    """PyG's `SAGEConv`, with one sparse product in place of a message for each edge."""

    propagate = pyg.nn.MessagePassing.propagate

    # propagate_type: (x: OptPairTensor)
    def forward(self, x: _Features, edge_index: Tensor, size: Size = None) -> Tensor:
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        shape = covered_shape(self, pyg.nn.SAGEConv, edge_index, (sources, targets), size)
        if shape is None:
            return super().forward(x, edge_index, size)
        messages = self.lin(sources).relu() if self.project else sources
        out = self.lin_l(_aggregated(self, graph_of(edge_index, None, shape, self.flow), messages))
        if self.root_weight and targets is not None:
            out = out + self.lin_r(targets)
        return functional.normalize(out, dim=-1) if self.normalize else out


class GATConv(pyg.nn.GATConv):  # type: ignore[misc]
    """PyG's `GATConv`, with a fused softmax and a sparse product that serves all heads."""

    propagate = pyg.nn.MessagePassing.propagate

    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    def forward(
        self,
        x: _Features,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        shape = covered_shape(self, pyg.nn.GATConv, edge_index, (sources, targets), size)
        if shape is None:
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        rewrite = _with_self_loops if self.add_self_loops else None
        graph = graph_of(edge_index, None, shape, self.flow, rewrite, min(shape))
        if rewrite and (return_attention_weights or edge_attr is not None):
            edge_index, edge_attr = rewrite(edge_index, edge_attr, min(shape), self.fill_value)

        messages, scores = self._messages_and_scores(graph, sources, targets, edge_attr)
        scores = functional.leaky_relu(scores, self.negative_slope)
        attention = _operators.edge_softmax(graph.indices, scores)
        attention = functional.dropout(attention, self.dropout, self.training)
        by_head = messages.transpose(0, 1).contiguous()
        heads = _aggregated(self, graph._replace(weights=attention), by_head)
        out = heads.transpose(0, 1).flatten(1) if self.concat else heads.mean(0)
        if self.res is not None and targets is not None:
            out = out + self.res(targets)
        if self.bias is not None:
            out = out + self.bias
        return (out, (edge_index, attention)) if return_attention_weights else out

    def _messages_and_scores(
        self, graph: Graph, sources: Tensor, targets: Tensor | None, edge_attr: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Of shapes (sources, heads, channels) and (edges, heads)."""

        def by_head(linear: torch.nn.Module, features: Tensor) -> Tensor:
            return linear(features).unflatten(1, (self.heads, self.out_channels))

        is_shared = self.lin is not None
        messages = by_head(self.lin if is_shared else self.lin_src, sources)
        # With int32, the backward pass of `index_select` is several times slower.
        rows, columns = graph.indices.rows.long(), graph.indices.columns.long()
        scores = (messages * self.att_src).sum(-1).index_select(0, columns)
        if targets is not None:
            if is_shared and targets is sources:
                queries = messages
            else:
                queries = by_head(self.lin if is_shared else self.lin_dst, targets)
            scores = scores + (queries * self.att_dst).sum(-1).index_select(0, rows)
        if edge_attr is not None and self.lin_edge is not None:
            edges = by_head(self.lin_edge, edge_attr[:, None] if edge_attr.ndim == 1 else edge_attr)
            scores = scores + (edges * self.att_edge).sum(-1)
        return messages, scores


def _with_self_loops(
    edge_index: Tensor,
    edge_attr: Tensor | None,
    nodes: int,
    fill_value: float | str | Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    others = pyg.utils.remove_self_loops(edge_index, edge_attr)
    return pyg.utils.add_self_loops(*others, fill_value, nodes)


def _aggregated(layer: Layer, graph: Graph, x: Tensor) -> Tensor:
    weights = x.new_ones(graph.indices.columns.shape) if graph.weights is None else graph.weights
    return _operators.spmm(graph.indices, weights, x, REDUCTIONS[type(layer.aggr_module)], None)
