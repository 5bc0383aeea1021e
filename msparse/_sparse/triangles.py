"""Operations that tell entries by their diagonal: triangles, the trace, and a new diagonal."""

import operator
from collections.abc import Callable
from typing import Any

from msparse._base.arrays import Array
from msparse._base.shapes import as_integer
from msparse._core.handles import Sparse, SparseTensor, Tensor
from msparse._core.operands import as_dense
from msparse._core.patterns.pattern import COOPattern, CSRPattern
from msparse._sparse import arithmetic, formats
from msparse._sparse.banded import banded
from msparse._sparse.reductions.sums import sum_axes


def triangle(sparse: Sparse, offset: Any, is_lower: bool) -> SparseTensor:
    """A copy of each matrix's entries on and below, or on and above, a diagonal."""
    compare = operator.le if is_lower else operator.ge
    return formats.snapshot(_by_diagonal(sparse, compare, offset), sparse)


def trace(sparse: Sparse, offset: Any) -> Tensor:
    diagonal = _by_diagonal(sparse, operator.eq, offset)
    columns = diagonal._pattern.sparse_ndim - 1
    return sum_axes(diagonal, (columns - 1, columns), keepdims=False)


def with_diagonal(sparse: Sparse, numbers: Any, offset: Any) -> SparseTensor:
    matrix, offset = formats.one_matrix(sparse, "with_diagonal"), as_integer(offset, "offset")
    pattern = matrix._pattern
    band = as_dense(numbers, "the diagonal", pattern.device, matrix._values.dtype)
    format = CSRPattern if isinstance(pattern, CSRPattern) else COOPattern
    diagonal = banded(format, {offset: band}, pattern.shape)
    return arithmetic.add(_by_diagonal(matrix, operator.ne, offset), diagonal)


def _by_diagonal(
    sparse: Sparse, compare: Callable[[Array, int], Array], offset: Any
) -> SparseTensor:
    """The entries for which `compare(column - row, offset)` holds. It may share the values."""
    matrices = formats.with_matrix_axes(formats.coalesced(sparse), "a diagonal")
    *_, height, width = matrices._pattern.sparse_shape
    *_, rows, columns = matrices._pattern.coordinates()
    offset = max(-height, min(as_integer(offset, "the offset"), width))  # so that it fits the dtype
    return formats.filtered(matrices, compare(columns - rows, offset))
