"""Changes of how a tensor is indexed: how many of its axes are sparse, and the index dtype."""

from typing import Any

from msparse._base import dtypes
from msparse._base.arrays import DType
from msparse._base.shapes import as_integer
from msparse._core.backends import kernels_of
from msparse._core.handles import AnySparse, COOTensor, Sparse, wrap, wrap_like, wrap_sparse
from msparse._core.patterns.coordinates import group
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._core.patterns.rearrange import split_coordinates
from msparse._sparse import densify
from msparse._sparse.formats import coalesced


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


def blocks_of_dense(dense: Any, sparse_ndim: Any) -> COOTensor:
    """COO that stores the blocks, over the axes after `sparse_ndim`, that are not all zero."""
    array = dense._array
    sparse_ndim = _checked_count(sparse_ndim, array.ndim)
    if sparse_ndim == array.ndim:
        return densify.from_dense(dense, COOPattern)
    is_stored = kernels_of(array).is_nonzero(array).any(axis=tuple(range(sparse_ndim, array.ndim)))
    coordinates = kernels_of(array).xp.nonzero(is_stored)
    pattern = COOPattern.from_sorted(coordinates, array.shape, dtypes.int32)
    return wrap_sparse(pattern, dense[tuple(map(wrap, pattern.coordinates()))])


def with_sparse_axes(sparse: Sparse, sparse_ndim: Any) -> COOTensor:
    """Coalesced COO with that many sparse axes. It may share the values."""
    sparse_ndim = _checked_count(sparse_ndim, len(sparse._pattern.shape))
    sparse = coalesced(sparse)
    if sparse_ndim < sparse._pattern.sparse_ndim:
        return _joined_into_blocks(sparse, sparse_ndim)
    return _split_into_entries(sparse, sparse_ndim)


def _checked_count(sparse_ndim: Any, ndim: int) -> int:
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
    return wrap_sparse(pattern, densify.to_dense(wrap_sparse(inside, sparse._values)))


def _split_into_entries(sparse: Sparse, sparse_ndim: int) -> COOTensor:
    old, values = sparse._pattern, sparse._values
    pattern = COOPattern.from_sorted(
        split_coordinates(old, sparse_ndim), old.shape, old.index_dtype
    )
    if sparse_ndim > old.sparse_ndim:
        values = values.reshape((pattern.nnz, *pattern.entry_shape))
    return wrap_sparse(pattern, values)
