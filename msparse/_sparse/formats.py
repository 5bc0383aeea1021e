"""Operations that move a sparse tensor's values to another pattern, layout or device."""

from typing import cast

from msparse._base import dtypes
from msparse._base.arrays import Array, as_rows
from msparse._base.devices import Device
from msparse._core.autograd.graph import is_recording, record, reshaped, unchanged
from msparse._core.autograd.views import detached
from msparse._core.backends import working_on
from msparse._core.construction import dense_from
from msparse._core.handles import (
    AnySparse,
    COOTensor,
    CSRTensor,
    Sparse,
    SparseTensor,
    wrap,
    wrap_like,
    wrap_sparse,
)
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern, Pattern, RowPattern
from msparse._sparse.entries import rearranged_values, rearrangement_gradient


def rearranged(sparse: AnySparse, plan: rearrange.Rearrangement) -> AnySparse:
    """Apply a plan. Values that it does not move stay shared with `sparse`."""
    if plan.order is None:
        if plan.pattern is sparse._pattern:
            return sparse
        return wrap_like(sparse, sparse._values, plan.pattern)
    values = sparse._values._array
    moved = rearranged_values(values, plan.order, plan.merging)
    edge = sparse._values, rearrangement_gradient, plan.order, plan.merging, len(values)
    return wrap_like(sparse, record(wrap(moved), edge), plan.pattern)


def snapshot(result: AnySparse, source: Sparse) -> AnySparse:
    """`result`, with values of its own if they are still those of `source`."""
    kernels, values, old = result._pattern.kernels, result._values, source._values._array
    # An empty view overlaps nothing, yet would stay read-only.
    if not values._array.size or kernels.may_overlap(values._array, old):
        copy = wrap(kernels.cast(values._array, values._array.dtype))
        return wrap_like(result, record(copy, (values, unchanged)))
    return result


def coalesced(sparse: AnySparse) -> AnySparse:
    return rearranged(sparse, rearrange.coalescing(sparse._pattern))


def without_dense_axes(sparse: Sparse) -> SparseTensor:
    """`sparse` with no dense axes: as it is, or else as COO."""
    if not sparse._pattern.entry_shape:
        return cast(SparseTensor, sparse)
    values = detached(sparse._values)
    values._array = values._array.reshape(-1)
    record(values, (sparse._values, reshaped, sparse._values._array.shape))
    return wrap_sparse(rearrange.without_dense_axes(sparse._pattern), values)


def with_matrix_axes(sparse: Sparse, operation: str) -> SparseTensor:
    """`sparse` in a form with at least two sparse axes."""
    if len(sparse._pattern.shape) < 2:
        raise ValueError(f"{operation} needs at least two axes, not shape {sparse._pattern.shape}")
    if sparse._pattern.sparse_ndim < 2:
        return without_dense_axes(sparse)
    return cast(SparseTensor, sparse)


def one_matrix(sparse: Sparse, operation: str) -> SparseTensor:
    """`sparse`, coalesced and with both its axes sparse."""
    if len(sparse._pattern.shape) != 2:
        raise ValueError(f"{operation} needs a matrix, not shape {sparse._pattern.shape}")
    return without_dense_axes(coalesced(sparse))


def as_coo(sparse: Sparse) -> COOTensor:
    """`sparse` as COO, in the same order."""
    if isinstance(sparse._pattern, RowPattern):
        sparse = without_dense_axes(sparse)
    return wrap_sparse(rearrange.as_coo(sparse._pattern), sparse._values)


def as_csr(sparse: Sparse) -> CSRTensor:
    """`sparse` as CSR, ordered by row only."""
    matrices = with_matrix_axes(sparse, "the CSR format")
    return cast(CSRTensor, rearranged(matrices, rearrange.compression(matrices._pattern)))


def csr_or_coo(sparse: Sparse, format: type[Pattern]) -> SparseTensor:
    """`sparse` as CSR if that is `format`, and otherwise as COO."""
    return as_csr(sparse) if format is CSRPattern else as_coo(sparse)


def transposed(sparse: Sparse) -> SparseTensor:
    matrices = with_matrix_axes(coalesced(sparse), "transposing")
    pattern, values = matrices._pattern, matrices._values
    if not is_recording(values) and (
        first := rearrange.first_transposition(pattern, values._array)
    ):
        return wrap_sparse(first[0], wrap(first[1]))
    return rearranged(matrices, rearrange.transposition(pattern))


def without_zeros(sparse: AnySparse) -> AnySparse:
    sparse = coalesced(sparse)
    pattern = sparse._pattern
    is_kept = pattern.kernels.is_nonzero(sparse._values._array)
    if pattern.entry_shape:
        is_kept = as_rows(is_kept).any(axis=1)
    return filtered(sparse, is_kept)


def filtered(sparse: AnySparse, is_kept: Array) -> AnySparse:
    """The marked entries of a coalesced tensor, which is returned itself if that is all of them."""
    return rearranged(sparse, rearrange.filtering(sparse._pattern, is_kept))


def moved(sparse: AnySparse, device: Device) -> AnySparse:
    values = dense_from(sparse._values, None, device, copy=False)
    with working_on(device):
        return wrap_like(sparse, values, sparse._pattern.to(device))


def optimized(sparse: Sparse) -> CSRTensor:
    """A canonical CSR copy with read-only values, laid out for repeated products."""
    frozen = snapshot(as_csr(coalesced(sparse)), sparse)
    freeze(frozen)
    return frozen


def freeze(sparse: Sparse) -> None:
    """Make the values of a canonical CSR tensor read-only. They must have no writable alias."""
    pattern, values = sparse._pattern, sparse._values._array
    sparse._values._array = pattern.kernels.read_only(values)
    if pattern.plain_matrix and values.dtype != dtypes.float16:
        sparse._optimized_mv = pattern.kernels.optimized_mv(pattern.plain_matrix, values)
