"""Means, variances and extremes along axes. Absent entries count as zeros."""

import math
from typing import Any, NamedTuple

import numpy as np

from msparse import _dtypes
from msparse._arrays import Array, DType, Shape, Structure
from msparse._core.graph import gradient_rule, record
from msparse._core.handles import Sparse, wrap, wrap_sparse
from msparse._core.pattern import CSRPattern, Pattern, planned
from msparse._core.rearrange import single_row
from msparse._dense.reductions.variance import chosen_correction
from msparse._primitives.formats import coalesced, elementwise, in_dtype
from msparse._primitives.sums import sum_axes
from msparse._shapes import as_axes


class _Reduction(NamedTuple):
    """Each cell of a result of `shape` stands for so many `elements`, along the axes not `kept`."""

    kept: tuple[int, ...]
    shape: Shape
    elements: int


def _reduction(shape: Shape, axis: Any, keepdims: bool) -> _Reduction:
    axes = as_axes(axis, len(shape))
    kept = tuple(index for index in range(len(shape)) if index not in axes)
    if keepdims and axis is not None:
        result = tuple(1 if index in axes else extent for index, extent in enumerate(shape))
    else:
        result = tuple(shape[index] for index in kept)
    return _Reduction(kept, result, math.prod(shape[index] for index in axes))


def mean(sparse: Sparse, axis: Any, keepdims: bool) -> Any:
    count = _reduction(sparse._pattern.shape, axis, keepdims).elements
    means = sum_axes(_in_double_precision(sparse), axis, keepdims) / float(count)
    return means.astype(_float_dtype(sparse._values.dtype))


def variance(sparse: Sparse, axis: Any, keepdims: bool, unbiased: Any, correction: Any) -> Any:
    """Two passes, so a large mean costs no precision."""
    kept, shape, count = _reduction(sparse._pattern.shape, axis, keepdims)
    freedom = max(count - chosen_correction(unbiased, correction), 0.0)
    wide = elementwise(_in_double_precision(sparse))
    pattern, values, kernels = wide._pattern, wide._values, wide._pattern.kernels

    def sums(terms: Array) -> Array:
        return sum_axes(wrap_sparse(pattern, wrap(terms)), axis, False)._array.reshape(-1)

    means = sums(values._array) / float(count)
    deviations = values._array - kernels.gather(means, _cells(pattern, kept))
    absent = float(count) - sums(kernels.xp.ones(pattern.nnz))
    squares = sums(_squared(deviations)) + kernels.xp.where(absent > 0, absent * _squared(means), 0)
    result = wrap((squares / freedom).reshape(shape))
    record(result, (values, _of_variance, deviations, pattern, kept, freedom))
    return result.astype(np.finfo(_float_dtype(sparse._values.dtype)).dtype)


@gradient_rule
def _of_variance(
    gradient: Array, deviations: Array, pattern: Pattern, kept: tuple[int, ...], freedom: float
) -> Array:
    scales = gradient.reshape(-1) * 2 / freedom
    return deviations.conj() * pattern.kernels.gather(scales, _cells(pattern, kept))


def extreme(sparse: Sparse, axis: Any, keepdims: bool, *, is_max: bool) -> Any:
    """The largest or the smallest element, or NaN if there is one."""
    name, dtype = "max" if is_max else "min", sparse._values.dtype
    kept, shape, count = _reduction(sparse._pattern.shape, axis, keepdims)
    if dtype.kind == "c":
        raise TypeError(f"{name} needs real numbers, not {dtype}")
    if not count:
        raise ValueError(f"{name} of an empty axis has no value: shape {sparse._pattern.shape}")
    sparse._pattern.kernels.require_room(shape, _dtypes.int64)
    sparse = elementwise(coalesced(sparse))
    pattern, values, kernels = sparse._pattern, sparse._values, sparse._pattern.kernels
    groups, order = _grouping(pattern, kept)
    working = _dtypes.uint8 if dtype.kind == "b" else _dtypes.arithmetic_dtype(dtype)
    numbers = in_dtype(values._array, working)
    numbers = numbers if order is None else kernels.gather(numbers, order)
    if is_max:
        found = kernels.row_maxima(groups, numbers[:, None])[:, 0]
    else:
        found = _flipped(kernels.row_maxima(groups, _flipped(numbers)[:, None])[:, 0])
    absent = float(count) - (groups.indptr[1:] - groups.indptr[:-1])
    zero_wins = (absent > 0) & (found < 0 if is_max else found > 0)
    result = wrap(
        in_dtype(kernels.xp.where(zero_wins, working.type(0), found), dtype).reshape(shape)
    )
    return record(result, (values, _shared_by_ties, values, result, absent, pattern, kept))


@gradient_rule
def _shared_by_ties(
    gradient: Array,
    values: Array,
    result: Array,
    absent: Array,
    pattern: Pattern,
    kept: tuple[int, ...],
) -> Array:
    """Equal extremes share the gradient evenly. The shares of absent zeros are lost."""
    kernels, cells, extremes = pattern.kernels, _cells(pattern, kept), result.reshape(-1)
    wins = (values == kernels.gather(extremes, cells)) | kernels.xp.isnan(values)
    groups, order = _grouping(pattern, kept)
    ties = kernels.row_sums(groups, wins.astype(_dtypes.float64)[:, None], order, _dtypes.float64)
    shares = gradient.reshape(-1) / (ties[:, 0] + absent * (extremes == 0))
    return kernels.xp.where(wins, kernels.gather(shares, cells), 0)


def _cells(pattern: Pattern, kept: tuple[int, ...]) -> Array:
    """The flat position in the result that each entry belongs to."""
    if not kept or not pattern.nnz:
        return pattern.kernels.zeros((pattern.nnz,), _dtypes.int32)
    return single_row(pattern, kept).indices


@planned
def _grouping(pattern: Pattern, kept: tuple[int, ...]) -> tuple[Structure, Array | None]:
    """A matrix with a row for each cell of the result, and the order of the values in it."""
    if isinstance(pattern, CSRPattern) and kept == tuple(range(pattern.sparse_ndim - 1)):
        return pattern.structure, None
    cells, total = _cells(pattern, kept), math.prod(pattern.shape[axis] for axis in kept)
    if not kept or not pattern.nnz:
        return Structure(pattern.kernels.compress_rows(cells, total), cells, 1), None
    offsets, order = pattern.kernels.sort_by_key(cells, total)
    return Structure(offsets, order, pattern.nnz), order


def _in_double_precision(sparse: Sparse) -> Any:
    sparse = coalesced(sparse)
    dtype = _dtypes.promote(sparse._values.dtype, _dtypes.float64)
    return wrap_sparse(sparse._pattern, sparse._values.to(dtype=dtype))


def _float_dtype(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else _dtypes.default_dtype("f")


def _squared(numbers: Array) -> Array:
    return (numbers * numbers.conj()).real if numbers.dtype.kind == "c" else numbers * numbers


def _flipped(numbers: Array) -> Array:
    """Reverse the order of numbers. Negating the lowest integer would overflow."""
    return -numbers if numbers.dtype.kind == "f" else ~numbers
