"""Conversions between sparse and dense tensors."""

import math
from typing import overload

from msparse._base import dtypes
from msparse._base.arrays import Array, as_rows
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import (
    COOTensor,
    CSRTensor,
    Dense,
    Sparse,
    SparseTensor,
    Tensor,
    wrap,
    wrap_sparse,
)
from msparse._core.patterns import rearrange
from msparse._core.patterns.coordinates import unravel
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._sparse.formats import coalesced


def to_dense(sparse: Sparse) -> Tensor:
    sparse._pattern.kernels.require_room(sparse._pattern.shape, sparse._values._array.dtype)
    sparse = coalesced(sparse)
    pattern, values = sparse._pattern, sparse._values
    return record(wrap(_densified(values._array, pattern)), (values, at_entries, pattern))


@overload
def from_dense(dense: Dense, format: type[CSRPattern]) -> CSRTensor: ...
@overload
def from_dense(dense: Dense, format: type[COOPattern]) -> COOTensor: ...
def from_dense(dense: Dense, format: type[Pattern]) -> SparseTensor:
    """The entries of `dense` that are not zero."""
    array, kernels = dense._array, kernels_of(dense._array)
    if array.ndim < (least := 2 if format is CSRPattern else 1):
        raise ValueError(f"this sparse format needs at least {least} axes, not shape {array.shape}")
    stacked = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    matrix, values = kernels.from_dense(in_dtype(stacked, dtypes.arithmetic_dtype(array.dtype)))
    pattern: Pattern
    if format is CSRPattern:
        pattern = CSRPattern.widened(matrix, array.shape, array.ndim, dtypes.int32)
    else:
        rows = unravel(kernels.expand_rows(matrix), array.shape[:-1]) if array.ndim > 1 else []
        pattern = COOPattern.widened([*rows, matrix.indices], array.shape, dtypes.int32)
    stored = record(wrap(in_dtype(values, array.dtype)), (dense, _densified, pattern))
    return wrap_sparse(pattern.known_canonical(), stored)


@gradient_rule
def at_entries(dense: Array, pattern: Pattern) -> Array:
    """What a dense array holds at each entry of a pattern."""
    return dense[tuple(pattern.coordinates())]


@gradient_rule
def _densified(values: Array, pattern: Pattern) -> Array:
    """The dense array of a canonical pattern."""
    if not values.size:
        return pattern.kernels.zeros(pattern.shape, values.dtype)
    if isinstance(pattern, CSRPattern):
        matrix = pattern.csr
    else:
        matrix = rearrange.single_row(pattern, tuple(range(pattern.sparse_ndim)))
    return pattern.kernels.to_dense(matrix, as_rows(values)).reshape(pattern.shape)
