"""Softmax over stored entries. Those that are absent take no part, as if they were -inf."""

from typing import Any

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.csr_index import Structure
from msparse._base.plans import planned
from msparse._base.shapes import as_axis, as_integer
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import Sparse, wrap, wrap_sparse
from msparse._core.patterns.coordinates import group
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._sparse.formats import as_rows, coalesced


def softmax(sparse: Sparse, axis: Any) -> Any:
    if (dtype := sparse._values._array.dtype).kind != "f":
        raise TypeError(f"softmax needs real floats, not {dtype}: use astype first")
    axis = _counted_from_front(axis, sparse._pattern)
    sparse = coalesced(sparse)
    pattern, values = sparse._pattern, sparse._values
    if axis < pattern.sparse_ndim:
        lanes, order = _sparse_lanes(pattern, axis)
        normalized = _along_lanes(pattern.kernels.row_softmax, lanes, order, values._array)
        result = wrap(normalized)
        return wrap_sparse(pattern, record(result, (values, _of_lanes, result, lanes, order)))
    return wrap_sparse(pattern, values.softmax(axis - pattern.sparse_ndim + 1))


def _counted_from_front(axis: Any, pattern: Pattern) -> int:
    """Negative axes skip the dense axes that follow a matrix, so -1 always runs along a row."""
    axis = as_integer(axis, "an axis")
    if axis >= 0 or pattern.sparse_ndim < 2 or not pattern.dense_shape:
        return as_axis(axis, len(pattern.shape))
    if axis < -pattern.sparse_ndim:
        raise ValueError(f"axis {axis} is out of range for {pattern.sparse_ndim} sparse axes")
    return axis + pattern.sparse_ndim


@planned
def _sparse_lanes(pattern: Pattern, axis: int) -> tuple[Structure, Array | None]:
    """A matrix with a row for each lane along `axis`, and the order of the values in it."""
    is_last = axis == pattern.sparse_ndim - 1
    if isinstance(pattern, CSRPattern) and is_last:
        return pattern.structure, None
    others, extents = list(pattern.coordinates()), list(pattern.sparse_shape)
    along, extent = others.pop(axis), extents.pop(axis)
    if not others:
        return Structure(pattern.kernels.xp.asarray([0, pattern.nnz]), along, extent), None
    _, order, offsets = group(others, tuple(extents))
    if is_last:
        return Structure(offsets, along, extent), None
    return Structure(offsets, pattern.kernels.gather(along, order), extent), order


def _along_lanes(launcher: Any, lanes: Structure, order: Array | None, *arrays: Array) -> Array:
    """Run a launcher on arrays shaped like the values, each put in the order of the lanes."""
    first = arrays[0]
    kernels, working = kernels_of(first), dtypes.arithmetic_dtype(first.dtype)
    if not first.size:
        return kernels.empty(first.shape, first.dtype)
    ordered = arrays if order is None else [kernels.gather(array, order) for array in arrays]
    computed = launcher(lanes, *(in_dtype(as_rows(array), working) for array in ordered))
    computed = in_dtype(computed, first.dtype).reshape(first.shape)
    return computed if order is None else kernels.scatter(computed, order, len(order))


@gradient_rule
def _of_lanes(gradient: Array, result: Array, lanes: Structure, order: Array | None) -> Array:
    return _along_lanes(kernels_of(result).row_softmax_gradient, lanes, order, result, gradient)
