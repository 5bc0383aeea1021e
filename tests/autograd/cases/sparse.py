"""Finite-difference cases for sparse tensors. Patterns are unsorted and have duplicates."""

import itertools

import numpy as np
from support import Entries
from support.gradients import Case, numbers

import msparse as ms

FORMATS = ["csr", "coo", "row"]


def maker(format, shape, count=7, dense_axes=0, seed=0, imaginary=False):
    """A function from values to a sparse tensor, and values for it."""
    sparse_shape = shape[: 1 if format == "row" else len(shape) - dense_axes]
    positions = np.random.default_rng(seed).integers(0, sparse_shape, (count, len(sparse_shape)))
    if format == "csr":
        positions = positions[np.lexsort(positions.T[-2::-1])]
    values = numbers(count, *shape[len(sparse_shape) :], seed=seed, imaginary=imaginary)
    template = Entries(format, positions, values, shape)
    return (lambda tensor: template.on(tensor.device).with_values(tensor)), values


def unary(name, function, format, shape=(3, 4), **options):
    make, values = maker(format, shape, **options)
    return Case(f"{format} {name}", lambda tensor: function(make(tensor)), [values])


def with_dense(name, function, format, shape, dense_shape, imaginary=False):
    make, values = maker(format, shape, imaginary=imaginary)
    inputs = [values, numbers(*dense_shape, seed=1, imaginary=imaginary)]
    return Case(f"{format} {name} {shape} {dense_shape}", lambda v, x: function(make(v), x), inputs)


def with_sparse(formats, left_shape, right_shape, imaginary=False):
    left, left_values = maker(formats[0], left_shape, imaginary=imaginary)
    right, right_values = maker(formats[1], right_shape, seed=1, imaginary=imaginary)
    name = f"{' @ '.join(formats)} {left_shape} {right_shape}"
    return Case(name, lambda a, b: (left(a) @ right(b)).values, [left_values, right_values])


def added_into(sparse, dense):
    return dense.clone().sub_(sparse, alpha=0.5)


UNARY = {
    "to_dense": lambda A: A.to_dense(),
    "to_csr": lambda A: A.to_csr().values,
    "to_coo": lambda A: A.to_coo().values,
    "coalesce": lambda A: A.coalesce().values,
    "eliminate_zeros": lambda A: A.eliminate_zeros().values,
    "T": lambda A: A.T.values,
    "abs": lambda A: A.abs().values,
    "astype": lambda A: A.astype(ms.complex128).values,
    "scaled": lambda A: (-2.5 * A).values,
    "to the CPU": lambda A: A.to("cpu").values,
    "optimize": lambda A: A.optimize().mv([1, 2, 3, 4]),
    "sum": lambda A: A.sum(),
    "row sums": lambda A: A.sum(1),
    "column sums": lambda A: A.sum(0, keepdims=False),
}
DENSE_SHAPES = [
    ((3, 4), (4,)),
    ((3, 4), (4, 1)),
    ((3, 4), (4, 5)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (2, 4, 2)),
    ((2, 1, 3, 4), (3, 4, 2)),
    ((3, 4), (2, 2, 4, 2)),
    ((3, 4), (4, 0)),
]
SPARSE_SHAPES = [((2, 3, 2), (2, 2, 3)), ((2, 3, 2), (2, 3)), ((2, 1, 3, 2), (2, 2, 3))]

CASES = [unary(name, UNARY[name], format) for name in UNARY for format in FORMATS]
CASES += [
    unary(f"hybrid {name}", UNARY[name], "csr", (2, 3, 4, 2), dense_axes=1)
    for name in ("to_dense", "T", "sum", "row sums")
]
CASES += [
    unary("sum along a dense axis", lambda A: A.sum((0, 2)), "coo", (3, 4, 2), dense_axes=1),
    unary("complex abs", UNARY["abs"], "coo", imaginary=True),
    Case("dense to_csr", lambda x: x.to_csr().values, [numbers(2, 2, 3)]),
    Case("dense to_coo", lambda x: x.to_coo().values, [numbers(2, 3)]),
]
for format in FORMATS:
    CASES += [with_dense("@", lambda A, x: A @ x, format, *shapes) for shapes in DENSE_SHAPES]
    CASES += [
        with_dense("from the left", lambda A, x: x @ A, format, (2, 3, 4), shape)
        for shape in [(3,), (2, 3), (3, 1, 2, 3), (0, 3)]
    ]
    CASES += [
        with_dense("alpha", lambda A, x: A.mm(x, alpha=1 - 2j), format, (3, 4), (4, 2), True),
        with_dense("added into", added_into, format, (3, 4), (3, 4)),
    ]
    CASES += [with_sparse((format, format), *shapes) for shapes in SPARSE_SHAPES]
CASES += [with_sparse(pair, (3, 4), (4, 2)) for pair in itertools.product(FORMATS, repeat=2)]
CASES += [with_sparse(("csr", "csr"), (2, 3), (3, 3), imaginary=True)]
