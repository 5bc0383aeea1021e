"""Valid calls, each with wrong values for its arguments. Any one of those makes it invalid."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import msparse as ms
from msparse import linalg, ops, sparse
from msparse.sparse.nn import functional
from stress.arguments import (
    NOT_ARRAYS,
    NOT_DTYPES,
    NOT_INTEGERS,
    NOT_NUMBERS,
    NOT_SPARSE,
    any_tensor,
    array_of,
    construction,
    misfit,
    operands_for,
    some_shape,
    tensor_of,
    with_item,
    wrong_axes,
)
from stress.formulas import OPTIMIZERS
from stress.inputs import Draw, Shape
from stress.mirror import COO, CSR, ROW, random_sparse


class Call(NamedTuple):
    """For each parameter, its valid argument and then the wrong ones."""

    function: Callable[..., object]
    arguments: dict[str, list[object]]


CALLS: list[Callable[[Draw], Call]] = []


def call(weight: int = 1) -> Callable[[Callable[[Draw], Call]], Callable[[Draw], Call]]:
    def register(builder: Callable[[Draw], Call]) -> Callable[[Draw], Call]:
        CALLS.extend([builder] * weight)
        return builder

    return register


@call(weight=8)
def csr_tensor(draw: Draw) -> Call:
    return Call(CSR, construction(draw, CSR))


@call(weight=5)
def coo_tensor(draw: Draw) -> Call:
    return Call(COO, construction(draw, COO))


@call(weight=3)
def row_tensor(draw: Draw) -> Call:
    return Call(ROW, construction(draw, ROW))


@call()
def sparse_csr_tensor(draw: Draw) -> Call:
    options = {"dtype": [None, *NOT_DTYPES], "place": [draw.device, "tpu", "cuda:-1", 1.5]}
    return Call(sparse.sparse_csr_tensor, construction(draw, CSR) | options)


@call()
def with_values(draw: Draw) -> Call:
    a = any_tensor(draw)
    shape = a.values.shape
    wrong = [
        array_of(draw, each, a.dtype) for each in ((shape[0] + 1, *shape[1:]), (*shape, 1), ())
    ]
    return Call(a.with_values, {"values": [a.values, *wrong, a, draw.one_of(NOT_ARRAYS)]})


@call(weight=3)
def mv(draw: Draw) -> Call:
    a = any_tensor(draw)
    a = a.optimize() if draw.chance(0.3) else a
    wrong = [array_of(draw, shape, a.dtype) for shape in ((), (a.shape[-1], 2), (a.shape[-1] - 1,))]
    return Call(a.mv, {"vector": [*operands_for(draw, a, a.shape[-1:], 0), *wrong, a]})


@call(weight=3)
def mm(draw: Draw) -> Call:
    a = any_tensor(draw)
    shape = (*a.shape[:-2], a.shape[-1], 2)
    matrices = [
        *operands_for(draw, a, shape, draw.below(a.ndim - 1)),
        array_of(draw, shape[-2:-1], a.dtype),
    ]
    arguments = {"matrix": matrices, "reduce": ["sum", "product", None, 1]}
    return Call(lambda matrix, reduce: a.mm(matrix, reduce=reduce), arguments)


@call(weight=4)
def product_into_out(draw: Draw) -> Call:
    a, columns = any_tensor(draw), (2,) * draw.below(2)
    shape, multiply = (*a.shape[:-1], *columns), a.mm if columns else a.mv
    out = ms.from_numpy(draw.numbers(shape, a.dtype)).to(draw.device)
    draw.watch(out)
    outs = [out, None, out.tolist(), a, array_of(draw, misfit(draw, shape, -1), a.dtype)]
    outs += [array_of(draw, (*shape, 1), a.dtype)]
    if draw.device == "cpu":
        outs += [draw.given(out.asnumpy(), ["read-only"])]
        outs += [np.lib.stride_tricks.as_strided(out.asnumpy(), shape, (0,) * len(shape))]
    outs += [array_of(draw, shape, np.dtype(bool))] * (a.dtype.kind != "b")
    too_wide = [1j] * (a.dtype.kind != "c") + [0.5] * (a.dtype.kind not in "fc")
    factors = [1, *NOT_NUMBERS, *too_wide]
    x = operands_for(draw, a, (a.shape[-1], *columns), 0)
    return Call(
        lambda x, out, alpha, beta: multiply(x, out=out, alpha=alpha, beta=beta),
        {"x": x, "out": outs, "alpha": factors, "beta": factors},
    )


@call(weight=2)
def dense_times_sparse(draw: Draw) -> Call:
    a = any_tensor(draw)
    operands = operands_for(draw, a, (2, a.shape[-2])[draw.below(2) :], -1)
    return Call(a.__rmatmul__, {"dense": [*operands, array_of(draw, (), a.dtype)]})


@call(weight=2)
def sparse_times_sparse(draw: Draw) -> Call:
    a = any_tensor(draw)
    shape = (*a.shape[:-2], a.shape[-1], 3)
    shapes = shape, misfit(draw, shape, draw.below(a.ndim - 1))
    factors = [tensor_of(draw, each, dtype=a.dtype) for each in shapes]
    with_heads = random_sparse(draw, CSR, (a.shape[-1], a.shape[-1], 2), 2, a.dtype).tensor
    vector = tensor_of(draw, a.shape[-1:], (COO,))
    return Call(operator.matmul, {"left": [a], "right": [*factors, with_heads, vector]})


@call()
def masked_matmul(draw: Draw) -> Call:
    mask = any_tensor(draw, (CSR, COO))
    x = operands_for(draw, mask, (*mask.shape[:-1], 2), draw.below(mask.ndim))
    y = operands_for(draw, mask, (*mask.shape[:-2], 2, mask.shape[-1]), draw.below(mask.ndim))
    return Call(sparse.masked_matmul, {"x": x, "y": y, "mask": [mask, *NOT_SPARSE]})


@call()
def addmm(draw: Draw) -> Call:
    a = tensor_of(draw, some_shape(draw, 2), (CSR, COO))
    added = operands_for(draw, a, (a.shape[0], 2), draw.below(2))
    y = operands_for(draw, a, (a.shape[1], 2), draw.below(2))
    arguments = {"input": [*added, a], "x": [a, *NOT_SPARSE], "y": y, "beta": [1, *NOT_NUMBERS]}
    return Call(sparse.addmm, arguments)


@call(weight=3)
def arithmetic(draw: Draw) -> Call:
    a, function = any_tensor(draw), draw.one_of((sparse.add, sparse.multiply, sparse.divide))
    axis = draw.below(a.ndim)
    others = [*operands_for(draw, a, a.shape, axis), array_of(draw, (2, *a.shape), a.dtype)]
    others += [tensor_of(draw, shape) for shape in (misfit(draw, a.shape, axis), (1, *a.shape))]
    others += [1] * (function is sparse.add)
    return Call(function, {"x": [a, draw.one_of(NOT_SPARSE)], "y": others})


@call(weight=4)
def subscript(draw: Draw) -> Call:
    a = any_tensor(draw)
    axis = draw.below(a.ndim)
    extent, whole = a.shape[axis], (slice(None),) * axis
    outside = draw.one_of((extent, -extent - 1, 2**32, -(2**63)))
    arrays = np.array([0, outside]), np.ones(extent + 1, bool), np.zeros(2), np.zeros(2, np.uint8)
    items = [outside, 2**70, [outside], *map(draw.given, arrays), slice(0, 1, 0), slice(0.5), a]
    items += [draw.one_of(NOT_INTEGERS), draw.one_of(NOT_ARRAYS)]
    keys = [(*whole, item) if axis else item for item in items]
    unpaired, too_many = ([0, 1], [0, 1, 0]), (0,) * (a.ndim + 1)
    return Call(a.__getitem__, {"key": [(*whole, 0), *keys, unpaired, too_many, (..., ...)]})


@call(weight=3)
def reduction(draw: Draw) -> Call:
    a = any_tensor(draw)
    methods = (a.sum, a.mean, a.var, lambda axis: sparse.sum(a, axis), a.max, a.min)
    method = draw.one_of(methods[: 4 if a.dtype.kind == "c" else 6])
    return Call(method, {"axis": [0, *wrong_axes(draw, a.ndim), (0, -a.ndim), (0, a.ndim)]})


@call()
def softmax(draw: Draw) -> Call:
    a = tensor_of(draw, some_shape(draw, 2), (CSR, COO), np.dtype("float32"))
    return Call(functional.softmax, {"x": [a, *NOT_SPARSE], "axis": [-1, *wrong_axes(draw, 2)]})


@call()
def cast(draw: Draw) -> Call:
    a = any_tensor(draw)
    wide = COO([[0, 40_000]], a.values[:0].sum()[None], (2, 50_000))
    index_dtypes = ["int16", "float32", "int8", "uint64", draw.one_of(NOT_DTYPES)]
    arguments = {"x": [a, wide, *NOT_SPARSE], "index_dtype": index_dtypes}
    return Call(sparse.cast, arguments | {"value_dtype": [None, *NOT_DTYPES]})


@call()
def to(draw: Draw) -> Call:
    devices = [draw.device, "tpu", "cuda:x", "cuda:-1", "cuda:999", 1.5, ""]
    return Call(any_tensor(draw).to, {"device": devices, "dtype": [None, *NOT_DTYPES]})


@call()
def to_sparse_coo(draw: Draw) -> Call:
    a = any_tensor(draw)
    return Call(a.to_sparse_coo, {"sparse_dim": [1, 0, -1, a.ndim + 1, *NOT_INTEGERS]})


@call()
def reshape(draw: Draw) -> Call:
    a = any_tensor(draw)
    size = a.numel()
    wrong = (size + 1,), (-1, -1), (-1, size - 1), (-2, -size // 2), (), (2**32, 2**32, size), "1"
    return Call(sparse.reshape, {"x": [a], "shape": [(1, size), *wrong, (1.0, size), None]})


@call()
def transpose(draw: Draw) -> Call:
    a = any_tensor(draw)
    order = draw.random.sample(range(a.ndim), a.ndim)
    wrong = [[*order[:-1], last] for last in (order[0], *wrong_axes(draw, a.ndim))]
    return Call(sparse.transpose, {"x": [a], "perm": [order, *wrong, order[1:], [*order, 0], 0]})


@call()
def slice_axes(draw: Draw) -> Call:
    a = any_tensor(draw)
    axes = [[0, 1], [0, 0], [0], *([0, axis] for axis in wrong_axes(draw, a.ndim))]
    bounds = [[0, 1], [0], [0, draw.one_of(NOT_INTEGERS)], None]
    return Call(sparse.slice, {"x": [a], "axes": axes, "starts": bounds, "ends": bounds})


@call(weight=2)
def stack(draw: Draw) -> Call:
    a, axis = any_tensor(draw), draw.below(2)
    misfits = [tensor_of(draw, shape) for shape in (misfit(draw, a.shape, 1 - axis), (*a.shape, 2))]
    blocks = [[a, a], *([a, b] for b in (*misfits, draw.one_of(NOT_SPARSE))), [], a]
    arguments = {"blocks": blocks, "format": [None, "csc", 1], "dtype": [None, *NOT_DTYPES]}
    return Call(sparse.hstack if axis else sparse.vstack, arguments)


@call()
def diags(draw: Draw) -> Call:
    size, dtype = 3 + draw.below(4), draw.dtype()
    main, upper, long = (array_of(draw, (n,), dtype) for n in (size, size - 1, size + 1))
    diagonals = [[main, upper], [main], [main, long], [main, draw.one_of(NOT_ARRAYS)], None]
    offsets = [[0, 1], [0, 0], [0], [0, draw.one_of(NOT_INTEGERS)], None]
    shapes = [(size, size), (size,), (size, -1), (size + 1, size + 1), (size, size, 1)]
    return Call(sparse.diags, {"diagonals": diagonals, "offsets": offsets, "shape": shapes})


@call()
def coo2csr(draw: Draw) -> Call:
    rows = np.array([0, *sorted(1 + draw.below(5) for _ in range(4))])
    arrays = rows, rows[::-1], rows - 1, rows + 6, rows.astype(float), rows[None]
    heights = [6, int(rows[-1]), -1, 2**60, *NOT_INTEGERS]
    return Call(ops.coo2csr, {"row_indices": list(map(draw.given, arrays)), "height": heights})


def _systems(draw: Draw, size: int) -> list[object]:
    """A matrix that every method can solve, and things that none can."""
    a = sparse.diags([-1.0, 4.0, -1.0], [-1, 0, 1], (size, size), device=draw.device)
    draw.watch(a.values)
    return [a, a[1:], sparse.reshape(a, (1, size, size)), a * np.nan, a * 0, None, "text"]


@call(weight=2)
def solve(draw: Draw) -> Call:
    size, columns = 2 + draw.below(5), (2,) * draw.below(2)
    systems, b = _systems(draw, size), np.ones((size, *columns), np.float32)
    wrong = [draw.given(each) for each in (b[1:], b[:, None, None], b * np.inf)]
    sides = [draw.given(b), *wrong, draw.one_of(NOT_ARRAYS)]
    return Call(linalg.solve, {"A": systems, "b": sides, "rtol": [None, -1, np.nan, "1", [1, 2]]})


@call()
def several_columns(draw: Draw) -> Call:
    a = _systems(draw, size := 2 + draw.below(5))[0]
    arguments = {
        "A": [a, a[1:], None],
        "b": operands_for(draw, a, (size, 2), 0),
        "x0": [*operands_for(draw, a, (size, 2), draw.below(2)), array_of(draw, (size,), a.dtype)],
    }
    return Call(draw.one_of((linalg.cg, linalg.bicgstab, linalg.gmres)), arguments)


@call()
def amg(draw: Draw) -> Call:
    systems = _systems(draw, size := 4 + 2 * draw.below(3))
    vectors = np.ones((size, 2), np.float32)
    wrong = [draw.given(each) for each in (vectors[1:], vectors[..., None], vectors * np.nan)]
    arguments = {
        "A": [*systems[:4], systems[0].with_diagonal(0), *NOT_SPARSE[1::2]],
        "near_null_space": [draw.given(vectors), *wrong, draw.one_of(NOT_ARRAYS)],
        "block_size": [2, 0, -1, size - 1, 2**63, *NOT_INTEGERS],
    }
    return Call(linalg.amg, arguments)


@call()
def lu(draw: Draw) -> Call:
    systems = _systems(draw, size := 2 + draw.below(5))
    factorise = linalg.lu if draw.device == "cpu" else linalg.ilu0
    sides = operands_for(draw, systems[0], (size, 2)[: 1 + draw.below(2)], 0)
    return Call(lambda a, b: factorise(a)(b), {"A": systems, "b": sides})


def _clouds(draw: Draw) -> list[object]:
    shape, dtype = (*some_shape(draw, 4), 3), np.dtype("float32")
    kinds = (shape, 4), (shape, 5), (shape[1:], 3)
    return [*(random_sparse(draw, COO, *kind, dtype).tensor for kind in kinds), *NOT_SPARSE]


def _wrong_steps(draw: Draw, least: int) -> list[object]:
    return [least - 1, 2**63, (1, 1), (1, 1, least - 1), draw.one_of(NOT_INTEGERS)]


@call(weight=2)
def convolution(draw: Draw) -> Call:
    clouds = _clouds(draw)
    misfits = [array_of(draw, each, clouds[0].dtype) for each in ((2, 2, 3, 2), (0, 2, 2, 3, 2))]
    arguments = {
        "x": clouds,
        "weight": [*operands_for(draw, clouds[0], (2, 2, 2, 3, 2), 3), *misfits],
        "bias": operands_for(draw, clouds[0], (2,), 0),
        "stride": [2, *_wrong_steps(draw, 1)],
        "padding": [0, *_wrong_steps(draw, 0)],
        "dilation": [1, 9, *_wrong_steps(draw, 1)],
        "groups": [1, 2, 0],
    }
    return Call(functional.conv3d, arguments)


@call()
def max_pool3d(draw: Draw) -> Call:
    sizes, paddings = [2, *_wrong_steps(draw, 1)], [0, *_wrong_steps(draw, 0)]
    arguments = {"x": _clouds(draw), "size": [*sizes, 9], "stride": sizes, "padding": paddings}
    return Call(functional.max_pool3d, arguments)


@call()
def attention(draw: Draw) -> Call:
    batch, heads, queries, keys, width = some_shape(draw, 5)
    shapes = (queries, keys), (queries, keys + 1), (batch * heads + 1, queries, keys)
    masks = [tensor_of(draw, shape, (CSR, COO), np.dtype("float32")) for shape in shapes]
    arguments = {
        "query": operands_for(draw, masks[0], (batch, heads, queries, width), draw.below(4)),
        "key": operands_for(draw, masks[0], (batch, heads, keys, width), draw.below(4)),
        "value": operands_for(draw, masks[0], (batch, heads, keys, 2), draw.below(3)),
        "sparse_mask": [*masks, *NOT_SPARSE],
        "key_padding_mask": operands_for(draw, masks[0], (batch, keys), draw.below(2)),
        "attn_mask": operands_for(draw, masks[0], (queries, keys), draw.below(2)),
    }
    return Call(functional.attention, arguments)


def _after_a_step(draw: Draw, name: str, *shapes: Shape) -> ms.optim.Adam:
    tables = [ms.ones(shape, device=draw.device).requires_grad_() for shape in shapes]
    optimizer = getattr(ms.optim, name)(tables, lr=0.5, **OPTIMIZERS[name])
    sum(table.sum() for table in tables).backward()
    optimizer.step()
    return optimizer


@call()
def load_state_dict(draw: Draw) -> Call:
    (name, other), shape = draw.random.sample(list(OPTIMIZERS), 2), some_shape(draw, 2)
    sources = (name, shape), (other, shape), (name, shape, shape), (name, (*shape, 2))
    states = [_after_a_step(draw, *source).state_dict() for source in sources]
    spoiled = [states[0] | {key: draw.one_of((None, "text", [1], {0: 1}))} for key in states[0]]
    load = _after_a_step(draw, name, shape).load_state_dict
    return Call(load, {"state_dict": [*states, *spoiled, {}, None]})


def _shared_shape(draw: Draw) -> Shape:
    """Enough numbers of 8 bytes for the threads to share. A GPU takes any number at once."""
    return (17_000 if draw.device == "cpu" else 2) + draw.below(100), 64


@call()
def large_update(draw: Draw) -> Call:
    shape, dtype = _shared_shape(draw), np.dtype("int64")
    target = ms.from_numpy(draw.numbers(shape, dtype)).to(draw.device)
    draw.watch(target)
    others = [*operands_for(draw, target, shape, draw.below(2)), 0.5, ms.ones_like(target) / 2]
    update = draw.one_of(
        (target.add_, target.mul_, lambda other: ms.sub(target, other, out=target))
    )
    return Call(update, {"other": others})


@call()
def many_indices(draw: Draw) -> Call:
    count = 2 * math.prod(_shared_shape(draw))
    indices, place = np.zeros(count, draw.one_of(("int32", "int64"))), draw.below(count)
    spoiled = with_item(indices, place, draw.one_of((-1, 5, 2**32, 2**63)))
    values = ms.ones(count, device=draw.device)
    arguments = {"indices": [draw.given(indices), draw.given(spoiled)]}
    return Call(lambda indices: ROW(indices, values, (5,)), arguments)


@call()
def large_cross_entropy(draw: Draw) -> Call:
    samples, classes = _shared_shape(draw)
    scores, labels = array_of(draw, (samples, classes), np.dtype("float64")), np.zeros(samples, int)
    spoiled = with_item(labels, draw.below(samples), draw.one_of((-1, classes, 2**32)))
    targets = map(draw.given, (labels, spoiled, labels[1:], labels / 2))
    return Call(ms.cross_entropy, {"input": [scores], "target": list(targets)})


@call(weight=2)
def result_beyond_memory(draw: Draw) -> Call:
    values = ms.from_numpy(draw.numbers((2,), draw.dtype())).to(draw.device)
    operation = draw.one_of(
        (
            lambda a: a.to_dense(),
            lambda a: a.to_csr(),
            lambda a: a.optimize(),
            lambda a: a.sum(1),
            lambda a: a.mean(1),
            lambda a: a.var(1),
            lambda a: a.mv(values),
            lambda a: a.mm(values[:, None]),
            lambda a: values @ a.T,
            lambda a: a / a,
            lambda a: a.T.to_sparse_coo(1),
        )
    )
    heights = [3, 2 ** (45 + draw.below(18)), 2**63 - 1]
    return Call(lambda rows: operation(COO([[2, 0], [0, 1]], values, (rows, 2))), {"rows": heights})
