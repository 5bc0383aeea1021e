"""Conversions to and from dense tensors, and changes of the sparse axes or the index dtype."""

import math
from typing import overload

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, as_rows
from msparse._base.shapes import as_integer
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import (
    AnySparse,
    COOTensor,
    CSRTensor,
    Dense,
    Sparse,
    SparseTensor,
    Tensor,
    wrap,
    wrap_like,
    wrap_sparse,
)
from msparse._core.patterns.coordinates import group, unravel
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._core.patterns.rearrange import single_row, split_coordinates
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
        return pattern.kernels.to_dense(pattern.csr, as_rows(values)).reshape(pattern.shape)
    cells = single_row(pattern, tuple(range(pattern.sparse_ndim)))
    return pattern.kernels.scatter(values, cells.indices, cells.columns).reshape(pattern.shape)


def with_index_dtype(sparse: AnySparse, dtype: DType) -> AnySparse:
    """The same entries, sharing the values."""
    if dtype not in dtypes.INDEX_DTYPES:
        raise TypeError(f"indices must be int16, int32 or int64, not {dtype}")
    old = sparse._pattern
    new: Pattern
    if isinstance(old, CSRPattern):
        new = CSRPattern.widened(old.csr, old.shape, old.sparse_ndim, dtype)
    else:
        assert isinstance(old, COOPattern)
        new = type(old).widened(old.coordinates(), old.shape, dtype)
    if new.index_dtype != dtype:
        raise ValueError(
            f"{old.nnz} entries in shape {old.shape} need {new.index_dtype} indices, not {dtype}"
        )
    return wrap_like(sparse, sparse._values, new.known_canonical(old.is_canonical))


def blocks_of_dense(dense: Tensor, sparse_ndim: int) -> COOTensor:
    """COO that stores the blocks, over the axes after `sparse_ndim`, that are not all zero."""
    array = dense._array
    sparse_ndim = _checked_count(sparse_ndim, array.ndim)
    if sparse_ndim == array.ndim:
        return from_dense(dense, COOPattern)
    is_stored = kernels_of(array).is_nonzero(array).any(axis=tuple(range(sparse_ndim, array.ndim)))
    coordinates = kernels_of(array).xp.nonzero(is_stored)
    pattern = COOPattern.from_sorted(coordinates, array.shape, dtypes.int32)
    return wrap_sparse(pattern, dense[tuple(map(wrap, pattern.coordinates()))])


def with_sparse_axes(sparse: Sparse, sparse_ndim: int) -> COOTensor:
    """Coalesced COO with that many sparse axes. It may share the values."""
    sparse_ndim = _checked_count(sparse_ndim, len(sparse._pattern.shape))
    sparse = coalesced(sparse)
    if sparse_ndim < sparse._pattern.sparse_ndim:
        return _joined_into_blocks(sparse, sparse_ndim)
    return _split_into_entries(sparse, sparse_ndim)


def _checked_count(sparse_ndim: int, ndim: int) -> int:
    count = as_integer(sparse_ndim, "sparse_dim")
    if not 1 <= count <= ndim:
        raise ValueError(f"sparse_dim must be from 1 to the tensor's {ndim} axes, not {count}")
    return count


def _joined_into_blocks(sparse: Sparse, sparse_ndim: int) -> COOTensor:
    old = sparse._pattern
    coordinates = old.coordinates()
    blocks = group(coordinates[:sparse_ndim], old.shape[:sparse_ndim])
    pattern = COOPattern.from_sorted(blocks.distinct, old.shape, old.index_dtype)
    inside = COOPattern.from_sorted(
        [blocks.numbers(), *coordinates[sparse_ndim:]],
        (pattern.nnz, *pattern.entry_shape),
        old.index_dtype,
    )
    return wrap_sparse(pattern, to_dense(wrap_sparse(inside, sparse._values)))


def _split_into_entries(sparse: Sparse, sparse_ndim: int) -> COOTensor:
    old, values = sparse._pattern, sparse._values
    coordinates = split_coordinates(old, sparse_ndim)
    pattern = COOPattern.from_sorted(coordinates, old.shape, old.index_dtype)
    if sparse_ndim > old.sparse_ndim:
        values = values.reshape((pattern.nnz, *pattern.entry_shape))
    return wrap_sparse(pattern, values)
