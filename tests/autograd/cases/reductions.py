import numpy as np
from support.gradients import Case, numbers

import msparse as ms

REAL, COMPLEX = numbers(2, 3, 4), numbers(2, 3, 4, imaginary=True)
OF_ANY_NUMBERS = {
    "sum": lambda x: x.sum((0, 2)),
    "mean": lambda x: x.mean(1, keepdim=True),
    "prod": lambda x: x.prod(1),
    "prod of all": lambda x: x.prod(),
    "var": lambda x: x.var((0, 1)),
    "std": lambda x: x.std(correction=0),
    "logsumexp": lambda x: ms.logsumexp(x, (0, 2)),
    "cumsum": lambda x: x.cumsum(1),
}
OF_REAL_NUMBERS = {
    "max of all": lambda x: x.max(),
    "min": lambda x: x.min(1).values,
    "median of all": lambda x: x.median(),
    "median": lambda x: x.median(2).values,
    "sort": lambda x: x.sort(1, descending=True).values,
    "topk": lambda x: x.topk(2).values,
    "cummax": lambda x: x.cummax(1).values,
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(-1),
}
PRODUCT_SHAPES = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (2, 3, 4)),
    ((5, 2, 3), (3, 4)),
    ((2, 3), (5, 3, 4)),
    ((5, 1, 2, 3), (2, 3, 4)),
]

CASES = [
    *(Case(name, f, [REAL]) for name, f in (OF_ANY_NUMBERS | OF_REAL_NUMBERS).items()),
    *(Case(f"complex {name}", f, [COMPLEX]) for name, f in OF_ANY_NUMBERS.items()),
    Case(
        "cross_entropy of classes",
        lambda x, weight: ms.cross_entropy(x, [2, -100, 0], weight, label_smoothing=0.1),
        [numbers(3, 4), numbers(4, low=0.5)],
    ),
    Case("cross_entropy of shares", ms.cross_entropy, [REAL, numbers(2, 3, 4, low=0, seed=1)]),
    Case("prod with zeros", lambda x: x.prod(1), [np.array([[0.0, 2, 3], [0, 0, 3], [1, 2, 3]])]),
    *(
        Case(f"{a} @ {b}", lambda x, y: x @ y, [numbers(*a), numbers(*b, seed=1, imaginary=True)])
        for a, b in PRODUCT_SHAPES
    ),
]
