"""Finite-difference cases for functions of stored values, softmax and changes of sparse axes."""

from functools import partial

from cases.sparse import FORMATS, unary
from support.gradients import Case, numbers

import msparse as ms
from msparse.sparse.nn import functional

ANALYTIC = ["acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "expm1", "inv", "sinh"]


def on_row(name, function, values):
    def of_values(tensor):
        count = len(values)
        row = ms.CSRTensor([0, count], list(range(count)), tensor, (1, count))
        return function(row).values

    return Case(f"sparse {name} {values.dtype}", of_values, [values])


def analytic(name, imaginary):
    low, high = (1.1, 3) if name == "acosh" and not imaginary else (-0.9, 0.9)
    values = numbers(6, low=low, high=high, imaginary=imaginary)
    return on_row(name, getattr(ms.ops, f"csr_{name}"), values)


def softmax_case(format, axis, dense_axes=0):
    def normalized(x):
        return functional.softmax(x, axis).values

    name = f"softmax along {axis} with {dense_axes} dense axes"
    return unary(name, normalized, format, (2, 3, 2), count=12, dense_axes=dense_axes)


REAL = {
    "deg2rad": ms.sparse.deg2rad,
    "rad2deg": ms.sparse.rad2deg,
    "softsign": ms.ops.csr_softsign,
    "relu6": functional.relu6,
    "leaky_relu": partial(functional.leaky_relu, negative_slope=0.2),
    "pow": partial(ms.sparse.pow, factor=3),
}

CASES = [
    *(analytic(name, imaginary) for name in ANALYTIC for imaginary in (False, True)),
    *(on_row(name, function, numbers(20, low=-4, high=9)) for name, function in REAL.items()),
    *(softmax_case(format, axis) for format in FORMATS for axis in (0, -1)),
    softmax_case("csr", -1, dense_axes=1),
    softmax_case("coo", 0, dense_axes=1),
    unary("into blocks", lambda x: x.to_sparse_coo(1).values, "csr", (2, 3, 2)),
    unary("out of blocks", lambda x: x.to_sparse_coo(2).values, "row", (2, 3, 2)),
    Case("dense into blocks", lambda x: x.to_sparse_coo(2).values, [numbers(2, 3, 2)]),
]
