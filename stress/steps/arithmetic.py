"""Elementwise arithmetic."""

import operator

import numpy as np

from msparse import sparse
from msparse.sparse.nn import functional
from stress.inputs import Draw
from stress.mirror import COO, ROW, Mirror, any_sparse, check_dense, check_sparse, whole_blocks
from stress.promotion import fractional, promoted, with_number
from stress.steps.registry import is_real, step


def _combined(operation: np.ufunc, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    dtype = promoted(left.dtype, right.dtype)
    return operation(left.astype(dtype), right.astype(dtype))


@step(weight=3)
def combine_with_sparse(draw: Draw, a: Mirror) -> Mirror:
    b = a if draw.chance(0.15) else any_sparse(draw, a.shape, draw.dtype(a.dtype))
    can_subtract = "b" not in (a.dtype.kind, b.dtype.kind)
    operation = draw.one_of((operator.add, operator.mul, operator.sub)[: 2 + can_subtract])
    draw.note(operation.__name__, "itself" if b is a else "that")
    format = COO if a.format is ROW and b.sparse_ndim > 1 else a.format
    result, expected = operation(a.tensor, b.tensor), _combined(operation, a.dense, b.dense)
    return check_sparse(draw, result, expected, a.stored | b.stored, format)


@step()
def add_dense(draw: Draw, a: Mirror) -> None:
    x = draw.numbers(a.shape, draw.dtype(a.dtype))
    given = draw.given(x)
    if "b" in (a.dtype.kind, x.dtype.kind) or draw.chance(0.5):
        check_dense(a.tensor + given, _combined(np.add, a.dense, x))
    else:
        check_dense(given - a.tensor, _combined(np.subtract, x, a.dense))


@step()
def multiply_by_dense(draw: Draw, a: Mirror) -> Mirror:
    shape = tuple(draw.one_of((1, extent, extent)) for extent in a.shape)
    x = draw.numbers(shape[draw.below(len(shape)) :], draw.dtype(a.dtype))
    expected = _combined(np.multiply, a.dense, x)
    return check_sparse(draw, a.tensor * draw.given(x), expected, a.stored, a.format)


@step()
def multiply_by_number(draw: Draw, a: Mirror) -> Mirror:
    number = draw.one_of((0, 2, 3, -2.0, 1j if "complex64" in draw.dtypes else 1))
    draw.note(number)
    expected = a.dense.astype(with_number(a.dtype, number)) * number
    return check_sparse(draw, number * a.tensor, expected, a.stored, a.format)


@step()
def divide_by_number(draw: Draw, a: Mirror) -> None:
    check_sparse(draw, a.tensor / 4, a.dense.astype(fractional(a.dtype)) / 4, a.stored, a.format)


@step(lambda a: a.dtype.kind != "b")
def negate(draw: Draw, a: Mirror) -> Mirror:
    return check_sparse(draw, -a.tensor, -a.dense, a.stored, a.format)


@step()
def absolute(draw: Draw, a: Mirror) -> Mirror | None:
    result, expected = abs(a.tensor), np.abs(a.dense)
    mirror = check_sparse(draw, result, expected, a.stored, a.format, is_rounded=not is_real(a))
    return mirror if is_real(a) else None


@step(lambda a: a.dtype.kind in "iuf")
def relu(draw: Draw, a: Mirror) -> Mirror:
    return check_sparse(draw, functional.relu(a.tensor), np.maximum(a.dense, 0), a.stored, a.format)


@step()
def mask_as(draw: Draw, a: Mirror) -> Mirror:
    x = draw.numbers(a.shape, draw.dtype(a.dtype))
    result = sparse.mask_as(draw.given(x), a.tensor)
    return check_sparse(draw, result, x * a.stored, a.stored, a.format)


@step(lambda a: a.dtype.kind == "f" and a.sparse_ndim > 1)
def softmax(draw: Draw, a: Mirror) -> None:
    powers = np.exp(a.dense.astype(np.float64)) * a.stored
    totals = powers.sum(a.sparse_ndim - 1, keepdims=True)
    expected = (powers / np.where(totals, totals, 1)).astype(a.dtype)
    check_sparse(draw, functional.softmax(a.tensor), expected, a.stored, a.format, is_rounded=True)


@step(is_real)
def compare(draw: Draw, a: Mirror) -> Mirror | None:
    operation = draw.one_of((operator.gt, operator.lt, operator.ne))
    b = any_sparse(draw, a.shape, a.dtype) if draw.chance(0.5) else None
    number = draw.below(2) if operation is operator.gt else 0
    draw.note(operation.__name__, "that" if b else number)
    result = operation(a.tensor, b.tensor if b else number)
    expected = operation(a.dense, b.dense if b else number)
    mirror = check_sparse(draw, result, expected, whole_blocks(expected, result.sparse_dim()), None)
    return mirror if "bool" in draw.dtypes else None


@step(is_real)
def larger_or_smaller(draw: Draw, a: Mirror) -> Mirror:
    b, name = any_sparse(draw, a.shape, a.dtype), draw.one_of(("maximum", "minimum"))
    draw.note(name)
    result, expected = getattr(a.tensor, name)(b.tensor), getattr(np, name)(a.dense, b.dense)
    return check_sparse(draw, result, expected, a.stored | b.stored, None)


@step(lambda a: a.dtype.kind in "if")
def clamp_and_square(draw: Draw, a: Mirror) -> Mirror:
    result, expected = a.tensor.clamp(-1, 2) ** 2, a.dense.clip(-1, 2) ** 2
    return check_sparse(draw, result, expected, a.stored, a.format)


@step()
def intersect(draw: Draw, a: Mirror) -> Mirror:
    shape = a.shape if draw.chance(0.7) else tuple(draw.one_of((1, each)) for each in a.shape)
    b = any_sparse(draw, shape, draw.dtype(a.dtype))
    result, expected = a.tensor.multiply(b.tensor), _combined(np.multiply, a.dense, b.dense)
    return check_sparse(draw, result, expected, a.stored & b.stored, None)


@step()
def complex_parts(draw: Draw, a: Mirror) -> Mirror:
    check_sparse(draw, a.tensor.real, a.dense.real, a.stored, a.format)
    check_sparse(draw, a.tensor.imag, a.dense.imag, a.stored, a.format)
    expected = a.dense if is_real(a) else a.dense.conj()
    return check_sparse(draw, a.tensor.conj(), expected, a.stored, a.format)
