"""Train Kipf and Welling's two-layer graph convolutional network, in msparse alone.

python examples/gcn.py [DIR]

DIR holds Cora as cora.npz, cora_features.npz and cora_labels.npy, in the Planetoid node order.
Without it, a graph is generated.
"""

from node_classification import Graph, dropout, glorot, run, show_progress, training_loss

import msparse as ms

HIDDEN = 16
DROPOUT = 0.5
LEARNING_RATE = 0.01
WEIGHT_DECAY = 5e-4


def predict(graph: Graph, weights: list[ms.Tensor], rate: float = 0) -> ms.Tensor:
    features = graph.features.with_values(dropout(graph.features.values, rate))
    hidden = ms.relu(graph.adjacency @ (features @ weights[0]))
    return graph.adjacency @ (dropout(hidden, rate) @ weights[1])


def train(graph: Graph, seed: int, epochs: int) -> ms.Tensor:
    """Each node's class scores after the last epoch."""
    ms.manual_seed(seed)
    device, classes = graph.labels.device, graph.labels.max().item() + 1
    shapes = (graph.features.shape[1], HIDDEN), (HIDDEN, classes)
    weights = [glorot(*shape, device=device) for shape in shapes]
    groups = [{"params": weights[0], "weight_decay": WEIGHT_DECAY}, {"params": weights[1]}]
    optimizer = ms.optim.Adam(groups, LEARNING_RATE)
    for epoch in range(1, epochs + 1):
        loss = training_loss(predict(graph, weights, DROPOUT), graph.labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        show_progress(seed, epoch, epochs, loss)
    with ms.no_grad():
        return predict(graph, weights)


if __name__ == "__main__":
    run("Train a graph convolutional network.", train)
