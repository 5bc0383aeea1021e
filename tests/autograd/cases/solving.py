"""Finite-difference cases for the solvers."""

import itertools

import numpy as np
from support import entries_of
from support.gradients import Case, numbers
from support.systems import dominant

from msparse import linalg


def solving(name, solve, imaginary, b_shape=(4,), format="csr"):
    array = dominant(np.random.default_rng(1), 4, complex if imaginary else float, density=0.6)
    stored = entries_of(array, format)

    def solution(values, b):
        return solve(stored.on(values.device).with_values(values), b)

    inputs = [stored.values, numbers(*b_shape, seed=2, imaginary=imaginary)]
    return Case(f"{name}, complex {imaginary}", solution, inputs)


def iterating(solver, preconditioner):
    def solve(A, b):
        A = A + A.H if solver is linalg.cg else A
        return solver(A, b, rtol=1e-14, M=preconditioner(A)).x

    return solve


def matrix_free(solver, solution=lambda result: result.x):
    """The values reach the solver only through the function."""

    def solve(A, b):
        A = A + A.H if solver is linalg.cg else A

        def product(x):
            return A @ x

        if solver is not linalg.cg:
            product.rmatvec = lambda x: A.H @ x
        return solution(solver(product, b, rtol=1e-14))

    return solve


def applying(build, imaginary):
    stored = entries_of(
        dominant(np.random.default_rng(1), 4, complex if imaginary else float), "csr"
    )
    inputs = [numbers(4, 2, imaginary=imaginary)]
    return Case(
        f"{build.__name__}, complex {imaginary}", lambda r: build(stored.on(r.device))(r), inputs
    )


CASES = [
    solving(
        f"solve_triangular {lower} {unit} {shape}",
        lambda A, b, form=(lower, unit): linalg.solve_triangular(A, b, *form),
        imaginary=lower == unit,
        b_shape=shape,
    )
    for lower, unit, shape in itertools.product([True, False], [True, False], [(4,), (4, 2)])
]
for imaginary in False, True:
    CASES += [
        solving("cg", iterating(linalg.cg, lambda A: None), imaginary, format="coo"),
        solving("cg with ic0", iterating(linalg.cg, linalg.ic0), imaginary),
        solving("bicgstab with ilu0", iterating(linalg.bicgstab, linalg.ilu0), imaginary),
        solving(
            "gmres with a function", iterating(linalg.gmres, lambda A: lambda r: r / 2), imaginary
        ),
        solving("gmres of columns", iterating(linalg.gmres, linalg.jacobi), imaginary, (4, 2)),
        solving("matrix-free cg of columns", matrix_free(linalg.cg), imaginary, (4, 2)),
        solving("matrix-free bicgstab", matrix_free(linalg.bicgstab), imaginary),
        solving("solve", linalg.solve, imaginary, b_shape=(4, 2) if imaginary else (4,)),
        solving("solve, matrix-free", matrix_free(linalg.solve, lambda x: x), imaginary),
        applying(linalg.jacobi, imaginary),
        applying(linalg.ilu0, imaginary),
    ]
