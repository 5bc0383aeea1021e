"""Valid calls, each with wrong values for its arguments. Any one of those makes it invalid."""

import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import msparse as ms
from msparse import linalg, ops, sparse
from msparse.sparse.nn import functional
from stress.formulas import OPTIMIZERS
from stress.inputs import Draw, Operand, Shape
from stress.mirror import COO, CSR, FORMATS, ROW, Mirror, random_parts, random_sparse


class Call(NamedTuple):
    """For each parameter, its valid argument and then the wrong ones."""

    function: Callable[..., object]
    arguments: dict[str, list[object]]


CALLS: list[Callable[[Draw], Call]] = []

_NOT_ARRAYS = "text", object(), {1: 2}, [[1], [1, 2]], ["1"], [None], np.array(["a"])
_NOT_INTEGERS = 1.5, "0", 1j, object(), np.float32(1)
_NOT_NUMBERS = "2", None, [1, 2], object()
_NOT_DTYPES = "float33", str, object, "datetime64[s]", 3.5, [("a", "f4")]
_NOT_SPARSE = np.ones((2, 2)), None, [[1.0]], "text"


def call(weight: int = 1) -> Callable[[Callable[[Draw], Call]], Callable[[Draw], Call]]:
    def register(builder: Callable[[Draw], Call]) -> Callable[[Draw], Call]:
        CALLS.extend([builder] * weight)
        return builder

    return register


def _shape(draw: Draw, ndim: int) -> Shape:
    """Extents of at least 2, so that a wrong one cannot pass by broadcasting."""
    return tuple(2 + draw.below(4) for _ in range(ndim))


def _tensor(
    draw: Draw, shape: Shape, formats: tuple[type, ...] = FORMATS, dtype: DTypeLike = None
) -> ms.SparseTensor:
    format = draw.one_of(formats)
    dtype = draw.dtype() if dtype is None else dtype
    mirror: Mirror = random_sparse(draw, format, shape, 1 if format is ROW else len(shape), dtype)
    draw.watch(mirror.tensor.indices)
    return mirror.tensor


def _any_tensor(draw: Draw, formats: tuple[type, ...] = FORMATS) -> ms.SparseTensor:
    return _tensor(draw, _shape(draw, draw.one_of((2, 2, 3))), formats)


def _array(draw: Draw, shape: Shape, dtype: DTypeLike) -> Operand:
    return draw.given(draw.numbers(shape, dtype))


def _other(draw: Draw, shape: Shape, axis: int) -> Shape:
    """`shape` with an extent along `axis` that neither matches nor broadcasts."""
    extents = list(shape)
    extents[axis] = draw.one_of((0, shape[axis] + 1, 2 * shape[axis] + 7))
    return tuple(extents)


def _operands(draw: Draw, a: ms.SparseTensor, shape: Shape, axis: int) -> list[object]:
    """A dense operand of `shape`, one that is wrong along `axis`, and something else entirely."""
    right, wrong = (_array(draw, each, a.dtype) for each in (shape, _other(draw, shape, axis)))
    return [right, wrong, wrong, draw.one_of(_NOT_ARRAYS)]


def _wrong_axes(draw: Draw, ndim: int) -> list[object]:
    return [ndim, -ndim - 1, 2**63, draw.one_of(_NOT_INTEGERS)]


def _with_item(array: np.ndarray, position: int, item: int) -> np.ndarray:
    changed = array.astype(array.dtype if abs(item) < 2**15 else "u8" if item >= 2**63 else "i8")
    changed.flat[position] = item
    return changed


def _wrong_indices(draw: Draw, indices: np.ndarray, extents: Shape) -> Iterator[np.ndarray]:
    position = draw.below(indices.size)
    extent = extents[position % len(extents)]
    far = draw.one_of((2**16, 2**31, 2**32, -(2**32), -(2**63), 2**63, 2**64 - 1))  # some wrap to 0
    yield from (_with_item(indices, position, item) for item in (-1, extent, far))
    yield from (indices[1:], np.concatenate([indices, indices[:1]]), indices[None, None])
    yield indices.astype(draw.one_of(("float32", "float64", "bool", "complex64")))


