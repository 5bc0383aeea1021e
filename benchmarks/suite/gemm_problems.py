"""The grouped products that are timed, their operands and their right results."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from benchmarks.matrices import aligned_empty, random_values
from benchmarks.suite.checks import PROJECTION_ERROR, Expected, Fingerprint, joined, project
from benchmarks.suite.operations import Target


class Group(NamedTuple):
    m: int
    n: int
    k: int
    size: int
    padding: int = 0  # after each column of each operand
    alpha: float = 1.0
    beta: float = 0.0


class Stacks(NamedTuple):
    """A group's column-major matrices, each operand as an array of (matrix, column, row)."""

    a: Any
    b: Any
    c: Any


@dataclass(frozen=True)
class Problem:
    """`c = alpha * op(a) @ op(b) + beta * c` for every matrix of every group."""

    groups: list[Group]
    transposes: str
    dtype: str

    def operands(self) -> list[Stacks]:
        """The same values in every process. Unless it is read, `c` starts as NaN."""
        dtype, (transa, transb), operands = np.dtype(self.dtype), self.transposes, []
        for seed, (m, n, k, size, padding, _, beta) in enumerate(self.groups):
            shapes = (k, m) if transa == "N" else (m, k), (n, k) if transb == "N" else (k, n)
            a, b, c = (
                aligned_empty((size, columns, rows + padding), dtype)
                for columns, rows in (*shapes, (n, m))
            )
            a[:], b[:] = random_values(a.shape, 2 * seed), random_values(b.shape, 2 * seed + 1)
            c[:] = 1 if beta or padding else np.nan
            operands.append(Stacks(a, b, c))
        return operands

    def row_major(self, group: Group, stacks: Stacks) -> tuple[Any, Any, Any]:
        """Views for `matmul(left, right, out)`, which sees every matrix transposed."""
        a, b, c = (stack[..., : -group.padding or None] for stack in stacks)
        transa, transb = self.transposes
        return b if transb == "N" else b.mT, a if transa == "N" else a.mT, c

    def blas_arguments(self, operands: list[Stacks]) -> dict[str, list]:
        """In the order of BLAS, with a flat view for each matrix."""
        m, n, k, group_size, _, alpha, beta = map(list, zip(*self.groups, strict=True))
        transa, transb = ([letter] * len(m) for letter in self.transposes)
        by_operand = list(zip(*operands, strict=True))
        a, b, c = ([each.ravel() for stack in stacks for each in stack] for stacks in by_operand)
        lda, ldb, ldc = ([stack.shape[2] for stack in stacks] for stacks in by_operand)
        return (
            {"transa": transa, "transb": transb, "m": m, "n": n, "k": k}
            | {"alpha": alpha, "a": a, "lda": lda, "b": b, "ldb": ldb}
            | {"beta": beta, "c": c, "ldc": ldc, "group_size": group_size}
        )

    def expected(self) -> Expected:
        """The projection of each column of each `c`, with its padding."""
        parts, terms = [], []
        for group, stacks in zip(self.groups, self.operands(), strict=True):
            exact = Stacks(*(stack.astype(np.float64) for stack in stacks))
            left, right, out = self.row_major(group, exact)
            out[:] = group.alpha * (left @ right) + (group.beta * out if group.beta else 0)
            columns = exact.c.reshape(-1, exact.c.shape[2])
            parts.append(Fingerprint(columns.shape, stacks.c.dtype, project(columns)))
            terms.append(np.full(len(columns), group.k))
        rounding = np.finfo(self.dtype).eps * (16 + np.sqrt(np.concatenate(terms)))
        return Expected(joined(parts), rounding + PROJECTION_ERROR)


@dataclass(frozen=True)
class Comparison:
    """A target, and the workloads over which it is judged. A workload may serve several."""

    title: str
    method: str  # of the classes in benchmarks.libraries
    target: Target
    peers: list[str]
    workloads: dict[str, list[Group]]


def mix(seed: int, largest: int, groups: int, size: int, **others: float) -> list[Group]:
    """Groups of `size` matrices, with m, n and k each drawn from 4 to `largest`."""
    extents = np.random.default_rng(seed).integers(4, largest + 1, (groups, 3))
    return [Group(m, n, k, size, **others) for m, n, k in extents.tolist()]


SMALL = {
    "mix-4-to-16": mix(0, largest=16, groups=32, size=64),
    "mix-4-to-32": mix(1, largest=32, groups=128, size=8),
    "mix-4-to-64": mix(2, largest=64, groups=32, size=32),
}
PADDED_TINY = {
    "padded-4-to-12": mix(3, largest=12, groups=64, size=64, padding=3, alpha=1.5, beta=0.5)
}
PADDED = PADDED_TINY | {
    "padded-4-to-64": mix(4, largest=64, groups=64, size=8, padding=1, alpha=1.5, beta=0.5)
}
LARGE = {
    "128x128x128": [Group(128, 128, 128, 32)],
    "300x250x333": [Group(300, 250, 333, 4)],
    "512x512x512": [Group(512, 512, 512, 2)],
    "1000x130x700": [Group(1000, 130, 700, 2)],
    "1024x1024x1024": [Group(1024, 1024, 1024, 1)],
}
ONE_OFF = {"16x16x16": [Group(16, 16, 16, 2000)]}

PEERS = ["mkl", "torch"]
COMPARISONS_ON = {
    "cpu": [
        Comparison("plan.run(), mixed sizes 4 to 64", "gemm", Target(2.0), PEERS, SMALL | PADDED),
        Comparison(
            "plan.run(), sizes 4 to 12, padded and scaled",
            "gemm",
            Target(1.7, worst=1.0),
            PEERS,
            PADDED_TINY,
        ),
        Comparison("plan.run(), sizes 128 to 1024", "gemm", Target(0.95), PEERS, LARGE),
        Comparison("One-off call, 2,000 of 16x16", "gemm_one_off", Target(1.0), ["numpy"], ONE_OFF),
    ],
    "cuda": [Comparison("plan.run(), mixed sizes 4 to 64", "gemm", Target(3.0), ["torch"], SMALL)],
}
