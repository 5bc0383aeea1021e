"""Finite-difference cases for the grouped products."""

from support.gradients import Case, numbers

import msparse as ms


def two_products(a, b, c):
    return ms.cat([product.flatten() for product in ms.grouped_mm([a, b], [b, c.T])])


def two_layers(a, b):
    first, second, _ = ms.grouped_mm([a, b, a], [b, b, b])
    return ms.cat(ms.grouped_mm([first.tanh_(), first, a], [second, b.T, second]))


CASES = [
    Case("grouped_mm of its own results", two_layers, [numbers(2, 3), numbers(3, 3, seed=1)]),
    Case("grouped_mm", two_products, [numbers(2, 3), numbers(3, 4, seed=1), numbers(5, 4, seed=2)]),
    Case("bmm", ms.bmm, [numbers(2, 3, 4), numbers(2, 4, 5, seed=1)]),
    Case(
        "segment_mm",
        lambda x, weights: ms.segment_mm(x, [0, 2, 2, 5], weights),
        [numbers(5, 3), numbers(3, 3, 2, seed=1)],
    ),
]
