"""Products of every kind."""

import math

import numpy as np

from msparse import sparse
from stress.formulas import among_largest, dense_attention
from stress.inputs import Draw, Shape, on_host
from stress.mirror import (
    COO,
    CSR,
    ROW,
    Mirror,
    any_sparse,
    check_close,
    check_dense,
    check_equal,
    check_sparse,
)
from stress.promotion import fractional, promoted, widened, with_number
from stress.steps.conversions import with_values, write_values
from stress.steps.registry import is_factor, is_matrix, is_real, step

_WIDTHS = (0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3)  # few, as each width may compile a kernel
_WRITABLE_LAYOUTS = ("plain", "plain", "strided", "reversed", "Fortran")


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    dtype = promoted(left.dtype, right.dtype)
    return (widened(left, dtype) @ widened(right, dtype)).astype(dtype, copy=False)


def _batch_beside(draw: Draw, a: Mirror) -> Shape:
    """Batch axes that broadcast with those of `a`."""
    batch = a.shape[:-2]
    if draw.chance(0.6):
        return batch
    extents = [1, *(draw.one_of((1, extent)) for extent in batch)]
    axis = draw.below(len(extents))
    if (1, *batch)[axis] == 1:  # only one such axis, as each multiplies the width that kernels see
        extents[axis] = draw.one_of((0, 2, 2, 2))
    return tuple(extents[draw.below(len(extents) + 1) :])


def _right_matrix(draw: Draw, a: Mirror) -> np.ndarray:
    shape = (*_batch_beside(draw, a), a.shape[-1], draw.one_of(_WIDTHS))
    return draw.numbers(shape, draw.dtype(a.dtype))


def _right_factor(draw: Draw, a: Mirror) -> Mirror:
    shape = (*_batch_beside(draw, a), a.shape[-1], *draw.extents(1))
    return any_sparse(draw, shape, draw.dtype(a.dtype), is_factor=True)


def _sparse_product(draw: Draw, a: Mirror, b: Mirror) -> Mirror:
    result, format = a.tensor @ b.tensor, CSR if a.format is CSR else COO
    return check_sparse(draw, result, product(a.dense, b.dense), a.stored @ b.stored, format)


@step(is_factor, weight=4)
def mv(draw: Draw, a: Mirror) -> None:
    x = draw.numbers((a.shape[-1], 1)[: 1 + draw.chance(0.2)], draw.dtype(a.dtype))
    check_dense(a.tensor.mv(draw.given(x)), product(a.dense, x))


@step(is_factor, weight=4)
def mm(draw: Draw, a: Mirror) -> None:
    x = _right_matrix(draw, a)
    result = a.tensor.mm(draw.given(x)) if draw.chance(0.5) else a.tensor @ draw.given(x)
    check_dense(result, product(a.dense, x))


@step(is_factor, weight=3)
def dense_times_sparse(draw: Draw, a: Mirror) -> None:
    leading = () if draw.chance(0.5) else (*_batch_beside(draw, a), draw.one_of(_WIDTHS))
    x = draw.numbers((*leading, a.shape[-2]), draw.dtype(a.dtype))
    check_dense(draw.given(x) @ a.tensor, product(x, a.dense))


@step(is_factor, weight=3)
def product_into_out(draw: Draw, a: Mirror) -> None:
    is_vector = draw.chance(0.5)
    x = draw.numbers(a.shape[-1:], draw.dtype(a.dtype)) if is_vector else _right_matrix(draw, a)
    natural = promoted(a.dtype, x.dtype)
    dtype = promoted(natural, draw.dtype(natural))
    factors = (0, 1) if natural.kind == "b" else (0, 1, 2, 0.5 if natural.kind in "fc" else 3)
    plain = widened(a.dense, dtype) @ widened(x, dtype)
    alpha, beta = draw.one_of(factors), draw.one_of(factors)
    is_overlapping = x.shape == plain.shape and x.dtype == dtype and draw.chance(0.5)
    draw.note("alpha", alpha, "beta", beta, "out is the dense operand:", is_overlapping)
    before = x if is_overlapping else draw.numbers(plain.shape, dtype)
    expected = plain.dtype.type(alpha) * plain + plain.dtype.type(beta) * widened(before, dtype)
    if beta == 0 and dtype.kind in "fc" and not is_overlapping:
        before[...] = np.nan
    out = draw.given(before, _WRITABLE_LAYOUTS)
    multiply = a.tensor.mv if is_vector else a.tensor.mm
    result = multiply(out if is_overlapping else draw.given(x), out=out, alpha=alpha, beta=beta)
    check_dense(result, expected.astype(dtype))
    check_equal(on_host(out), result.asnumpy())
    draw.watch(out)


