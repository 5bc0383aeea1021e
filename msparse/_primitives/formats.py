"""Operations that move a sparse tensor's values to another pattern."""

import math
from typing import Any

from msparse import _dtypes
from msparse._arrays import Array, DType, Structure
from msparse._core import rearrange
from msparse._core.backends import kernels_of, transfer, working_on
from msparse._core.coordinates import ravel, take, unravel
from msparse._core.handles import Dense, Sparse, wrap, wrap_sparse
from msparse._core.pattern import COOPattern, CSRPattern, Pattern, RowPattern, planned
from msparse._devices import Device


def as_rows(values: Array) -> Array:
    """Values with their dense axes flattened into one, as the kernels take them."""
    return values.reshape(len(values), math.prod(values.shape[1:]))


def in_dtype(array: Array, dtype: DType) -> Array:
    return array if array.dtype == dtype else kernels_of(array).cast(array, dtype)


def rearranged(sparse: Sparse, plan: rearrange.Rearrangement) -> Any:
    """Apply a plan. Values that it does not move stay shared with `sparse`."""
    if plan.order is None:
        if plan.pattern is sparse._pattern:
            return sparse
        return wrap_sparse(plan.pattern, sparse._values)
    kernels, values = plan.pattern.kernels, sparse._values._array
    if plan.merging is None:
        return wrap_sparse(plan.pattern, wrap(kernels.gather(values, plan.order)))
    addends = in_dtype(as_rows(values), _dtypes.arithmetic_dtype(values.dtype))
    sums = in_dtype(
        kernels.row_sums(plan.merging, addends, plan.order, addends.dtype), values.dtype
    )
    return wrap_sparse(plan.pattern, wrap(sums.reshape(plan.pattern.nnz, *values.shape[1:])))


def snapshot(result: Sparse, source: Sparse) -> Any:
    """`result`, with values of its own if they are still those of `source`."""
    values = result._values._array
    if values is source._values._array or (
        result._pattern.kernels.may_overlap(values, source._values._array)
    ):
        values = result._pattern.kernels.cast(values, values.dtype)
        return wrap_sparse(result._pattern, wrap(values))
    return result


def coalesced(sparse: Sparse) -> Any:
    return rearranged(sparse, rearrange.coalescing(sparse._pattern))


def elementwise(sparse: Sparse) -> Any:
    """`sparse` with no dense axes: as it is, or else as COO."""
    if not sparse._pattern.dense_shape:
        return sparse
    values = wrap(sparse._values._array.reshape(-1))
    return wrap_sparse(rearrange.elementwise(sparse._pattern), values)


def with_matrix_axes(sparse: Sparse, operation: str) -> Any:
    """`sparse` in a form with at least two sparse axes."""
    if len(sparse._pattern.shape) < 2:
        raise ValueError(f"{operation} needs at least two axes, not shape {sparse._pattern.shape}")
    return elementwise(sparse) if sparse._pattern.sparse_ndim < 2 else sparse


def listed(sparse: Sparse) -> Any:
    """`sparse` as COO, in the same order."""
    if isinstance(sparse._pattern, RowPattern):
        sparse = elementwise(sparse)
    return wrap_sparse(rearrange.listed(sparse._pattern), sparse._values)


def compressed(sparse: Sparse) -> Any:
    """`sparse` as CSR, ordered by row only."""
    sparse = with_matrix_axes(sparse, "the CSR format")
    return rearranged(sparse, rearrange.compression(sparse._pattern))


def transposed(sparse: Sparse) -> Any:
    sparse = with_matrix_axes(coalesced(sparse), "transposing")
    return rearranged(sparse, rearrange.transposition(sparse._pattern))


def without_zeros(sparse: Sparse) -> Any:
    sparse = coalesced(sparse)
    pattern, values = sparse._pattern, sparse._values._array
    kept = pattern.kernels.xp.flatnonzero((as_rows(values) != 0).any(axis=1))
    remaining = pattern.from_sorted(
        take(pattern.coordinates(), kept), pattern.shape, pattern.index_dtype
    )
    return rearranged(sparse, rearrange.Rearrangement(remaining, kept))


def moved(sparse: Sparse, device: Device) -> Any:
    values = wrap(transfer(sparse._values._array, device))
    with working_on(device):
        return wrap_sparse(sparse._pattern.to(device), values)


def to_dense(sparse: Sparse) -> Any:
    pattern, dtype = sparse._pattern, sparse._values._array.dtype
    if 0 in pattern.shape or not pattern.nnz:
        return wrap(pattern.kernels.zeros(pattern.shape, dtype))
    pattern.kernels.require_room(pattern.shape, dtype)
    sparse = coalesced(sparse)
    pattern, values = sparse._pattern, as_rows(sparse._values._array)
    if isinstance(pattern, CSRPattern):
        matrix = pattern.structure
    else:
        matrix = single_row(pattern, tuple(range(pattern.sparse_ndim)))
    return wrap(pattern.kernels.to_dense(matrix, values).reshape(pattern.shape))


@planned
def single_row(pattern: Pattern, axes: tuple[int, ...]) -> Structure:
    """All entries in one row, whose columns are their flattened positions along `axes`."""
    coordinates, extents = pattern.coordinates(), tuple(pattern.shape[axis] for axis in axes)
    columns = ravel([coordinates[axis] for axis in axes], extents)
    return Structure(pattern.kernels.xp.asarray([0, pattern.nnz]), columns, math.prod(extents))


def from_dense(dense: Dense, format: type[CSRPattern] | type[COOPattern]) -> Any:
    """The entries of `dense` that are not zero."""
    array, kernels = dense._array, kernels_of(dense._array)
    if array.ndim < (least := 2 if format is CSRPattern else 1):
        raise ValueError(f"this sparse format needs at least {least} axes, not shape {array.shape}")
    stacked = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    matrix, values = kernels.from_dense(in_dtype(stacked, _dtypes.arithmetic_dtype(array.dtype)))
    pattern: Pattern
    if format is CSRPattern:
        pattern = CSRPattern.widened(matrix, array.shape, array.ndim, _dtypes.int32)
    else:
        rows = unravel(kernels.expand_rows(matrix), array.shape[:-1]) if array.ndim > 1 else []
        pattern = COOPattern.widened([*rows, matrix.indices], array.shape, _dtypes.int32)
    return wrap_sparse(pattern.known_canonical(), wrap(in_dtype(values, array.dtype)))
