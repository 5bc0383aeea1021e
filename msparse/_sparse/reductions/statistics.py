"""Means, variances, extremes, counts and norms along axes. Absent entries count as zeros."""

import functools
import math

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.plans import planned
from msparse._base.shapes import AxesLike, as_axes, as_axis
from msparse._core.autograd.grad_mode import no_grad
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import AnySparse, Sparse, Tensor, wrap, wrap_like, wrap_sparse
from msparse._core.patterns.coordinates import ravel
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._core.patterns.rearrange import single_row
from msparse._dense import pointwise as dense
from msparse._dense.reductions.totals import chosen_correction
from msparse._sparse.formats import coalesced, without_dense_axes, without_zeros
from msparse._sparse.reductions.cells import Axes, kept_axes, kept_shape, reduced
from msparse._sparse.reductions.sums import sum_axes, sums
from msparse.kernels_cpu.sharing import assign, elementwise

_REALS = (int, float, np.integer, np.floating)


def mean(sparse: Sparse, axis: AxesLike, keepdims: bool) -> Tensor:
    dtype = _float_dtype(sparse._values.dtype)

    def means(sparse: Sparse, axes: Axes) -> Tensor:
        totals = sums(_in_double_precision(sparse), axes)
        return (totals / float(_count_along(sparse._pattern, axes))).to(dtype=dtype)

    return reduced(means, sparse, axis, keepdims, dtype, words_per_cell=2, words_per_value=1)


def variance(
    sparse: Sparse, axis: AxesLike, keepdims: bool, unbiased: bool | None, correction: float | None
) -> Tensor:
    correction = chosen_correction(unbiased, correction)
    dtype = np.finfo(_float_dtype(sparse._values.dtype)).dtype

    def variances(sparse: Sparse, axes: Axes) -> Tensor:
        numbers = without_dense_axes(_in_double_precision(sparse))
        return _variances(numbers, axes, correction).to(dtype=dtype)

    return reduced(variances, sparse, axis, keepdims, dtype, words_per_cell=2, words_per_value=4)


def _variances(sparse: Sparse, axes: Axes, correction: float) -> Tensor:
    """The variances, in two passes, so that a large mean costs no precision."""
    pattern, values, kernels = sparse._pattern, sparse._values, sparse._pattern.kernels
    kept, count = kept_axes(pattern, axes), float(_count_along(pattern, axes))
    freedom = max(count - correction, 0.0)

    def added_up(terms: Array) -> Array:
        return sums(wrap_sparse(pattern, wrap(terms)), axes)._array.reshape(-1)

    means = added_up(values._array)
    means /= count
    deviations = kernels.gather(means, _cells(pattern, kept))
    elementwise(kernels.xp.subtract, values._array, deviations, out=deviations)
    squares = _squared(means)
    del means
    minus_absent = added_up(assign(kernels.empty((pattern.nnz,), dtypes.float64), 1))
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
    gradient: Array, deviations: Array, pattern: Pattern, kept: Axes, freedom: float
) -> Array:
    scales = gradient.reshape(-1) * 2 / freedom
    return deviations.conj() * pattern.kernels.gather(scales, _cells(pattern, kept))


def extreme(sparse: Sparse, axis: AxesLike, keepdims: bool, *, is_max: bool) -> Tensor:
    """The largest or the smallest element, or NaN if there is one."""
    _require_extreme(sparse, axis, "max" if is_max else "min")
    find = functools.partial(_extremes, is_max=is_max)
    return reduced(find, sparse, axis, keepdims, sparse._values.dtype, words_per_cell=2)


def _require_extreme(sparse: Sparse, axis: AxesLike, name: str) -> None:
    dtype, shape = sparse._values.dtype, sparse._pattern.shape
    if dtype.kind == "c":
        raise TypeError(f"{name} needs real numbers, not {dtype}")
    if not _count_along(sparse._pattern, as_axes(axis, len(shape))):
        raise ValueError(f"{name} of an empty axis has no value: shape {shape}")