@step(is_factor)
def scaled_product(draw: Draw, a: Mirror) -> None:
    x, alpha = _right_matrix(draw, a), draw.one_of((2, 3, 0.5))
    draw.note("alpha", alpha)
    dtype = with_number(promoted(a.dtype, x.dtype), alpha)
    expected = (alpha * (widened(a.dense, dtype) @ widened(x, dtype))).astype(dtype)
    check_dense(a.tensor.mm(draw.given(x), alpha=alpha), expected)


@step(is_factor, weight=3)
def sparse_times_sparse(draw: Draw, a: Mirror) -> Mirror:
    is_square = a.shape[-1] == a.shape[-2]
    return _sparse_product(draw, a, a if is_square and draw.chance(0.5) else _right_factor(draw, a))


@step(is_factor)
def repeated_product(draw: Draw, a: Mirror) -> Mirror:
    """A pattern's plans come into use by its third product, and must not hold on to values."""
    kind = draw.one_of(("A @ x", "x @ A", "A @ B"))
    draw.note(kind, "four times")
    if kind == "A @ B":
        b = _right_factor(draw, a)
    else:
        x = draw.numbers((a.shape[-1 if kind == "A @ x" else -2],), a.dtype)
        given = draw.given(x)
    for turn in range(4):
        if turn == 3:
            a = (write_values if a.is_writable else with_values)(draw, a) or a
        if kind == "A @ B":
            _sparse_product(draw, a, b)
        elif kind == "A @ x":
            check_dense(a.tensor @ given, product(a.dense, x))
        else:
            check_dense(given @ a.tensor, product(x, a.dense))
    return a


@step(lambda a: is_factor(a) and is_real(a))
def reduced_product(draw: Draw, a: Mirror) -> None:
    x, reduce = _right_matrix(draw, a), draw.one_of(("mean", "max", "min"))
    x = x.real
    draw.note(reduce)
    dtype = promoted(a.dtype, x.dtype)
    dtype = fractional(dtype) if reduce == "mean" else dtype
    terms = widened(a.dense, dtype)[..., None] * widened(x, dtype)[..., None, :, :]
    stored = a.stored[..., None]
    counts = stored.sum(-2)
    if reduce == "mean" or not terms.size:
        expected = terms.sum(-2) / np.maximum(counts, 1)
    elif reduce == "max":
        expected = np.where(counts, terms.max(-2, where=stored, initial=terms.min()), 0)
    else:
        expected = np.where(counts, terms.min(-2, where=stored, initial=terms.max()), 0)
    result = a.tensor.mm(draw.given(x), reduce=reduce)
    check_dense(result, expected.astype(dtype), is_rounded=reduce == "mean")


@step(lambda a: a.sparse_ndim == 2 and a.dense.ndim == 3, weight=3)
def product_with_heads(draw: Draw, a: Mirror) -> None:
    shape = (a.shape[2], a.shape[1], draw.one_of(_WIDTHS))[draw.below(2) :]
    x = draw.numbers(shape, draw.dtype(a.dtype))
    check_dense(a.tensor.mm(draw.given(x)), product(a.dense.transpose(2, 0, 1), x))


