"""Products of many ordinary matrices, and their gradients, on the grouped GEMM kernels."""

import itertools
import math
from typing import Literal, NamedTuple

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.devices import CPU
from msparse._base.gemm_table import Products
from msparse._core.autograd.graph import gradient_rule, joint_rule
from msparse._core.backends import device_of, in_dtype, kernels_of


class _Matrices(NamedTuple):
    """Where matrices lie, in elements. Each field is a number, or has an item for each matrix."""

    address: Array
    row_step: Array
    column_step: Array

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
    """Like `_readable`, but a batch that broadcasts one matrix is cut to that matrix."""
    return _readable(batch if batch.strides[0] else batch[:1], dtype)


def _each_of(batch: Array) -> _Matrices:
    return _located(batch).moved(np.arange(len(batch)) * batch.shape[1] * batch.shape[2])


def _all_located(arrays: list[Array], dtype: DType) -> tuple[Array, _Matrices]:
    """The shapes and places of matrices. Unreadable ones are replaced in `arrays` by copies."""
    facts = kernels_of(arrays[0]).survey(arrays)
    shapes = np.array([list(map(len, arrays)), [array.shape[1] for array in arrays]], np.int64)
    columns = shapes[1]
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
    return shapes, _Matrices(*places)


def _multiply(
    sizes: tuple[Array, ...], left: _Matrices, right: _Matrices, out: _Matrices, like: Array
) -> None:
    """`out = left @ right`. A row-major result is the column-major `right.T @ left.T`."""
    rows, depth, columns = sizes
    fields = columns, rows, depth, *right.T, *left.T, out.address, out.row_step
    products = Products.plain(len(out.address), like.dtype, *fields)
    if len(products.m):
        kernels_of(like).bind_gemm(products, like.dtype)()


def pairwise(
    lefts: list[Array],
    rights: list[Array],
    dtype: DType,
    transposed: Literal["left", "right"] | None = None,
) -> list[Array]:
    """The products, with one side `transposed` by swapping its steps, not through views."""
    kernels, working = kernels_of(lefts[0]), dtypes.arithmetic_dtype(dtype)
    lefts, rights = list(lefts), list(rights)  # these lists keep any copies alive
    (rows, depth), left = _all_located(lefts, working)
    (right_rows, columns), right = _all_located(rights, working)
    if transposed == "left":
        rows, depth, left = depth, rows, left.T
    elif transposed == "right":
        columns, right = right_rows, right.T
    shapes = list(zip(rows.tolist(), columns.tolist(), strict=True))
    *starts, size = itertools.accumulate(map(math.prod, shapes), initial=0)
    block = kernels.empty((size,), working)  # many small results would each need fresh pages
    out = _Matrices(kernels.address_of(block) // working.itemsize + np.array(starts), columns, 1)
    _multiply((rows, depth, columns), left, right, out, block)
    block = in_dtype(block, dtype)
    return [block[at : at + m * n].reshape(m, n) for at, (m, n) in zip(starts, shapes, strict=True)]


def batched(left: Array, right: Array, dtype: DType) -> Array:
    kernels, working = kernels_of(left), dtypes.arithmetic_dtype(dtype)
    shape = *left.shape[:2], right.shape[2]
    kernels.require_room(shape, working)
    if not (left.size and right.size):
        return kernels.zeros(shape, dtype)
    left, right = _readable_batch(left, working), _readable_batch(right, working)
    if device_of(left) is CPU:
        out, sizes = kernels.empty(shape, working), (*left.shape[1:], right.shape[2])
        _multiply(sizes, _each_of(left), _each_of(right), _each_of(out), out)
    else:  # cuBLAS takes a batch of one shape in one call, with no table
        out = kernels.xp.matmul(left, right)
        if len(out) < shape[0]:  # both batches repeat one matrix
            out = kernels.contiguous(kernels.xp.broadcast_to(out, shape))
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


@joint_rule
def left_gradients(gradients: list[Array], rights: list[Array]) -> list[Array]:
    return pairwise(gradients, rights, gradients[0].dtype, transposed="right")


@joint_rule
def right_gradients(gradients: list[Array], lefts: list[Array]) -> list[Array]:
    return pairwise(lefts, gradients, gradients[0].dtype, transposed="left")


@gradient_rule
def left_gradient(gradient: Array, right: Array) -> Array:
    return batched(gradient, right.swapaxes(1, 2), gradient.dtype)


@gradient_rule
def right_gradient(gradient: Array, left: Array) -> Array:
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