def _extremes(sparse: Sparse, axes: Axes, is_max: bool) -> Tensor:
    sparse = without_dense_axes(coalesced(sparse))
    pattern, values, kernels = sparse._pattern, sparse._values, sparse._pattern.kernels
    kept, count, dtype = kept_axes(pattern, axes), _count_along(pattern, axes), values.dtype
    numbers = in_dtype(values._array, dtypes.comparison_dtype(dtype))
    if kept or not pattern.nnz:
        groups, order = _grouping(pattern, kept)
        numbers = numbers if order is None else kernels.gather(numbers, order)
        found = kernels.row_extremes(groups, numbers[:, None], is_max)[:, 0]
        stored = groups.indptr[1:] - groups.indptr[:-1]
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
    cells, (groups, order) = _cells(pattern, kept), _grouping(pattern, kept)
    best, indptr = kernels.gather(result.reshape(-1), cells), groups.indptr
    wins = (values == best) | kernels.xp.isnan(values)
    ties = kernels.row_sums(groups, wins.astype(dtypes.float64)[:, None], order, dtypes.float64)
    absent = float(_count_along(pattern, axes)) - (indptr[1:][cells] - indptr[cells])
    sharers = ties[cells, 0] + absent * (best == 0)
    return kernels.xp.where(wins, kernels.gather(gradient.reshape(-1), cells) / sharers, 0)


def _count_along(pattern: Pattern, axes: Axes) -> int:
    """The number of elements that are reduced to each number of the result."""
    return math.prod(pattern.shape[axis] for axis in axes)


def _cells(pattern: Pattern, kept: Axes) -> Array:
    """The flat position in the result that each entry belongs to."""
    if not kept or not pattern.nnz:
        return pattern.kernels.zeros((pattern.nnz,), dtypes.int32)
    return single_row(pattern, kept).indices


@planned
def _grouping(pattern: Pattern, kept: Axes) -> tuple[CSRIndex, Array | None]:
    """A matrix with a row for each cell of the result, and the order of the values in it."""
    if isinstance(pattern, CSRPattern) and kept == tuple(range(pattern.sparse_ndim - 1)):
        return pattern.csr, None
    cells, total = _cells(pattern, kept), math.prod(pattern.shape[axis] for axis in kept)
    if not kept or not pattern.nnz:
        return CSRIndex(pattern.kernels.compress_rows(cells, total), cells, 1), None
    offsets, order = pattern.kernels.sort_by_key(cells, total)
    return CSRIndex(offsets, order, pattern.nnz), order


def _in_double_precision(sparse: AnySparse) -> AnySparse:
    sparse = coalesced(sparse)
    dtype = dtypes.promote(sparse._values.dtype, dtypes.float64)
    return wrap_like(sparse, sparse._values.to(dtype=dtype))


