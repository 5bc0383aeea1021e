"""Dense work on arrays large enough for the threads to share, compared with NumPy."""

import math
import operator

import numpy as np

import msparse as ms
from msparse.kernels_cpu.compiler.jit import planned_for
from stress.inputs import Draw
from stress.mirror import check_close

_ELEMENTS = 1_100_000, 2_200_000, 4_300_000  # past each size from which some work is shared
_LAYOUTS = (*["plain"] * 6, "reversed", "read-only", "Fortran")

# `xp` is msparse or NumPy, which spell these alike.
_EXPRESSIONS = (
    "a * b + a",
    "abs(a) - 2 * b",
    "xp.exp(a) * b",
    "xp.log1p(abs(a))",
    "xp.where(a > b, a, b)",
    "xp.maximum(a, b)",
    "a.sum(axis)",
    "(a * b).sum()",
    "a.mean(axis)",
    "a.max() - a.min() * b",
    "xp.cumsum(a, axis)",
    "xp.stack([a, a], axis)",
    "operator.iadd(a + 1, b)",
)


def dense_work(draw: Draw) -> None:
    dtype = np.dtype(draw.one_of(("float32", "float64")))
    others = [draw.one_of((1, 2, 3, 64, 517)) for _ in range(draw.below(3))]
    shape = [*others, draw.one_of(_ELEMENTS) // math.prod(others) + 1 + draw.below(9)]
    draw.random.shuffle(shape)
    broadcast = [1 if draw.chance(0.2) else extent for extent in shape]
    arrays = {"a": draw.numbers(tuple(shape), dtype), "b": draw.numbers(tuple(broadcast), dtype)}
    given = {name: draw.given(array, _LAYOUTS) for name, array in arrays.items()}
    tensors = {name: ms.as_tensor(operand) for name, operand in given.items()}
    code, threads = draw.one_of(_EXPRESSIONS), draw.one_of((2, 3, 16))
    names = {"operator": operator, "axis": draw.below(len(shape))}
    draw.note(code, "along", names["axis"], "planned for", threads)
    found = planned_for(threads, eval, code, names | tensors | {"xp": ms})
    check_close(found, np.asarray(eval(code, names | arrays | {"xp": np})), dtype, 1e-6)
    draw.check_unchanged()
    for operand in given.values():
        draw.forget(operand)
