"""Softmax over stored entries. Those that are absent take no part, as if they were -inf."""

from collections.abc import Callable

from msparse._base import dtypes
from msparse._base.arrays import Array, as_rows
from msparse._base.csr_index import CSRIndex
from msparse._base.plans import planned
from msparse._base.shapes import as_axis, as_integer
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import AnySparse, wrap, wrap_like
from msparse._core.patterns.coordinates import group
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._sparse.formats import coalesced


def softmax(sparse: AnySparse, axis: int) -> AnySparse:
    if (dtype := sparse._values._array.dtype).kind != "f":
        raise TypeError(f"softmax needs real floats, not {dtype}: use astype first")
    axis = _counted_from_front(axis, sparse._pattern)
    sparse = coalesced(sparse)
    pattern, values = sparse._pattern, sparse._values
    if axis < pattern.sparse_ndim:
        lines, order = lines_along(pattern, axis)
        result = wrap(line_softmax(values._array, lines, order))
        record(result, (values, line_softmax_gradient, result, lines, order))
        return wrap_like(sparse, result)
    return wrap_like(sparse, values.softmax(axis - pattern.sparse_ndim + 1))


def _counted_from_front(axis: int, pattern: Pattern) -> int:
    """Negative axes skip the dense axes that follow a matrix, so -1 always runs along a row."""
    axis = as_integer(axis, "an axis")
    if axis >= 0 or pattern.sparse_ndim < 2 or not pattern.entry_shape:
        return as_axis(axis, len(pattern.shape))
    if axis < -pattern.sparse_ndim:
        raise ValueError(f"axis {axis} is out of range for {pattern.sparse_ndim} sparse axes")
    return axis + pattern.sparse_ndim


@planned
def lines_along(pattern: Pattern, axis: int) -> tuple[CSRIndex, Array | None]:
    """A matrix with a row for each line along `axis`, and the order of the values in it."""
    is_last = axis == pattern.sparse_ndim - 1
    if isinstance(pattern, CSRPattern) and is_last:
        return pattern.csr, None
    others, extents = list(pattern.coordinates()), list(pattern.sparse_shape)
    along, extent = others.pop(axis), extents.pop(axis)
    if not others:
        return CSRIndex(pattern.kernels.xp.asarray([0, pattern.nnz]), along, extent), None
    _, order, offsets = group(others, tuple(extents))
    if is_last:
        return CSRIndex(offsets, along, extent), None
    return CSRIndex(offsets, pattern.kernels.gather(along, order), extent), order


def line_softmax(values: Array, lines: CSRIndex, order: Array | None) -> Array:
    """The softmax over each row of `lines`, which holds `values[order]`, in the stored order."""
    return _over_lines(kernels_of(values).row_softmax, lines, order, values)


@gradient_rule
def line_softmax_gradient(
    gradient: Array, result: Array, lines: CSRIndex, order: Array | None
) -> Array:
    return _over_lines(kernels_of(result).row_softmax_gradient, lines, order, result, gradient)


def _over_lines(
    launcher: Callable[..., Array], lines: CSRIndex, order: Array | None, *arrays: Array
) -> Array:
    """Run a launcher on arrays shaped like the values, each put in the order of the lines."""
    first = arrays[0]
    kernels, working = kernels_of(first), dtypes.arithmetic_dtype(first.dtype)
    if not first.size:
        return kernels.empty(first.shape, first.dtype)
    ordered = arrays if order is None else [kernels.gather(array, order) for array in arrays]
    computed = launcher(lines, *(in_dtype(as_rows(array), working) for array in ordered))
    computed = in_dtype(computed, first.dtype).reshape(first.shape)
    return computed if order is None else kernels.scatter(computed, order, len(order))
