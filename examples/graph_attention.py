"""Train Veličković and others' two-layer graph attention network, in msparse alone.

python examples/graph_attention.py [DIR]

DIR holds Cora as cora.npz, cora_features.npz and cora_labels.npy, in the Planetoid node order.
Without it, a graph is generated.
"""

from node_classification import Graph, dropout, glorot, run, show_progress, training_loss

import msparse as ms
from msparse.sparse.nn import functional

HEADS = 8
HIDDEN = 8
DROPOUT = 0.6
LEARNING_RATE = 0.005
WEIGHT_DECAY = 5e-4


def attend(links: ms.CSRTensor, nodes: ms.Tensor, scorer: ms.Tensor, rate: float) -> ms.Tensor:
    """For each head, average the neighbours in `nodes` (heads, nodes, width) by learnt weights."""
    as_target, as_source = (nodes @ scorer).chunk(2, dim=2)
    ones = ms.ones_like(as_target)
    # A link's score is the sum of its ends' scores, which is the product (target, 1) . (1, source).
    targets, sources = ms.cat([as_target, ones], dim=2), ms.cat([ones, as_source], dim=2)
    scores = ms.sparse.masked_matmul(targets, sources.transpose(1, 2), links)
    attention = functional.softmax(functional.leaky_relu(scores, 0.2))
    return attention.with_values(dropout(attention.values, rate)).mm(dropout(nodes, rate))


def elu(x: ms.Tensor) -> ms.Tensor:
    return ms.relu(x) + ms.exp(x.clamp(max=0)) - 1


def predict(graph: Graph, weights: list[ms.Tensor], rate: float = 0) -> ms.Tensor:
    first, first_scorer, second, second_scorer = weights
    features = graph.features.with_values(dropout(graph.features.values, rate))
    heads = attend(graph.adjacency, features @ first, first_scorer, rate)
    hidden = elu(heads.transpose(0, 1).flatten(1))
    return attend(graph.adjacency, dropout(hidden, rate) @ second, second_scorer, rate)[0]


def train(graph: Graph, seed: int, epochs: int) -> ms.Tensor:
    """Each node's class scores after the last epoch."""
    ms.manual_seed(seed)
    device, classes = graph.labels.device, graph.labels.max().item() + 1
    shapes = [(HEADS, graph.features.shape[1], HIDDEN), (HEADS, HIDDEN, 2)]
    shapes += [(1, HEADS * HIDDEN, classes), (1, classes, 2)]
    weights = [glorot(*shape, device=device) for shape in shapes]
    optimizer = ms.optim.Adam(weights, LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    for epoch in range(1, epochs + 1):
        loss = training_loss(predict(graph, weights, DROPOUT), graph.labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        show_progress(seed, epoch, epochs, loss)
    with ms.no_grad():
        return predict(graph, weights)


if __name__ == "__main__":
    run("Train a graph attention network.", train)
