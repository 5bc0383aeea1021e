"""Textbook NumPy versions of the operations that neither NumPy nor SciPy has."""

from collections.abc import Sequence

import numpy as np

Lookup = tuple[np.ndarray, np.ndarray]  # the ids of rows, and a gradient for each
OPTIMIZERS = {"SGD": {"momentum": 0.9}, "Adagrad": {}, "Adam": {}}  # and their other options


def among_largest(dense: np.ndarray, stored: np.ndarray, k: int) -> np.ndarray:
    """Whether each element is one of the `k` largest that its row stores. The first wins a tie."""
    own, rival = dense[..., None], dense[..., None, :]
    beats = (rival > own) | ((rival == own) & np.tri(dense.shape[-1], k=-1, dtype=bool))
    return stored & ((beats & stored[..., None, :]).sum(-1) < k)


def incomplete_product(dense: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """L @ U, from a Gaussian elimination that drops whatever falls outside `stored`."""
    factors = dense * stored
    for pivot in range(len(factors)):
        rest = slice(pivot + 1, None)
        factors[rest, pivot] /= factors[pivot, pivot]
        update = np.outer(factors[rest, pivot], factors[pivot, rest])
        factors[rest, rest] -= update * stored[rest, rest]
    return (np.tril(factors, -1) + np.eye(len(factors))) @ np.triu(factors)


def added_rows(table: np.ndarray, ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    total = table.copy()
    np.add.at(total, ids, rows)
    return total


def descent(
    optimizer: str, like: np.ndarray, lookups: Sequence[Lookup], is_lazy: bool
) -> np.ndarray:
    """How far a step for each lookup moves a table, at a rate of 1. Lazy steps skip other rows."""
    total, means, squares = np.zeros((3, *like.shape))
    for count, (ids, slopes) in enumerate(lookups, 1):
        rows = np.unique(ids) if is_lazy else slice(None)
        slope = added_rows(np.zeros(like.shape), ids, slopes)[rows]
        if optimizer == "SGD":
            means[rows] = 0.9 * means[rows] + slope
            total[rows] += means[rows]
        elif optimizer == "Adagrad":
            squares[rows] += slope**2
            total[rows] += slope / (np.sqrt(squares[rows]) + 1e-10)
        else:
            means[rows] = 0.9 * means[rows] + 0.1 * slope
            squares[rows] = 0.999 * squares[rows] + 0.001 * slope**2
            spread = np.sqrt(squares[rows] / (1 - 0.999**count))
            total[rows] += means[rows] / (1 - 0.9**count) / (spread + 1e-8)
    return total


def dense_attention(
    query: np.ndarray, key: np.ndarray, value: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """In float64. A query that has `seen` no key gives zeros."""
    scores = query.astype(float) @ key.swapaxes(-1, -2) / np.sqrt(query.shape[-1] or 1)
    scores = np.where(seen, scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1) @ value
