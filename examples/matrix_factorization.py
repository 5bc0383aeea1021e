"""Learn an embedding for each user and item, by Bayesian personalised ranking.

python examples/matrix_factorization.py [FILE]

FILE is a matrix with a row for each user and a column for each item. Without it, one is generated.
A batch's gradients are RowTensors, so a step costs the same however long the tables are.
"""

import argparse
from collections.abc import Iterable, Iterator

import numpy as np

import msparse as ms

WIDTH, BATCH, LEARNING_RATE = 64, 4096, 0.02
TASTES, HELD_OUT = 25, 0.05


def generated(users: int, items: int, count: int) -> np.ndarray:
    """Pairs of a user and an item, of which most share one of the tastes that both take in turn."""
    random = np.random.default_rng(0)
    buyers = random.integers(users, size=count)
    bought = random.integers(items // TASTES, size=count) * TASTES + buyers % TASTES
    bought[::10] = random.integers(items, size=len(bought[::10]))
    return np.stack([buyers, bought], axis=1)


def initial_tables(*lengths: int) -> list[np.ndarray]:
    random = np.random.default_rng(1)
    return [(random.random((length, WIDTH), np.float32) - 0.5) / 10 for length in lengths]


def batches(pairs: np.ndarray, items: int, seed: int) -> Iterator[np.ndarray]:
    """An epoch, in three rows: users, an item that each has, and a random item to rank below it."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(pairs))
    for start in range(0, len(pairs), BATCH):
        chosen = pairs[order[start : start + BATCH]]
        yield np.vstack([chosen.T, random.integers(items, size=len(chosen))])


def margins(users: ms.Tensor, items: ms.Tensor, batch: np.ndarray) -> ms.Tensor:
    """By how much each user's own item outscores the random one."""
    user, own, other = (
        ms.index_select(table, 0, ids, sparse_grad=True)
        for table, ids in zip((users, items, items), batch, strict=True)
    )
    return (user * (own - other)).sum(1)


def train(
    users: ms.Tensor, items: ms.Tensor, optimizer: ms.optim.Adam, epoch: Iterable[np.ndarray]
) -> float:
    """The mean loss."""
    losses = []
    for batch in epoch:
        loss = -ms.logsigmoid(margins(users, items, batch)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return float(np.mean(losses))


def main() -> None:
    parser = argparse.ArgumentParser(description="Matrix factorisation with embedding tables.")
    parser.add_argument("file", nargs="?", help="of ratings, as ms.load reads it")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    if options.file:
        ratings = ms.load(options.file).to_coo()
        shape, pairs = ratings.shape, ratings.indices.asnumpy()
    else:
        shape = 20_000, 5000
        pairs = generated(*shape, count=600_000)
    if len(pairs) < 2:
        parser.error("there must be at least two ratings")
    held_out, known = np.split(
        np.random.default_rng(2).permutation(pairs), [int(len(pairs) * HELD_OUT) + 1]
    )

    tables = initial_tables(*shape)
    users, items = (ms.tensor(table, device=options.device, requires_grad=True) for table in tables)
    optimizer = ms.optim.Adam([users, items], LEARNING_RATE)
    for epoch in range(1, options.epochs + 1):
        loss = train(users, items, optimizer, batches(known, len(items), epoch))
        with ms.no_grad():
            tests = ms.cat(
                [margins(users, items, each) for each in batches(held_out, len(items), 0)]
            )
        share = (tests > 0).sum().item() / len(tests)
        print(
            f"epoch {epoch}  loss {loss:.3f}  held-out items that outrank a random one: {share:.0%}"
        )


if __name__ == "__main__":
    main()
