"""Finite-difference cases for sampled products, heads, reductions in mm and repeated products."""

from cases.sparse import maker, with_dense
from support.gradients import Case, numbers

import msparse as ms


def sampled(format, mask_shape, batch, depth, imaginary=False):
    make, values = maker(format, mask_shape)
    rows, columns = mask_shape[-2:]

    def function(x, y):
        return ms.sparse.masked_matmul(x, y, make(ms.Tensor(values, device=x.device))).values

    x = numbers(*batch, rows, depth, imaginary=imaginary)
    y = numbers(*batch, depth, columns, seed=1, imaginary=imaginary)
    return Case(f"{format} masked_matmul {mask_shape} {batch} {depth}", function, [x, y])


def reduced(reduce, format, shape, dense_shape):
    return with_dense(
        f"mm {reduce}", lambda A, B: A.mm(B, reduce=reduce), format, shape, dense_shape
    )


def heads(reduce, format, dense_shape):
    make, values = maker(format, (3, 4, 2), dense_axes=1)
    name, inputs = f"{format} heads {reduce} {dense_shape}", [values, numbers(*dense_shape, seed=1)]
    return Case(name, lambda v, B: make(v).mm(B, reduce=reduce), inputs)


def of_two(name, function, format, right_shape=(3, 3), imaginary=False):
    left, left_values = maker(format, (3, 3), imaginary=imaginary)
    right, right_values = maker(format, right_shape, seed=1, imaginary=imaginary)
    return Case(name, lambda a, b: function(left(a), right(b)).values, [left_values, right_values])


def third_product(A, B):
    return [A @ B for _ in range(3)][-1]


CASES = [
    sampled("csr", (3, 4), (), 2),
    sampled("csr", (3, 4), (), 3, imaginary=True),
    sampled("coo", (2, 3, 4), (2,), 1),
    sampled("coo", (3, 4), (2,), 2),
    *(reduced(reduce, "csr", (5, 4), (4, 3)) for reduce in ("mean", "max", "min")),
    *(reduced(reduce, "coo", (2, 3, 4), (3, 1, 4, 2)) for reduce in ("mean", "max")),
    heads("sum", "csr", (2, 4, 3)),
    heads("sum", "coo", (4, 3)),
    heads("max", "csr", (2, 4, 3)),
    with_dense("vector @ sparse", lambda A, u: u @ A, "csr", (3, 4), (3,)),
    with_dense("vector @ sparse", lambda A, u: u @ A, "coo", (4, 3), (4,)),
    with_dense("addmm", lambda A, B: ms.sparse.addmm(B, A, B, 0.5, -2), "csr", (3, 3), (3, 2)),
    with_dense("addmm beta 0", lambda A, B: ms.sparse.addmm(B, A, B, 0), "csr", (3, 3), (3, 2)),
    of_two("sparse addmm", lambda A, B: ms.sparse.addmm(A, A, B, 0.5, -2), "coo"),
    of_two("adjoint", lambda A, B: ms.ops.csr_mm(A, B, adjoint_a=True), "csr", imaginary=True),
    of_two("repeated product", third_product, "csr"),
    of_two("repeated broadcast product", third_product, "coo", (2, 3, 4)),
]