@step(lambda a: a.format is not ROW and a.sparse_ndim == a.dense.ndim > 1)
def masked_matmul(draw: Draw, a: Mirror) -> Mirror:
    inner = draw.one_of(_WIDTHS)
    x = draw.numbers((*a.shape[:-1], inner), draw.dtype(a.dtype))
    y = draw.numbers((*a.shape[:-2], inner, a.shape[-1]), draw.dtype(x.dtype))
    result = sparse.masked_matmul(draw.given(x), draw.given(y), a.tensor)
    return check_sparse(draw, result, product(x, y) * a.stored, a.stored, a.format)


@step(lambda a: a.format is not ROW and a.sparse_ndim == a.dense.ndim > 1)
def masked_sparse_product(draw: Draw, a: Mirror) -> Mirror:
    (*batch, rows, columns), (inner,) = a.shape, draw.extents(1)
    x = any_sparse(draw, (*batch, rows, inner), draw.dtype(a.dtype), is_factor=True)
    y = any_sparse(draw, (*batch, inner, columns), draw.dtype(x.dtype), is_factor=True)
    result = sparse.masked_matmul(x.tensor, y.tensor, a.tensor)
    return check_sparse(draw, result, product(x.dense, y.dense) * a.stored, a.stored, a.format)


@step(lambda a: is_matrix(a) and is_real(a))
def topk_matmul(draw: Draw, a: Mirror) -> Mirror:
    b = any_sparse(draw, (a.shape[1], *draw.extents(1)), a.dtype)
    k, threshold = draw.below(4), draw.one_of((None, None, 0, 2))
    draw.note("k", k, "threshold", threshold)
    whole = widened(a.dense, a.dtype) @ widened(b.dense, a.dtype)
    kept = among_largest(whole, a.stored @ b.stored, k) & (threshold is None or whole > threshold)
    result = sparse.topk_matmul(a.tensor, b.tensor, k, threshold)
    return check_sparse(draw, result, (whole * kept).astype(a.dtype), kept, None)


@step(lambda a: is_factor(a) and a.dtype.kind in "iuf")
def min_plus_product(draw: Draw, a: Mirror) -> None:
    x = draw.numbers((a.shape[-1], draw.one_of(_WIDTHS)), a.dtype)
    unreached = math.inf if a.dtype.kind == "f" else 100
    lengths = a.dense[..., None]
    expected = (lengths + x).astype(object)
    if a.dtype.kind != "f":  # sums stop at the ends of the range, and the highest means no path
        lowest, highest = np.iinfo(a.dtype).min, np.iinfo(a.dtype).max
        expected = (lengths.astype(object) + x.astype(object)).clip(lowest, highest)
        expected[(lengths == highest) | (x == highest)] = highest
    expected = np.where(a.stored[..., None], expected, math.inf).min(-2, initial=math.inf)
    expected[~a.stored.any(-1)] = unreached
    multiply = a.tensor.mv if x.shape[1] == 1 else a.tensor.mm
    result = multiply(draw.given(x), reduce="min", combine="add", duplicates="add", empty=unreached)
    check_dense(result, expected.astype(a.dtype))


@step(lambda a: a.format is not ROW and a.sparse_ndim == a.dense.ndim in (2, 3))
def attention(draw: Draw, a: Mirror) -> None:
    """The tensor is the mask, of all heads or of each."""
    *stacked, queries, keys = a.shape
    batch, heads = draw.one_of([(*stacked, 1), (1, *stacked)]) if stacked else draw.extents(2)
    width, dtype = draw.one_of(_WIDTHS), np.dtype(np.float32)
    operands = [draw.numbers((batch, heads, n, width), dtype) for n in (queries, keys, keys)]
    padding, pairs = (draw.numbers((n, keys), dtype) for n in (batch, queries))
    seen, options = a.stored.reshape(batch, heads, queries, keys) if stacked else a.stored, {}
    if draw.chance(0.5):
        options["key_padding_mask"] = draw.given(padding)
        seen = seen & (padding != 0)[:, None, None]
    if draw.chance(0.5):
        options["attn_mask"] = draw.given(pairs)
        seen = seen & (pairs != 0)
    draw.note(batch, "by", heads, "heads, with", list(options))
    result = sparse.nn.functional.attention(*map(draw.given, operands), a.tensor, **options)
    check_close(result, dense_attention(*operands, seen), dtype)
