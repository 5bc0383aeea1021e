"""Indexing, joining, shapes, and writes to views and their bases."""

from support.gradients import Case, numbers

import msparse as ms

MASK = numbers(3, 4, seed=9) > 0


def assigned(key):
    def function(x, value):
        result = x.clone()
        result[key] = value
        return result

    return function


def written_through_a_view(x, value):
    base = x.clone()
    base.T.reshape(4, 3, 1)[1:3, :, 0].copy_(value)
    return base


def view_of_a_written_base(x, value):
    base = x.clone()
    view = base.T[1:]
    base[0] = value
    return view


def written_through_a_reshape(x, value):
    base = x.T.clone()
    view = base.T.reshape(-1)
    view[2:6] = value
    return ms.cat([base.flatten(), view])


def zeroed_in_part(x):
    base = x.clone()
    base[1].zero_()
    return base


# Each has the shapes of its inputs.
FUNCTIONS = {
    "slices": (lambda x: x[1:, None, ::-2], (3, 4)),
    "one element": (lambda x: x[1, -1], (3, 4)),
    "repeated rows": (lambda x: x[[0, 2, 0, -1]], (3, 4)),
    "indices apart": (lambda x: x[[[0], [0]], 1:, [1, 1, 3]], (2, 3, 4)),
    "mask": (lambda x: x[:, MASK], (2, 3, 4)),
    "index_select": (lambda x: x.index_select(1, [3, 3, 0]), (3, 4)),
    "sparse index_select": (lambda x: x.index_select(0, [2, 0, 2], sparse_grad=True), (3, 4)),
    "embedding": (lambda x: x.index_select(0, [[2, 0], [2, 2]], sparse_grad=True), (3, 4)),
    "index_add": (lambda x, y: ms.index_add(x, 1, [3, 0, 3], y, alpha=2), (2, 4), (2, 3)),
    "gather": (lambda x: x.gather(1, [[0, 0, 3], [2, 1, 2]]), (3, 4)),
    "masked_select": (lambda x: x.masked_select(MASK), (4,)),
    "split and cat": (lambda x, y: ms.cat([*x.split(3, 1)[::-1], y], 1), (3, 4), (3, 2)),
    "stack": (lambda x, y: ms.stack([x, y, x], 1), (3, 4), (3, 4)),
    "permute and flatten": (lambda x: x.permute(2, 0, 1).flatten(), (2, 3, 4)),
    "contiguous": (lambda x: x.t().contiguous().unsqueeze(0), (3, 4)),
    "assign a slice": (assigned((slice(1, 3), ...)), (3, 4), (1, 1, 4)),
    "assign repeated rows": (assigned([0, 2, 0]), (3, 4), (3, 4)),
    "assign on a grid": (assigned((..., [[0, 1], [1, 3]])), (3, 4), (2, 2)),
    "assign under a mask": (assigned(MASK), (3, 4), ()),
    "write through a view": (written_through_a_view, (3, 4), (3,)),
    "view of a written base": (view_of_a_written_base, (3, 4), (4,)),
    "write through a reshape": (written_through_a_reshape, (3, 4), (4,)),
    "zero a row": (zeroed_in_part, (3, 4)),
}

CASES = [
    Case(
        f"{name}, complex" if imaginary else name,
        function,
        [numbers(*shape, seed=seed, imaginary=imaginary) for seed, shape in enumerate(shapes)],
    )
    for name, (function, *shapes) in FUNCTIONS.items()
    for imaginary in (False, True)
]
