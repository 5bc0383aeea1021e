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
    "norm": lambda A: A.norm(3, 1),
    "matrix norm": lambda A: A.norm(1),
    "trace": lambda A: A.trace(),
    "tril": lambda A: sparse.tril(A).values,
    "with_diagonal": lambda A: A.with_diagonal(A.sum(1, keepdims=False)).values,
    "kron": lambda A: sparse.kron(A, A).values,
    "block_array": lambda A: sparse.block_array([[A, None], [A, A]]).values,
    "topk": lambda A: A.topk(1).values,
    "topk_matmul": lambda A: sparse.topk_matmul(A, A.T, 2).values,
    "masked_matmul": lambda A: (
        sparse.masked_matmul(A.T, A, sparse.eye(4, k=1).to(A) + sparse.eye(4).to(A)).values
    ),
    "multiply": lambda A: A.multiply(A[::-1]).values,
    "multiply by a row": lambda A: A.multiply(A[2:]).values,
    "maximum": lambda A: A.maximum(A[::-1] / 2).values,
    "power": lambda A: (A.clone() ** 3).clamp(-0.3, 0.4).values,
    "min-plus": lambda A: A.mm(A.to_dense().T * 1.7, reduce="min", combine="add", empty=3),
    "kept sums": lambda A: A.mv(
        A.sum(0, keepdims=False), reduce="mean", combine="add", duplicates="keep"
    ),
}

CASES = [
    *(unary(name, function, format) for name, function in FUNCTIONS.items() for format in FORMATS),
    unary("complex var", lambda A: A.var(0), "csr", imaginary=True),
    unary("parts", lambda A: (A.real * 2 + A.imag**2).values, "csr", imaginary=True),
    unary("H", lambda A: A.H.values, "coo", imaginary=True),
    unary("imag of a real", lambda A: (A.imag + A).values, "coo"),
    Case(
        "edge weights",
        lambda weights: sparse.from_edge_index([[1, 0, 1], [2, 0, 2]], weights).values,
        [numbers(3)],
    ),
    unary("permute", lambda A: sparse.transpose(A, [2, 0, 1]).values, "coo", (2, 3, 2)),
    Case(
        "diags",
        lambda main, above: sparse.diags([main, above], [0, 1]).values,
        [numbers(3), numbers(1)],
    ),
]