def _float_dtype(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else dtypes.default_dtype("f")


def _squared(numbers: Array) -> Array:
    if numbers.dtype.kind == "c":
        return (numbers * numbers.conj()).real
    return elementwise(kernels_of(numbers).xp.square, numbers)


def nonzero(sparse: Sparse) -> tuple[Tensor, ...]:
    pattern = without_zeros(without_dense_axes(coalesced(sparse)))._pattern
    return tuple(wrap(pattern.kernels.cast(at, dtypes.int64)) for at in pattern.coordinates())


def count_nonzero(sparse: Sparse, axis: AxesLike, keepdims: bool) -> Tensor:
    sparse = coalesced(sparse)
    marks = wrap(sparse._pattern.kernels.is_nonzero(sparse._values._array))
    return sum_axes(wrap_like(sparse, marks), axis, keepdims)


def position_of_extreme(sparse: Sparse, axis: AxesLike, keepdims: bool, *, is_max: bool) -> Tensor:
    """The first extreme's index along one axis, or in the flattened tensor. NaN wins."""
    name, pattern = "argmax" if is_max else "argmin", sparse._pattern
    axis = None if axis is None else as_axis(axis, len(pattern.shape))
    _require_extreme(sparse, axis, name)
    if _count_along(pattern, as_axes(axis, len(pattern.shape))) >= 2**63:
        raise ValueError(f"{name} cannot number the elements of shape {pattern.shape} in 64 bits")
    find = functools.partial(_first_extremes, is_max=is_max)
    with no_grad():
        return reduced(
            find, sparse, axis, keepdims, dtypes.int64, words_per_cell=4, words_per_value=4
        )


def _first_extremes(sparse: Sparse, axes: Axes, is_max: bool) -> Tensor:
    sparse = without_dense_axes(coalesced(sparse))
    pattern, kernels, xp = sparse._pattern, sparse._pattern.kernels, sparse._pattern.kernels.xp
    found = _extremes(sparse, axes, is_max)._array
    best, count = found.reshape(-1), _count_along(pattern, axes)
    groups, order = _grouping(pattern, kept_axes(pattern, axes))
    coordinates, extents = pattern.coordinates(), tuple(pattern.shape[axis] for axis in axes)
    places = ravel([coordinates[axis] for axis in axes], extents)
    places = places.astype(position_dtype(count), copy=False)
    values, cells = sparse._values._array, kernels.expand_rows(groups)
    if order is not None:
        values, places = kernels.gather(values, order), kernels.gather(places, order)

    # Places count from the end, so the largest is the first winner, and 0 means none.
    wins = (values == kernels.gather(best, cells)) | (values != values)
    stored = kernels.row_extremes(groups, ((count - places) * wins)[:, None], True)[:, 0]
    first = count - stored.astype(dtypes.int64)
    if (is_zero := best == 0).any():
        # The entries before a line's first gap are those whose place is their rank.
        starts = kernels.gather(groups.indptr, cells)
        ranks = xp.arange(pattern.nnz, dtype=starts.dtype) - starts
        gaps = kernels.trues_before(places == ranks, groups.indptr)
        first = xp.where(is_zero, xp.minimum(first, gaps[1:] - gaps[:-1]), first)
    return wrap(first.reshape(found.shape))


def norm(sparse: Sparse, order: float | str | None, axis: AxesLike, keepdims: bool) -> Tensor:
    shape, dtype = sparse._pattern.shape, np.finfo(_float_dtype(sparse._values.dtype)).dtype
    axes = as_axes(axis, len(shape))
    if isinstance(axis, tuple | list):  # a matrix norm depends on the order of its axes
        axes = tuple(as_axis(each, len(shape)) for each in axis)
    wide = _in_double_precision(sparse)
    magnitudes = wrap_like(wide, abs(wide._values))
    if order is None or (order == "fro" and len(axes) == 2):
        result = _vector_norm(magnitudes, 2, axes)
    elif len(axes) == 1 and isinstance(order, _REALS) and (order >= 0 or order == -math.inf):
        result = _vector_norm(magnitudes, float(order), axes)
    elif len(axes) == 2 and order in (1, -1, math.inf, -math.inf):
        summed, compared = axes if order in (1, -1) else axes[::-1]
        totals = sum_axes(magnitudes, summed, keepdims=True)
        is_max = order in (1, math.inf)
        if is_max and not shape[compared]:
            result = totals.sum(compared, keepdim=True)
        else:
            result = (totals.max if is_max else totals.min)(compared, keepdim=True).values
    else:
        raise ValueError(
            f"there is no norm of order {order!r} over {len(axes)} axes: a line takes 0, a "
            "positive number, inf or -inf, and a matrix 'fro', 1, -1, inf or -inf"
        )
    if not keepdims or axis is None:
        result = result.reshape(kept_shape(sparse._pattern, axes))
    return result.to(dtype=dtype)


def _vector_norm(magnitudes: Sparse, order: float, axes: Axes) -> Tensor:
    if order == 0:
        return count_nonzero(magnitudes, axes, keepdims=True)
    if order == math.inf and not _count_along(magnitudes._pattern, axes):
        return sum_axes(magnitudes, axes, keepdims=True)
    if math.isinf(order):
        return extreme(magnitudes, axes, keepdims=True, is_max=order > 0)
    powers = wrap_like(magnitudes, _power(magnitudes._values, order))
    return _power(sum_axes(powers, axes, keepdims=True), 1 / order)


def _power(base: Tensor, exponent: float) -> Tensor:
    """`base ** exponent`, with a gradient of 0 at 0, where a root's would be infinite."""
    if exponent >= 1:
        return dense.pow(base, exponent)
    is_zero = dense.eq(base, 0)
    return dense.where(is_zero, 0, dense.pow(dense.where(is_zero, 1, base), exponent))
