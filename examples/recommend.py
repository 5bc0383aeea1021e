"""Recommend items that resemble those a user has, by the cosine of their audiences.

python examples/recommend.py [FILE]

FILE is a matrix with a row for each user and a column for each item. Without it, one is generated.
"""

import argparse

import numpy as np

import msparse as ms
from msparse import sparse

NEIGHBOURS, RECOMMENDATIONS, TASTES = 20, 5, 25


def generated(users: int = 20_000, items: int = 5000) -> ms.CSRTensor:
    """Users and items take the tastes in turn, and most of what a user has is to their taste."""
    random = np.random.default_rng(0)
    buyers = np.arange(users).repeat(30)
    bought = random.integers(items // TASTES, size=len(buyers)) * TASTES + buyers % TASTES
    bought[::5] = random.integers(items, size=len(bought[::5]))
    return sparse.from_edge_index(np.stack([bought, buyers]), shape=(users, items))


def similar_items(ratings: ms.CSRTensor) -> ms.CSRTensor:
    """Each item's nearest others. The matrix of all pairs is never held."""
    unit = ratings / ratings.norm(axis=0).clamp(min=1e-12)
    return sparse.topk_matmul(unit.T, unit, NEIGHBOURS + 1).with_diagonal(0).eliminate_zeros()


def recommendations(ratings: ms.CSRTensor, similar: ms.CSRTensor) -> ms.CSRTensor:
    scores = ratings @ similar
    return (scores - scores.multiply(ratings != 0)).eliminate_zeros().topk(RECOMMENDATIONS)


def main() -> None:
    parser = argparse.ArgumentParser(description="Item-to-item recommendation.")
    parser.add_argument("file", nargs="?", help="of ratings, as ms.load reads it")
    file = parser.parse_args().file
    ratings = ms.load(file).to_csr() if file else generated()
    recommended = recommendations(ratings, similar_items(ratings))
    users, items = recommended.nonzero()
    for user in range(min(3, ratings.shape[0])):
        print(f"user {user}:", *items[users == user].tolist())
    if not file:
        is_suited = users % TASTES == items % TASTES
        print(f"{is_suited.sum().item() / len(users):.0%} suit the user's taste")


if __name__ == "__main__":
    main()
