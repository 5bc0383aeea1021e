"""Bringing two sparse tensors to one layout, and merging their patterns."""

import math
from collections.abc import Callable
from typing import NamedTuple

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._core.backends import in_dtype
from msparse._core.handles import Sparse, wrap_sparse
from msparse._core.patterns import rearrange
from msparse._core.patterns.coordinates import group
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._sparse.conversions import with_sparse_axes
from msparse._sparse.formats import coalesced

_ROWS_PER_ENTRY = 8  # with more, sorting coordinates is cheaper than making row pointers
_LEFT, _RIGHT = 1, 2


class Union(NamedTuple):
    """The entries that either of two patterns has, and which of them each one has."""

    pattern: Pattern
    in_left: Array
    in_right: Array


def union(left: Pattern, right: Pattern) -> Union:
    """The union of two canonical patterns with the same layout."""
    xp = left.kernels.xp
    if left is right:
        everywhere = xp.ones(left.nnz, bool)
        return Union(left, everywhere, everywhere)
    marks = xp.full(left.nnz, _LEFT, dtypes.uint8), xp.full(right.nnz, _RIGHT, dtypes.uint8)
    if merges_by_row(left, right):
        pattern, sides = merged_by_row(left.kernels.merge, left, marks[0], right, marks[1])
        return Union(pattern, sides != _RIGHT, sides != _LEFT)
    pairs = zip(left.coordinates(), right.coordinates(), strict=True)
    distinct, order, offsets = group([xp.concatenate(pair) for pair in pairs], left.sparse_shape)
    index_dtype = dtypes.promote(left.index_dtype, right.index_dtype)
    # The sort is stable, so the left entry comes first in its group and the right one last.
    firsts, lasts = (left.kernels.gather(order, ends) for ends in (offsets[:-1], offsets[1:] - 1))
    pattern = left.from_sorted(distinct, left.shape, index_dtype)
    return Union(pattern, firsts < left.nnz, lasts >= left.nnz)


def merges_by_row(left: Pattern, right: Pattern) -> bool:
    """Whether the patterns have row pointers, or can afford them."""
    if isinstance(left, CSRPattern):
        return True
    rows = math.prod(left.sparse_shape[:-1])
    return left.sparse_ndim > 1 and rows <= _ROWS_PER_ENTRY * (left.nnz + right.nnz)


def merged_by_row(
    merge: Callable[..., tuple[CSRIndex, Array]],
    left: Pattern,
    left_values: Array,
    right: Pattern,
    right_values: Array,
) -> tuple[Pattern, Array]:
    """Run a launcher such as `merge` or `intersect` on two patterns and their 1-D values."""
    dtype = left_values.dtype
    working = dtypes.arithmetic_dtype(dtype)
    first = rearrange.compressed(left).csr, in_dtype(left_values, working)
    second = rearrange.compressed(right).csr, in_dtype(right_values, working)
    csr, merged = merge(*first, *second)
    index_dtype = dtypes.promote(left.index_dtype, right.index_dtype)
    pattern: Pattern = CSRPattern.widened(csr, left.shape, left.sparse_ndim, index_dtype)
    if not isinstance(left, CSRPattern):
        pattern = left.from_sorted(pattern.coordinates(), left.shape, index_dtype)
    return pattern.known_canonical(), in_dtype(merged, dtype) if merged.dtype == working else merged


def laid_out(sparse: Sparse, format: type[Pattern], sparse_ndim: int) -> Sparse:
    """`sparse`, coalesced, in `format` and with `sparse_ndim` sparse axes, no fewer than now."""
    if type(sparse._pattern) is format and sparse._pattern.sparse_ndim == sparse_ndim:
        return coalesced(sparse)
    split = with_sparse_axes(sparse, sparse_ndim)
    pattern = split._pattern
    relaid = format.from_sorted(pattern.coordinates(), pattern.shape, pattern.index_dtype)
    return wrap_sparse(relaid, split._values)
