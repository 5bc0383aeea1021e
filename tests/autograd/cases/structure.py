"""Finite-difference cases for indexing, reshaping, stacking and statistics."""

from cases.sparse import FORMATS, unary
from support.gradients import Case, numbers

from msparse import sparse

NOTHING = sparse.random(3, 100_000, density=0)
FUNCTIONS = {
    "rows": lambda A: A[[2, 0, 2]].values,
    "columns": lambda A: A[1:, [3, 1, 3, 2]].values,
    "paired elements": lambda A: A[[[0], [2], [2]], [[0, 1], [2, 3], [2, 1]]],
    "diagonal": lambda A: A.diagonal(1),
    "reshape": lambda A: sparse.reshape(A, [2, 6]).values,
    "sparse sum": lambda A: sparse.sum(A, 0).values,
    "hstack": lambda A: sparse.hstack([A, A]).values,
    "mean": lambda A: A.mean(0),
    "sum to mostly empty cells": lambda A: sparse.hstack([A, NOTHING.to(A)]).sum(0)[:, :5],
    "var": lambda A: A.var(1),
    "max": lambda A: A.max(1),
    "min": lambda A: A.min(0),
}

CASES = [
    *(unary(name, function, format) for name, function in FUNCTIONS.items() for format in FORMATS),
    unary("complex var", lambda A: A.var(0), "csr", imaginary=True),
    unary("permute", lambda A: sparse.transpose(A, [2, 0, 1]).values, "coo", (2, 3, 2)),
    Case(
        "diags",
        lambda main, above: sparse.diags([main, above], [0, 1]).values,
        [numbers(3), numbers(1)],
    ),
]
