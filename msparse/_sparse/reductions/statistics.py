"""Means, variances and extremes along axes. Absent entries count as zeros."""

import functools
import math
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.plans import planned
from msparse._base.shapes import as_axes
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype
from msparse._core.handles import AnySparse, Sparse, Tensor, wrap, wrap_like, wrap_sparse
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._core.patterns.rearrange import single_row
from msparse._dense.reductions.variance import chosen_correction
from msparse._sparse.formats import coalesced, without_dense_axes
from msparse._sparse.reductions.cells import Axes, kept_shape, reduced
from msparse._sparse.reductions.sums import sums


def mean(sparse: Sparse, axis: Any, keepdims: bool) -> Tensor:
    dtype = float_dtype(sparse._values.dtype)

    def means(sparse: Sparse, axes: Axes) -> Tensor:
        totals = sums(in_double_precision(sparse), axes)
        return (totals / float(count_along(sparse._pattern, axes))).to(dtype=dtype)

    return reduced(means, sparse, axis, keepdims, dtype, words_per_cell=2, words_per_value=1)


def variance(sparse: Sparse, axis: Any, keepdims: bool, unbiased: Any, correction: Any) -> Tensor:
    correction = chosen_correction(unbiased, correction)
    dtype = np.finfo(float_dtype(sparse._values.dtype)).dtype

    def variances(sparse: Sparse, axes: Axes) -> Tensor:
        numbers = without_dense_axes(in_double_precision(sparse))
        return _variances(numbers, axes, correction).to(dtype=dtype)

    return reduced(variances, sparse, axis, keepdims, dtype, words_per_cell=2, words_per_value=4)


def _variances(sparse: Sparse, axes: Axes, correction: float) -> Tensor:
    """Two passes, so a large mean costs no precision."""
    pattern, values, kernels = sparse._pattern, sparse._values, sparse._pattern.kernels
    kept, count = kept_axes(pattern, axes), float(count_along(pattern, axes))
    freedom = max(count - correction, 0.0)

    def added_up(terms: Array) -> Array:
        return sums(wrap_sparse(pattern, wrap(terms)), axes)._array.reshape(-1)

    means = added_up(values._array)
    means /= count
    deviations = values._array - kernels.gather(means, _cells(pattern, kept))
    squares = _squared(means)
    del means
    minus_absent = added_up(kernels.xp.ones(pattern.nnz))
    minus_absent -= count
    squares *= minus_absent
    squares[minus_absent == 0] = 0  # even if the mean is infinite
    del minus_absent
    squares = kernels.xp.subtract(added_up(_squared(deviations)), squares, out=squares)
    squares /= freedom
    result = wrap(squares.reshape(kept_shape(pattern, axes)))
    return record(result, (values, _variance_gradient, deviations, pattern, kept, freedom))


@gradient_rule
def _variance_gradient(
    gradient: Array, deviations: Array, pattern: Pattern, kept: tuple[int, ...], freedom: float
) -> Array:
    scales = gradient.reshape(-1) * 2 / freedom
    return deviations.conj() * pattern.kernels.gather(scales, _cells(pattern, kept))


def extreme(sparse: Sparse, axis: Any, keepdims: bool, *, is_max: bool) -> Tensor:
    """The largest or the smallest element, or NaN if there is one."""
    require_extreme(sparse, axis, "max" if is_max else "min")
    find = functools.partial(extremes, is_max=is_max)
    return reduced(find, sparse, axis, keepdims, sparse._values.dtype, words_per_cell=2)


def require_extreme(sparse: Sparse, axis: Any, name: str) -> None:
    dtype, shape = sparse._values.dtype, sparse._pattern.shape
    if dtype.kind == "c":
        raise TypeError(f"{name} needs real numbers, not {dtype}")
    if not count_along(sparse._pattern, as_axes(axis, len(shape))):
        raise ValueError(f"{name} of an empty axis has no value: shape {shape}")


