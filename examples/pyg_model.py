"""Classify the nodes of a graph with a PyG model whose layers come from msparse.

python examples/pyg_model.py [--nodes N] [--epochs N] [--device cuda]
"""

import argparse
from types import ModuleType

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

from msparse.interop import pyg  # in place of torch_geometric.nn

FEATURES, HIDDEN, HEADS, CLASSES, DEGREE = 64, 64, 4, 8, 10


class Network(torch.nn.Module):
    def __init__(self, layers: ModuleType) -> None:
        super().__init__()
        self.smooth = layers.GCNConv(FEATURES, HIDDEN)
        self.attend = layers.GATConv(HIDDEN, HIDDEN // HEADS, heads=HEADS)
        self.classify = layers.SAGEConv(HIDDEN, CLASSES)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        x = self.smooth(x, edge_index).relu()
        x = self.attend(x, edge_index).relu()
        return self.classify(x, edge_index)


def generated_graph(nodes: int) -> Data:
    """A node's features hint at its class, and most of its edges stay within that class."""
    torch.manual_seed(0)
    labels, edges = torch.arange(nodes) % CLASSES, DEGREE * nodes
    sources, anywhere = torch.randint(nodes, (2, edges))
    classmates = torch.randint(nodes // CLASSES, (edges,)) * CLASSES + labels[sources]
    targets = torch.where(torch.rand(edges) < 0.7, classmates, anywhere)
    x = torch.randn(nodes, FEATURES) + 0.2 * torch.randn(CLASSES, FEATURES)[labels]
    is_known = torch.rand(nodes) < 0.3
    return Data(x, torch.stack([sources, targets]), y=labels, train_mask=is_known)


def train(graph: Data, epochs: int, layers: ModuleType = pyg) -> tuple[float, float]:
    """The last loss, and the accuracy on the nodes whose classes were hidden."""
    torch.manual_seed(0)
    network, known = Network(layers).to(graph.x.device), graph.train_mask
    optimizer = torch.optim.Adam(network.parameters(), lr=0.005)
    for _ in range(epochs):
        optimizer.zero_grad()
        loss = cross_entropy(network(graph.x, graph.edge_index)[known], graph.y[known])
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        is_right = network(graph.x, graph.edge_index).argmax(1) == graph.y
    return loss.item(), is_right[~known].float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.nodes < CLASSES or options.epochs < 1:
        parser.error(f"it takes at least {CLASSES} nodes and one epoch")
    loss, accuracy = train(generated_graph(options.nodes).to(options.device), options.epochs)
    print(f"loss {loss:.3f}, accuracy on hidden classes {accuracy:.0%}")
