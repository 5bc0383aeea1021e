"""Joining sparse tensors."""

import functools
from collections.abc import Sequence

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.shapes import as_shape
from msparse._core.backends import kernels_of, require_device
from msparse._core.handles import Sparse, SparseTensor, Tensor, wrap_sparse
from msparse._core.operands import require_format
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._dense.shapes.joining import cat
from msparse._sparse import formats
from msparse._sparse.entries import rows_of
from msparse._sparse.reshaping import assembled


def as_blocks(blocks: object, what: str) -> Sequence[Sparse]:
    """Check for one or more sparse tensors on one device."""
    if not isinstance(blocks, list | tuple):
        raise TypeError(f"{what} must be a list or a tuple, not a {type(blocks).__name__}")
    if not blocks:
        raise ValueError(f"{what} must hold at least one tensor")
    for position, block in enumerate(blocks):
        require_format(Sparse, **{f"{what}[{position}]": block})
        require_device(block._values._array, blocks[0]._pattern.device, f"{what}[{position}]")
    return blocks


def joined(
    blocks: Sequence[Sparse], axes: tuple[int, ...], format: type[Pattern] | None = None
) -> SparseTensor:
    """Each block starts where the one before it ends, along all of `axes`.

    The format is by default that of the blocks, or COO if they differ.
    """
    patterns = [block._pattern for block in blocks]
    first, shape = patterns[0], _joined_shape([pattern.shape for pattern in patterns], axes)
    stored_bytes = sum(block._values._array.nbytes for block in blocks)
    first.kernels.require_room((stored_bytes,), dtypes.uint8)
    index_dtype = functools.reduce(dtypes.promote, (pattern.index_dtype for pattern in patterns))
    if format is None:
        format = type(first) if len(set(map(type, patterns))) == 1 else COOPattern

    blocks = [formats.coalesced(block) for block in blocks]  # before their dtypes are promoted
    ranks = {pattern.sparse_ndim for pattern in patterns}
    lacks_columns = format is CSRPattern and first.sparse_ndim < 2
    if len(ranks) > 1 or max(axes) >= first.sparse_ndim or lacks_columns:
        blocks = [formats.without_dense_axes(block) for block in blocks]
    patterns, values = [b._pattern for b in blocks], cat([b._values for b in blocks])
    count = patterns[0].sparse_ndim

    indexes = [pattern.csr for pattern in patterns if isinstance(pattern, CSRPattern)]
    if format is CSRPattern and len(indexes) == len(patterns) and axes[0] in (0, count - 1):
        stacked = stacked_rows(indexes, shape[count - 1], count - 1 in axes)
        if axes[0]:
            stacked, values = _side_by_side(stacked, values, len(blocks))
        pattern = CSRPattern.widened(stacked, shape, count, index_dtype)
        return wrap_sparse(pattern.known_canonical(), values)
    coordinates = []
    for axis, pieces in enumerate(zip(*(p.coordinates() for p in patterns), strict=True)):
        steps = [pattern.shape[axis] if axis in axes else 0 for pattern in patterns]
        coordinates.append(_end_to_end(pieces, steps, shape[axis]))
    if format is CSRPattern:  # within each row, the blocks' columns are in order already
        listing = COOPattern.widened(coordinates, shape, index_dtype)
        return formats.as_csr(wrap_sparse(listing, values))
    return assembled(format, coordinates, values, shape[:count], index_dtype)


def _joined_shape(shapes: list[Shape], axes: tuple[int, ...]) -> Shape:
    first = shapes[0]
    for position, shape in enumerate(shapes):
        if len(shape) != len(first) or any(
            axis not in axes and extent != first[axis] for axis, extent in enumerate(shape)
        ):
            raise ValueError(
                f"tensor {position} has shape {shape}, which must match {first} "
                f"on every axis but {' and '.join(map(str, axes))}"
            )
    by_axis = enumerate(zip(*shapes, strict=True))
    return as_shape([sum(extents) if axis in axes else extents[0] for axis, extents in by_axis])


def stacked_rows(matrices: list[CSRIndex], columns: int, shifts_columns: bool) -> CSRIndex:
    """The rows of each matrix in turn."""
    counts = [matrix.nnz for matrix in matrices]
    pointers = [matrices[0].indptr, *(matrix.indptr[1:] for matrix in matrices[1:])]
    steps = [matrix.columns if shifts_columns else 0 for matrix in matrices]
    indices = _end_to_end([matrix.indices for matrix in matrices], steps, columns)
    return CSRIndex(_end_to_end(pointers, counts, sum(counts)), indices, columns)


def _side_by_side(stacked: CSRIndex, values: Tensor, count: int) -> tuple[CSRIndex, Tensor]:
    """Each row of the first of `count` stacked matrices, continued by that row of the others."""
    rows = kernels_of(stacked.indices).xp.arange(stacked.rows).reshape(count, stacked.rows // count)
    pieces, values = rows_of(stacked, values, rows.T.reshape(-1))
    return CSRIndex(pieces.indptr[::count].copy(), pieces.indices, stacked.columns), values


def _end_to_end(pieces: Sequence[Array], steps: list[int], largest: int) -> Array:
    """All pieces in one array, each raised by the steps of those before it."""
    result = kernels_of(pieces[0]).empty((sum(map(len, pieces)),), position_dtype(largest))
    start = shift = 0
    for piece, step in zip(pieces, steps, strict=True):
        part = result[start : start + len(piece)]
        part[...] = piece
        if shift:
            part += shift
        start, shift = start + len(piece), shift + step
    return result