def extremes(sparse: Sparse, axes: Axes, is_max: bool) -> Tensor:
    sparse = without_dense_axes(coalesced(sparse))
    pattern, values, kernels = sparse._pattern, sparse._values, sparse._pattern.kernels
    kept, count, dtype = kept_axes(pattern, axes), count_along(pattern, axes), values.dtype
    working = dtypes.uint8 if dtype.kind == "b" else dtypes.arithmetic_dtype(dtype)
    numbers = in_dtype(values._array, working)
    if kept or not pattern.nnz:
        groups, order = grouping(pattern, kept)
        numbers = numbers if order is None else kernels.gather(numbers, order)
        found, stored = (
            kernels.row_extremes(groups, numbers[:, None], is_max)[:, 0],
            groups.indptr[1:] - groups.indptr[:-1],
        )
    else:
        found, stored = (numbers.max if is_max else numbers.min)(keepdims=True), pattern.nnz
    loses_to_zero = found < 0 if is_max else found > 0
    found[loses_to_zero & (stored <= min(count - 1, pattern.nnz))] = 0
    result = wrap(in_dtype(found, dtype).reshape(kept_shape(pattern, axes)))
    return record(result, (values, _extreme_gradient, values, result, pattern, axes))


@gradient_rule
def _extreme_gradient(
    gradient: Array, values: Array, result: Array, pattern: Pattern, axes: Axes
) -> Array:
    """Equal extremes share the gradient evenly. The shares of absent zeros are lost."""
    kernels, kept = pattern.kernels, kept_axes(pattern, axes)
    cells, (groups, order) = _cells(pattern, kept), grouping(pattern, kept)
    best, indptr = kernels.gather(result.reshape(-1), cells), groups.indptr
    wins = (values == best) | kernels.xp.isnan(values)
    ties = kernels.row_sums(groups, wins.astype(dtypes.float64)[:, None], order, dtypes.float64)
    absent = float(count_along(pattern, axes)) - (indptr[1:][cells] - indptr[cells])
    sharers = ties[cells, 0] + absent * (best == 0)
    return kernels.xp.where(wins, kernels.gather(gradient.reshape(-1), cells) / sharers, 0)


def kept_axes(pattern: Pattern, axes: Axes) -> Axes:
    return tuple(axis for axis in range(len(pattern.shape)) if axis not in axes)


def count_along(pattern: Pattern, axes: Axes) -> int:
    """The elements that each number of the result stands for."""
    return math.prod(pattern.shape[axis] for axis in axes)


def _cells(pattern: Pattern, kept: tuple[int, ...]) -> Array:
    """The flat position in the result that each entry belongs to."""
    if not kept or not pattern.nnz:
        return pattern.kernels.zeros((pattern.nnz,), dtypes.int32)
    return single_row(pattern, kept).indices


@planned
def grouping(pattern: Pattern, kept: tuple[int, ...]) -> tuple[CSRIndex, Array | None]:
    """A matrix with a row for each cell of the result, and the order of the values in it."""
    if isinstance(pattern, CSRPattern) and kept == tuple(range(pattern.sparse_ndim - 1)):
        return pattern.csr, None
    cells, total = _cells(pattern, kept), math.prod(pattern.shape[axis] for axis in kept)
    if not kept or not pattern.nnz:
        return CSRIndex(pattern.kernels.compress_rows(cells, total), cells, 1), None
    offsets, order = pattern.kernels.sort_by_key(cells, total)
    return CSRIndex(offsets, order, pattern.nnz), order


def in_double_precision(sparse: AnySparse) -> AnySparse:
    sparse = coalesced(sparse)
    dtype = dtypes.promote(sparse._values.dtype, dtypes.float64)
    return wrap_like(sparse, sparse._values.to(dtype=dtype))


def float_dtype(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else dtypes.default_dtype("f")


def _squared(numbers: Array) -> Array:
    return (numbers * numbers.conj()).real if numbers.dtype.kind == "c" else numbers * numbers
