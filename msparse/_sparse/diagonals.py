"""Operations that go by diagonals: triangles, the trace, and building a banded matrix."""

import operator
from collections.abc import Callable

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.shapes import as_integer
from msparse._core.backends import kernels_of
from msparse._core.handles import Operand, Sparse, SparseTensor, Tensor, wrap_matrix, wrap_sparse
from msparse._core.operands import as_dense
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._dense.shapes.joining import cat
from msparse._sparse import arithmetic, formats
from msparse._sparse.entries import gathered
from msparse._sparse.indexing.elements import diagonal_length
from msparse._sparse.reductions.sums import sum_axes
from msparse._sparse.reshaping import assembled


def triangle(sparse: Sparse, offset: int, is_lower: bool) -> SparseTensor:
    """A copy of each matrix's entries on and below, or on and above, a diagonal."""
    compare = operator.le if is_lower else operator.ge
    return formats.snapshot(_by_diagonal(sparse, compare, offset), sparse)


def trace(sparse: Sparse, offset: int) -> Tensor:
    diagonal = _by_diagonal(sparse, operator.eq, offset)
    columns = diagonal._pattern.sparse_ndim - 1
    return sum_axes(diagonal, (columns - 1, columns), keepdims=False)


def with_diagonal(sparse: Sparse, numbers: Operand, offset: int) -> SparseTensor:
    matrix, offset = formats.one_matrix(sparse, "with_diagonal"), as_integer(offset, "offset")
    pattern = matrix._pattern
    band = as_dense(numbers, "the diagonal", pattern.device, matrix._values.dtype)
    format = CSRPattern if isinstance(pattern, CSRPattern) else COOPattern
    diagonal = banded(format, {offset: band}, pattern.shape)
    return arithmetic.add(_by_diagonal(matrix, operator.ne, offset), diagonal)


def _by_diagonal(
    sparse: Sparse, compare: Callable[[Array, int], Array], offset: int
) -> SparseTensor:
    """The entries for which `compare(column - row, offset)` holds. It may share the values."""
    matrices = formats.with_matrix_axes(formats.coalesced(sparse), "a diagonal")
    *_, height, width = matrices._pattern.sparse_shape
    *_, rows, columns = matrices._pattern.coordinates()
    offset = max(-height, min(as_integer(offset, "the offset"), width))  # so that it fits the dtype
    return formats.filtered(matrices, compare(columns - rows, offset))


def banded(format: type[Pattern], bands: dict[int, Tensor], shape: Shape) -> SparseTensor:
    """The matrix with each band on the diagonal at its offset. One number fills a diagonal."""
    parts = [_band_entries(bands[offset], offset, shape) for offset in sorted(bands)]
    rows, columns, filled = zip(*parts, strict=True)
    values, kernels = cat(filled), kernels_of(rows[0])
    if format is CSRPattern and len(bands) == 1:
        kernels.require_room((shape[0] + 1,), dtypes.int64)
        first_row, dtype = min(max(-min(bands), 0), shape[0]), position_dtype(shape[0])
        indptr = kernels.xp.arange(-first_row, shape[0] + 1 - first_row, dtype=dtype)
        csr = CSRIndex(indptr.clip(0, len(rows[0]), out=indptr), columns[0], shape[1])
        return wrap_matrix(csr, values)
    coordinates = [kernels.xp.concatenate(pieces) for pieces in (rows, columns)]
    if format is CSRPattern:  # within each row, the columns are in order already
        listing = COOPattern.widened(coordinates, shape, dtypes.int32)
        return formats.as_csr(wrap_sparse(listing, values))
    return assembled(format, coordinates, values, shape)


def _band_entries(band: Tensor, offset: int, shape: Shape) -> tuple[Array, Array, Tensor]:
    """The rows, columns and values of one diagonal."""
    kernels, length = kernels_of(band._array), diagonal_length(shape[0], shape[1], offset)
    if band.shape not in ((), (1,), (length,)):
        raise ValueError(
            f"the diagonal at offset {offset} of shape {shape} takes {length} numbers or one, "
            f"not shape {band.shape}"
        )
    kernels.require_room((3, length), dtypes.int64)
    if band.shape != (length,):
        band = gathered(band.reshape(1), kernels.zeros((length,), dtypes.int32))
    firsts = (max(-offset, 0), max(offset, 0)) if length else (0, 0)
    rows, columns = (
        kernels.xp.arange(it, it + length, dtype=position_dtype(max(shape))) for it in firsts
    )
    return rows, columns, band