def _wrong_pointers(draw: Draw, indptr: np.ndarray, rows: int, nnz: int) -> Iterator[np.ndarray]:
    start = draw.below(len(indptr) // (rows + 1)) * (rows + 1)
    inner, end = start + 1 + draw.below(rows - 1), start + rows
    yield _with_item(indptr, start, draw.one_of((1, -1)))
    yield _with_item(indptr, inner, int(indptr[inner + 1]) + 1)
    yield _with_item(indptr, inner, int(indptr[inner - 1]) - 1)
    yield _with_item(indptr, end, int(indptr[end]) + draw.one_of((1, -1)))
    far = draw.one_of((nnz + 1, 2**16, 2**32, -(2**32), 2**63))
    yield _with_item(indptr, inner, int(indptr[inner]) + far)
    yield from (indptr[:-1], np.append(indptr, indptr[-1]), indptr[None], indptr.astype(float))


def _construction(draw: Draw, format: type) -> dict[str, list[object]]:
    sparse_ndim = 1 if format is ROW else draw.one_of((2, 2, 3))
    shape = _shape(draw, sparse_ndim + (format is ROW or draw.chance(0.2)))
    while not (parts := random_parts(draw, format, shape, sparse_ndim, draw.dtype())).cells.size:
        pass
    indices, values = parts.indices["indices"], parts.values
    extents = shape[sparse_ndim - 1 : sparse_ndim] if format is CSR else shape[:sparse_ndim]
    arrays = {"indices": [indices, *_wrong_indices(draw, indices, extents)]}
    if format is CSR:
        indptr, rows = parts.indices["indptr"], shape[sparse_ndim - 2]
        arrays = {"indptr": [indptr, *_wrong_pointers(draw, indptr, rows, len(values))], **arrays}
    arrays["values"] = [values, values[1:], values.repeat(2, 0), values[..., None].repeat(7, -1)]
    arguments = {
        name: [draw.given(right), draw.given(draw.one_of(wrong))]
        for name, (right, *wrong) in arrays.items()
    }
    for choices in arguments.values():
        choices += [choices[1]] * 5 + [draw.one_of(_NOT_ARRAYS)]
    axis = sparse_ndim - 1
    used = int((indices[:, -1] if format is COO else indices).max())
    extents = used, -1, 2**63, draw.one_of(_NOT_INTEGERS)
    shapes = [(*shape[:axis], extent, *shape[axis + 1 :]) for extent in extents]
    return arguments | {"shape": [shape, *shapes, shape[1:][1:], (*shape, 0), "shape"]}


@call(weight=8)
def csr_tensor(draw: Draw) -> Call:
    return Call(CSR, _construction(draw, CSR))


@call(weight=5)
def coo_tensor(draw: Draw) -> Call:
    return Call(COO, _construction(draw, COO))


@call(weight=3)
def row_tensor(draw: Draw) -> Call:
    return Call(ROW, _construction(draw, ROW))


@call()
def sparse_csr_tensor(draw: Draw) -> Call:
    options = {"dtype": [None, *_NOT_DTYPES], "place": [draw.device, "tpu", "cuda:-1", 1.5]}
    return Call(sparse.sparse_csr_tensor, _construction(draw, CSR) | options)


@call()
def with_values(draw: Draw) -> Call:
    a = _any_tensor(draw)
    shape = a.values.shape
    wrong = [_array(draw, each, a.dtype) for each in ((shape[0] + 1, *shape[1:]), (*shape, 1), ())]
    return Call(a.with_values, {"values": [a.values, *wrong, a, draw.one_of(_NOT_ARRAYS)]})


@call(weight=3)
def mv(draw: Draw) -> Call:
    a = _any_tensor(draw)
    a = a.optimize() if draw.chance(0.3) else a
    wrong = [_array(draw, shape, a.dtype) for shape in ((), (a.shape[-1], 2), (a.shape[-1] - 1,))]
    return Call(a.mv, {"vector": [*_operands(draw, a, a.shape[-1:], 0), *wrong, a]})


@call(weight=3)
def mm(draw: Draw) -> Call:
    a = _any_tensor(draw)
    shape = (*a.shape[:-2], a.shape[-1], 2)
    matrices = [
        *_operands(draw, a, shape, draw.below(a.ndim - 1)),
        _array(draw, shape[-2:-1], a.dtype),
    ]
    arguments = {"matrix": matrices, "reduce": ["sum", "product", None, 1]}
    return Call(lambda matrix, reduce: a.mm(matrix, reduce=reduce), arguments)


@call(weight=4)
def product_into_out(draw: Draw) -> Call:
    a, columns = _any_tensor(draw), (2,) * draw.below(2)
    shape, multiply = (*a.shape[:-1], *columns), a.mm if columns else a.mv
    out = ms.from_numpy(draw.numbers(shape, a.dtype)).to(draw.device)
    draw.watch(out)
    outs = [out, None, out.tolist(), a, _array(draw, _other(draw, shape, -1), a.dtype)]
    outs += [_array(draw, (*shape, 1), a.dtype)]
    if draw.device == "cpu":
        outs += [draw.given(out.asnumpy(), ["read-only"])]
        outs += [np.lib.stride_tricks.as_strided(out.asnumpy(), shape, (0,) * len(shape))]
    outs += [_array(draw, shape, np.dtype(bool))] * (a.dtype.kind != "b")
    too_wide = [1j] * (a.dtype.kind != "c") + [0.5] * (a.dtype.kind not in "fc")
    factors = [1, *_NOT_NUMBERS, *too_wide]
    x = _operands(draw, a, (a.shape[-1], *columns), 0)
    return Call(
        lambda x, out, alpha, beta: multiply(x, out=out, alpha=alpha, beta=beta),
        {"x": x, "out": outs, "alpha": factors, "beta": factors},
    )


@call(weight=2)
def dense_times_sparse(draw: Draw) -> Call:
    a = _any_tensor(draw)
    operands = _operands(draw, a, (2, a.shape[-2])[draw.below(2) :], -1)
    return Call(a.__rmatmul__, {"dense": [*operands, _array(draw, (), a.dtype)]})


@call(weight=2)
def sparse_times_sparse(draw: Draw) -> Call:
    a = _any_tensor(draw)
    shape = (*a.shape[:-2], a.shape[-1], 3)
    shapes = shape, _other(draw, shape, draw.below(a.ndim - 1))
    factors = [_tensor(draw, each, dtype=a.dtype) for each in shapes]
    with_heads = random_sparse(draw, CSR, (a.shape[-1], a.shape[-1], 2), 2, a.dtype).tensor
    vector = _tensor(draw, a.shape[-1:], (COO,))
    return Call(operator.matmul, {"left": [a], "right": [*factors, with_heads, vector]})


@call()
def masked_matmul(draw: Draw) -> Call:
    mask = _any_tensor(draw, (CSR, COO))
    x = _operands(draw, mask, (*mask.shape[:-1], 2), draw.below(mask.ndim))
    y = _operands(draw, mask, (*mask.shape[:-2], 2, mask.shape[-1]), draw.below(mask.ndim))
    return Call(sparse.masked_matmul, {"x": x, "y": y, "mask": [mask, *_NOT_SPARSE]})


@call()
def addmm(draw: Draw) -> Call:
    a = _tensor(draw, _shape(draw, 2), (CSR, COO))
    added = _operands(draw, a, (a.shape[0], 2), draw.below(2))
    y = _operands(draw, a, (a.shape[1], 2), draw.below(2))
    arguments = {"input": [*added, a], "x": [a, *_NOT_SPARSE], "y": y, "beta": [1, *_NOT_NUMBERS]}
    return Call(sparse.addmm, arguments)


@call(weight=3)
def arithmetic(draw: Draw) -> Call:
    a, function = _any_tensor(draw), draw.one_of((sparse.add, sparse.multiply, sparse.divide))
    axis = draw.below(a.ndim)
    others = [*_operands(draw, a, a.shape, axis), _array(draw, (2, *a.shape), a.dtype)]
    others += [_tensor(draw, shape) for shape in (_other(draw, a.shape, axis), (1, *a.shape))]
    others += [1] * (function is sparse.add)
    return Call(function, {"x": [a, draw.one_of(_NOT_SPARSE)], "y": others})


@call(weight=4)
def subscript(draw: Draw) -> Call:
    a = _any_tensor(draw)
    axis = draw.below(a.ndim)
    extent, whole = a.shape[axis], (slice(None),) * axis
    outside = draw.one_of((extent, -extent - 1, 2**32, -(2**63)))
    arrays = np.array([0, outside]), np.ones(extent + 1, bool), np.zeros(2), np.zeros(2, np.uint8)
    items = [outside, 2**70, [outside], *map(draw.given, arrays), slice(0, 1, 0), slice(0.5), a]
    items += [draw.one_of(_NOT_INTEGERS), draw.one_of(_NOT_ARRAYS)]
    keys = [(*whole, item) if axis else item for item in items]
    unpaired, too_many = ([0, 1], [0, 1, 0]), (0,) * (a.ndim + 1)
    return Call(a.__getitem__, {"key": [(*whole, 0), *keys, unpaired, too_many, (..., ...)]})


@call(weight=3)
def reduction(draw: Draw) -> Call:
    a = _any_tensor(draw)
    methods = (a.sum, a.mean, a.var, lambda axis: sparse.sum(a, axis), a.max, a.min)
    method = draw.one_of(methods[: 4 if a.dtype.kind == "c" else 6])
    return Call(method, {"axis": [0, *_wrong_axes(draw, a.ndim), (0, -a.ndim), (0, a.ndim)]})


@call()
def softmax(draw: Draw) -> Call:
    a = _tensor(draw, _shape(draw, 2), (CSR, COO), np.dtype("float32"))
    return Call(functional.softmax, {"x": [a, *_NOT_SPARSE], "axis": [-1, *_wrong_axes(draw, 2)]})


@call()
def cast(draw: Draw) -> Call:
    a = _any_tensor(draw)
    wide = COO([[0, 40_000]], a.values[:0].sum()[None], (2, 50_000))
    index_dtypes = ["int16", "float32", "int8", "uint64", draw.one_of(_NOT_DTYPES)]
    arguments = {"x": [a, wide, *_NOT_SPARSE], "index_dtype": index_dtypes}
    return Call(sparse.cast, arguments | {"value_dtype": [None, *_NOT_DTYPES]})


@call()
def to(draw: Draw) -> Call:
    devices = [draw.device, "tpu", "cuda:x", "cuda:-1", "cuda:999", 1.5, ""]
    return Call(_any_tensor(draw).to, {"device": devices, "dtype": [None, *_NOT_DTYPES]})


@call()
def to_sparse_coo(draw: Draw) -> Call:
    a = _any_tensor(draw)
    return Call(a.to_sparse_coo, {"sparse_dim": [1, 0, -1, a.ndim + 1, *_NOT_INTEGERS]})


@call()
def reshape(draw: Draw) -> Call:
    a = _any_tensor(draw)
    size = a.numel()
    wrong = (size + 1,), (-1, -1), (-1, size - 1), (-2, -size // 2), (), (2**32, 2**32, size), "1"
    return Call(sparse.reshape, {"x": [a], "shape": [(1, size), *wrong, (1.0, size), None]})


@call()
def transpose(draw: Draw) -> Call:
    a = _any_tensor(draw)
    order = draw.random.sample(range(a.ndim), a.ndim)
    wrong = [[*order[:-1], last] for last in (order[0], *_wrong_axes(draw, a.ndim))]
    return Call(sparse.transpose, {"x": [a], "perm": [order, *wrong, order[1:], [*order, 0], 0]})


@call()
def slice_axes(draw: Draw) -> Call:
    a = _any_tensor(draw)
    axes = [[0, 1], [0, 0], [0], *([0, axis] for axis in _wrong_axes(draw, a.ndim))]
    bounds = [[0, 1], [0], [0, draw.one_of(_NOT_INTEGERS)], None]
    return Call(sparse.slice, {"x": [a], "axes": axes, "starts": bounds, "ends": bounds})


@call(weight=2)
def stack(draw: Draw) -> Call:
    a, axis = _any_tensor(draw), draw.below(2)
    misfits = [_tensor(draw, shape) for shape in (_other(draw, a.shape, 1 - axis), (*a.shape, 2))]
    blocks = [[a, a], *([a, b] for b in (*misfits, draw.one_of(_NOT_SPARSE))), [], a]
    arguments = {"blocks": blocks, "format": [None, "csc", 1], "dtype": [None, *_NOT_DTYPES]}
    return Call(sparse.hstack if axis else sparse.vstack, arguments)


@call()
def diags(draw: Draw) -> Call:
    size, dtype = 3 + draw.below(4), draw.dtype()
    main, upper, long = (_array(draw, (n,), dtype) for n in (size, size - 1, size + 1))
    diagonals = [[main, upper], [main], [main, long], [main, draw.one_of(_NOT_ARRAYS)], None]
    offsets = [[0, 1], [0, 0], [0], [0, draw.one_of(_NOT_INTEGERS)], None]
    shapes = [(size, size), (size,), (size, -1), (size + 1, size + 1), (size, size, 1)]
    return Call(sparse.diags, {"diagonals": diagonals, "offsets": offsets, "shape": shapes})


@call()
def coo2csr(draw: Draw) -> Call:
    rows = np.array([0, *sorted(1 + draw.below(5) for _ in range(4))])
    arrays = rows, rows[::-1], rows - 1, rows + 6, rows.astype(float), rows[None]
    heights = [6, int(rows[-1]), -1, 2**60, *_NOT_INTEGERS]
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
    sides = [draw.given(b), *wrong, draw.one_of(_NOT_ARRAYS)]
    return Call(linalg.solve, {"A": systems, "b": sides, "rtol": [None, -1, np.nan, "1", [1, 2]]})


@call()
def several_columns(draw: Draw) -> Call:
    a = _systems(draw, size := 2 + draw.below(5))[0]
    arguments = {
        "A": [a, a[1:], None],
        "b": _operands(draw, a, (size, 2), 0),
        "x0": [*_operands(draw, a, (size, 2), draw.below(2)), _array(draw, (size,), a.dtype)],
    }
    return Call(draw.one_of((linalg.cg, linalg.bicgstab, linalg.gmres)), arguments)


@call()
def amg(draw: Draw) -> Call:
    systems = _systems(draw, size := 4 + 2 * draw.below(3))
    vectors = np.ones((size, 2), np.float32)
    wrong = [draw.given(each) for each in (vectors[1:], vectors[..., None], vectors * np.nan)]
    arguments = {
        "A": [*systems[:4], systems[0].with_diagonal(0), *_NOT_SPARSE[1::2]],
        "near_null_space": [draw.given(vectors), *wrong, draw.one_of(_NOT_ARRAYS)],
        "block_size": [2, 0, -1, size - 1, 2**63, *_NOT_INTEGERS],
    }
    return Call(linalg.amg, arguments)


@call()
def lu(draw: Draw) -> Call:
    systems = _systems(draw, size := 2 + draw.below(5))
    factorise = linalg.lu if draw.device == "cpu" else linalg.ilu0
    sides = _operands(draw, systems[0], (size, 2)[: 1 + draw.below(2)], 0)
    return Call(lambda a, b: factorise(a)(b), {"A": systems, "b": sides})


def _clouds(draw: Draw) -> list[object]:
    shape, dtype = (*_shape(draw, 4), 3), np.dtype("float32")
    kinds = (shape, 4), (shape, 5), (shape[1:], 3)
    return [*(random_sparse(draw, COO, *kind, dtype).tensor for kind in kinds), *_NOT_SPARSE]


def _wrong_steps(draw: Draw, least: int) -> list[object]:
    return [least - 1, 2**63, (1, 1), (1, 1, least - 1), draw.one_of(_NOT_INTEGERS)]


@call(weight=2)
def convolution(draw: Draw) -> Call:
    clouds = _clouds(draw)
    misfits = [_array(draw, each, clouds[0].dtype) for each in ((2, 2, 3, 2), (0, 2, 2, 3, 2))]
    arguments = {
        "x": clouds,
        "weight": [*_operands(draw, clouds[0], (2, 2, 2, 3, 2), 3), *misfits],
        "bias": _operands(draw, clouds[0], (2,), 0),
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
    batch, heads, queries, keys, width = _shape(draw, 5)
    shapes = (queries, keys), (queries, keys + 1), (batch * heads + 1, queries, keys)
    masks = [_tensor(draw, shape, (CSR, COO), np.dtype("float32")) for shape in shapes]
    arguments = {
        "query": _operands(draw, masks[0], (batch, heads, queries, width), draw.below(4)),
        "key": _operands(draw, masks[0], (batch, heads, keys, width), draw.below(4)),
        "value": _operands(draw, masks[0], (batch, heads, keys, 2), draw.below(3)),
        "sparse_mask": [*masks, *_NOT_SPARSE],
        "key_padding_mask": _operands(draw, masks[0], (batch, keys), draw.below(2)),
        "attn_mask": _operands(draw, masks[0], (queries, keys), draw.below(2)),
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
    (name, other), shape = draw.random.sample(list(OPTIMIZERS), 2), _shape(draw, 2)
    sources = (name, shape), (other, shape), (name, shape, shape), (name, (*shape, 2))
    states = [_after_a_step(draw, *source).state_dict() for source in sources]
    spoiled = [states[0] | {key: draw.one_of((None, "text", [1], {0: 1}))} for key in states[0]]
    load = _after_a_step(draw, name, shape).load_state_dict
    return Call(load, {"state_dict": [*states, *spoiled, {}, None]})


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
