"""Finite-difference cases for elementwise arithmetic on sparse tensors."""

import operator

from cases.sparse import FORMATS, maker, unary, with_dense
from support.gradients import Case, numbers

from msparse import ops, sparse


def binary(name, function, formats, *scalars, shape=(3, 4), **options):
    left, left_values = maker(formats[0], shape, **options)
    right, right_values = maker(formats[1], shape, seed=1, **options)
    return Case(
        f"{formats[0]} {name} {formats[1]} {options}",
        lambda a, b, *rest: function(left(a), right(b), *rest).values,
        [left_values, right_values, *scalars],
    )


PAIRS = [("csr", "csr"), ("coo", "row"), ("row", "csr"), ("row", "row")]
WITH_DENSE = {
    "*": lambda A, x: (A * x).values,
    "/": lambda A, x: (A / x).values,
}

CASES = [
    *(
        binary(function.__name__, function, formats)
        for function in (operator.add, operator.sub, operator.mul)
        for formats in PAIRS
    ),
    binary("mul", operator.mul, ("coo", "csr"), imaginary=True),
    binary("sub", operator.sub, ("csr", "coo"), shape=(3, 4, 2), dense_axes=1),
    binary("divide", sparse.divide, ("csr", "coo"), shape=(1, 2)),
    binary("scaled add", ops.csr_add, ("csr", "csr"), numbers(), numbers(1)),
    binary("add above", lambda A, B: A.add(B, 1.5), ("coo", "coo")),
    *(unary("shared pattern", lambda A: (A * A - -A).values, format) for format in FORMATS),
    *(
        with_dense(name, function, format, (3, 4), shape)
        for name, function in WITH_DENSE.items()
        for format in ("csr", "row")
        for shape in [(3, 4), (3, 1), (4,), (1, 1), ()]
    ),
    with_dense("+", operator.add, "coo", (3, 4), (3, 4)),
    with_dense("subtracted from", lambda A, x: x - A, "csr", (3, 4), (3, 4)),
    Case(
        "csr_gather",
        lambda x: ops.csr_gather([0, 3, 4], [2, 0, 2, 1], x, (2, 3)),
        [numbers(2, 3)],
    ),
]
