"""Finite-difference cases for the pointwise operations."""

import functools

from support.gradients import Case, numbers

import msparse as ms

X, Y, Z = numbers(3, 4), numbers(4, seed=1), numbers(3, 1, seed=2)
POSITIVE, DIVISOR = numbers(3, 4, low=0.3), numbers(4, low=0.4, high=0.9, seed=3)
U, V, W = (numbers(*shape, seed=4, imaginary=True) for shape in [(3, 4), (4,), (3, 1)])

ON_POSITIVES = [ms.log, ms.log1p, ms.log2, ms.log10, ms.sqrt]
SMOOTH = [ms.exp, ms.sin, ms.cos, ms.tan, ms.tanh, ms.sigmoid, ms.abs, ms.neg, ms.square]
PIECEWISE = [ms.relu, ms.ceil, ms.floor, ms.round]
ARITHMETIC = {
    "add": ms.add,
    "sub": ms.sub,
    "mul": ms.mul,
    "div": ms.div,
    "pow": ms.pow,
    "add alpha": functools.partial(ms.add, alpha=2.5),
    "sub alpha": functools.partial(ms.sub, alpha=2.5),
    "where": lambda x, y: ms.where((X > 0).tolist(), x, y),
}
OF_THREE = {
    "addcmul": functools.partial(ms.addcmul, value=0.7),
    "addcdiv": functools.partial(ms.addcdiv, value=0.7),
}


def in_place(x, y):
    result = x * 1
    result *= y
    result += result
    return result.mul_(result).sub_(y, alpha=3).sigmoid_().addcmul_(x, y).clamp_(max=1)


CASES = [
    *(Case(f.__name__, f, [POSITIVE]) for f in ON_POSITIVES),
    *(Case(f.__name__, f, [X]) for f in SMOOTH + PIECEWISE),
    *(Case(f"complex {f.__name__}", f, [U]) for f in ON_POSITIVES + SMOOTH),
    *(Case(name, f, [POSITIVE, Y]) for name, f in ARITHMETIC.items()),
    *(Case(f"complex {name}", f, [U, V]) for name, f in ARITHMETIC.items()),
    *(Case(f"real with complex {name}", f, [POSITIVE, V]) for name, f in ARITHMETIC.items()),
    *(Case(name, f, [X, Y, Z]) for name, f in OF_THREE.items()),
    *(Case(f"complex {name}", f, [U, V, W]) for name, f in OF_THREE.items()),
    *(Case(f.__name__, f, [X, DIVISOR]) for f in (ms.fmod, ms.remainder, ms.floor_divide)),
    *(Case(f.__name__, f, [X, Y]) for f in (ms.maximum, ms.minimum)),
    Case("logsigmoid", ms.logsigmoid, [X]),
    Case("softplus", lambda x: ms.softplus(x, 2, threshold=1), [X]),
    Case("clamp", ms.clamp, [X, Y, Z]),
    Case("clamp min", lambda x, low: x.clamp(min=low), [X, Y]),
    Case("clamp max", lambda x, high: x.clamp(max=high), [X, Y]),
    Case("numbers", lambda x: 2**x + x**2 - 3 / x + x**1.5 + 7.1 % x + x.clamp(1, 1.5), [POSITIVE]),
    Case("no axes", lambda x, y: (x * y).sigmoid().relu().abs() ** y, [numbers(), numbers(seed=1)]),
    Case("pointwise in place", in_place, [X / 4, Y]),
]
