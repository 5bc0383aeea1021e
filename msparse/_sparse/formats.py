"""Operations that move a sparse tensor's values to another pattern."""

import math
from typing import Any

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.csr_index import Structure
from msparse._base.devices import Device
from msparse._core.autograd.graph import gradient_rule, is_recording, record, reshaped, unchanged
from msparse._core.autograd.views import detached
from msparse._core.backends import in_dtype, kernels_of, working_on
from msparse._core.construction import dense_from
from msparse._core.handles import Sparse, wrap, wrap_sparse
from msparse._core.patterns import rearrange
from msparse._core.patterns.coordinates import take
from msparse._core.patterns.pattern import RowPattern


def as_rows(values: Array) -> Array:
    """Values with their dense axes flattened into one, as the kernels take them."""
    return values.reshape(len(values), math.prod(values.shape[1:]))


def rearranged(sparse: Sparse, plan: rearrange.Rearrangement) -> Any:
    """Apply a plan. Values that it does not move stay shared with `sparse`."""
    if plan.order is None:
        if plan.pattern is sparse._pattern:
            return sparse
        return wrap_sparse(plan.pattern, sparse._values)
    kernels, values = plan.pattern.kernels, sparse._values._array
    if plan.merging is None:
        moved = kernels.gather(values, plan.order)
    else:
        addends = in_dtype(as_rows(values), dtypes.arithmetic_dtype(values.dtype))
        sums = kernels.row_sums(plan.merging, addends, plan.order, addends.dtype)
        moved = in_dtype(sums, values.dtype).reshape(plan.pattern.nnz, *values.shape[1:])
    edge = sparse._values, put_back, plan.order, plan.merging, len(values)
    return wrap_sparse(plan.pattern, record(wrap(moved), edge))


@gradient_rule
def put_back(gradient: Array, order: Array, merging: Structure | None, count: int) -> Array:
    """Each duplicate gets the gradient of its sum, and an entry that was dropped gets 0."""
    kernels = kernels_of(gradient)
    if merging is not None:
        gradient = kernels.gather(gradient, kernels.expand_rows(merging))
    return kernels.scatter(gradient, order, count)


def snapshot(result: Sparse, source: Sparse) -> Any:
    """`result`, with values of its own if they are still those of `source`."""
    kernels, values, old = result._pattern.kernels, result._values, source._values._array
    # An empty view overlaps nothing, yet would stay read-only.
    if not values._array.size or kernels.may_overlap(values._array, old):
        copy = wrap(kernels.cast(values._array, values._array.dtype))
        return wrap_sparse(result._pattern, record(copy, (values, unchanged)))
    return result


def coalesced(sparse: Sparse) -> Any:
    return rearranged(sparse, rearrange.coalescing(sparse._pattern))


def elementwise(sparse: Sparse) -> Any:
    """`sparse` with no dense axes: as it is, or else as COO."""
    if not sparse._pattern.dense_shape:
        return sparse
    values = detached(sparse._values)
    values._array = values._array.reshape(-1)
    record(values, (sparse._values, reshaped, sparse._values._array.shape))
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
    pattern, values = sparse._pattern, sparse._values
    if not is_recording(values) and (
        first := rearrange.first_transposition(pattern, values._array)
    ):
        return wrap_sparse(first[0], wrap(first[1]))
    return rearranged(sparse, rearrange.transposition(pattern))


def without_zeros(sparse: Sparse) -> Any:
    sparse = coalesced(sparse)
    pattern, values = sparse._pattern, sparse._values._array
    kept = pattern.kernels.xp.flatnonzero((as_rows(values) != 0).any(axis=1))
    remaining = pattern.from_sorted(
        take(pattern.coordinates(), kept), pattern.shape, pattern.index_dtype
    )
    return rearranged(sparse, rearrange.Rearrangement(remaining, kept))


def moved(sparse: Sparse, device: Device) -> Any:
    values = dense_from(sparse._values, None, device, copy=False)
    with working_on(device):
        return wrap_sparse(sparse._pattern.to(device), values)
