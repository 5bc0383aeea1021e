"""Products of many ordinary matrices, and their gradients, on the grouped GEMM kernels."""

from typing import Any, NamedTuple

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.gemm_table import Products
from msparse._core.autograd.graph import gradient_rule
from msparse._core.backends import in_dtype, kernels_of


class _Matrices(NamedTuple):
    """Where matrices lie, in elements. Each field is a number, or has an item for each matrix."""

    address: Any
    row_step: Any
    column_step: Any

    @property
    def T(self) -> "_Matrices":
        return _Matrices(self.address, self.column_step, self.row_step)

    def moved(self, distance: Array) -> "_Matrices":
        return self._replace(address=self.address + distance)


def _readable(array: Array, dtype: DType) -> Array:
    """`array` in `dtype`, with its rows or else its columns contiguous."""
    kernels, array = kernels_of(array), in_dtype(array, dtype)
    return array if kernels.is_contiguous(array.swapaxes(-1, -2)) else kernels.contiguous(array)


def _located(array: Array) -> _Matrices:
    """The first matrix of a readable array."""
    kernels, (rows, columns) = kernels_of(array), array.shape[-2:]
    steps = (columns, 1) if kernels.is_contiguous(array) else (1, rows)
    return _Matrices(kernels.address_of(array) // array.itemsize, *steps)


def _readable_batch(batch: Array, dtype: DType) -> Array:
    """A batch that repeats one matrix becomes that matrix alone."""
    return _readable(batch if batch.strides[0] else batch[:1], dtype)


def _each_of(batch: Array) -> _Matrices:
    return _located(batch).moved(np.arange(len(batch)) * batch.shape[1] * batch.shape[2])


def _all_located(arrays: list[Array], dtype: DType) -> _Matrices:
    """Where matrices lie, once those that are not readable are replaced in the list."""
    facts = kernels_of(arrays[0]).survey(arrays)
    columns = np.array([array.shape[1] for array in arrays])
    places = np.stack([facts.address // dtype.itemsize, columns, np.ones_like(columns)])
    is_usual = (facts.is_plain != 0) & (facts.kind == facts.kind[0]) & (arrays[0].dtype == dtype)
    copies = {}
    for index in np.flatnonzero(~is_usual).tolist():
        array = arrays[index]
        key = facts.address[index], array.shape, array.strides, array.dtype
        if key not in copies:
            copies[key] = _readable(array, dtype)
        arrays[index] = copies[key]
        places[:, index] = _located(copies[key])
    return _Matrices(*places)


def _multiply(sizes: Any, left: _Matrices, right: _Matrices, out: _Matrices, like: Array) -> None:
    """`out = left @ right`. A row-major result is the column-major `right.T @ left.T`."""
    rows, depth, columns = sizes
    fields = columns, rows, depth, *right.T, *left.T, out.address, out.row_step
    integers = np.broadcast_arrays(*(np.array(field, np.int64, ndmin=1) for field in fields))
    alpha = np.ones(len(integers[0]), like.dtype)
    products = Products(*integers, alpha, np.zeros_like(alpha)).simplified()  # type: ignore[call-arg]
    if len(products.m):
        kernels_of(like).bind_gemm(products, like.dtype)()


def pairwise(lefts: list[Array], rights: list[Array], dtype: DType) -> list[Array]:
    kernels, working = kernels_of(lefts[0]), dtypes.arithmetic_dtype(dtype)
    shapes = [(len(left), right.shape[1]) for left, right in zip(lefts, rights, strict=True)]
    kernels.require_room((sum(rows * columns for rows, columns in shapes),), working)
    sides = list(lefts), list(rights), [kernels.xp.empty(shape, working) for shape in shapes]
    left, right, out = (_all_located(side, working) for side in sides)
    rows, columns = zip(*shapes, strict=True)
    _multiply((rows, list(map(len, rights)), columns), left, right, out, sides[2][0])
    return sides[2] if working == dtype else [in_dtype(array, dtype) for array in sides[2]]


def batched(left: Array, right: Array, dtype: DType) -> Array:
    working = dtypes.arithmetic_dtype(dtype)
    out = kernels_of(left).empty((*left.shape[:2], right.shape[2]), working)
    if out.size:
        left, right = _readable_batch(left, working), _readable_batch(right, working)
        _multiply(
            (*left.shape[1:], right.shape[2]), _each_of(left), _each_of(right), _each_of(out), out
        )
    return in_dtype(out, dtype)


def segmented(x: Array, offsets: Array, weights: Array, dtype: DType) -> Array:
    working = dtypes.arithmetic_dtype(dtype)
    out = kernels_of(x).empty((len(x), weights.shape[2]), working)
    x, weights = _readable(x, working), _readable_batch(weights, working)
    sizes = np.diff(offsets), *weights.shape[1:]
    _multiply(sizes, _segments(x, offsets), _each_of(weights), _segments(out, offsets), out)
    return in_dtype(out, dtype)


def _segments(array: Array, offsets: Array) -> _Matrices:
    whole = _located(array)
    return whole.moved(offsets[:-1] * whole.row_step)


@gradient_rule
def left_gradient(gradient: Array, right: Array) -> Array:
    if gradient.ndim == 2:
        return left_gradient(gradient[None], right[None])[0]
    return batched(gradient, right.swapaxes(1, 2), gradient.dtype)


@gradient_rule
def right_gradient(gradient: Array, left: Array) -> Array:
    if gradient.ndim == 2:
        return right_gradient(gradient[None], left[None])[0]
    return batched(left.swapaxes(1, 2), gradient, gradient.dtype)


@gradient_rule
def rows_gradient(gradient: Array, offsets: Array, weights: Array) -> Array:
    return segmented(gradient, offsets, weights.swapaxes(1, 2), gradient.dtype)


@gradient_rule
def weights_gradient(gradient: Array, offsets: Array, x: Array) -> Array:
    """An empty segment is a product of depth 0, which writes zeros."""
    working = dtypes.arithmetic_dtype(gradient.dtype)
    x, gradient = _readable(x, working), _readable(gradient, working)
    out = kernels_of(x).empty((len(offsets) - 1, x.shape[1], gradient.shape[1]), working)
    sizes = x.shape[1], np.diff(offsets), gradient.shape[1]
    _multiply(sizes, _segments(x, offsets).T, _segments(gradient, offsets), _each_of(out), out)
    return out
