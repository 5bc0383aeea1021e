"""Joining sparse tensors."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from msparse import _dtypes
from msparse._arrays import position_dtype
from msparse._core.backends import require_device
from msparse._core.handles import Sparse
from msparse._core.pattern import COOPattern, Pattern
from msparse._dense.shapes import cat
from msparse._primitives import formats
from msparse._primitives.reshaping import assembled
from msparse._shapes import as_shape


def as_blocks(blocks: Any, what: str) -> Sequence[Sparse]:
    """Check for one or more sparse tensors on one device."""
    if not isinstance(blocks, list | tuple):
        raise TypeError(f"{what} must be a list or a tuple, not a {type(blocks).__name__}")
    if not blocks:
        raise ValueError(f"{what} must hold at least one tensor")
    for position, block in enumerate(blocks):
        if not isinstance(block, Sparse):
            raise TypeError(
                f"{what}[{position}] must be a sparse tensor, not a {type(block).__name__}"
            )
        require_device(block._values._array, blocks[0]._pattern.device, f"{what}[{position}]")
    return blocks


def joined(
    blocks: Sequence[Sparse], axes: tuple[int, ...], format: type[Pattern] | None = None
) -> Any:
    """Each block starts where the one before it ends, along all of `axes`.

    The format is by default that of the blocks, or COO if they differ.
    """
    patterns = [block._pattern for block in blocks]
    first = patterns[0]
    for position, pattern in enumerate(patterns):
        if len(pattern.shape) != len(first.shape) or any(
            axis not in axes and extent != first.shape[axis]
            for axis, extent in enumerate(pattern.shape)
        ):
            raise ValueError(
                f"tensor {position} has shape {pattern.shape}, which must match {first.shape} "
                f"on every axis but {' and '.join(map(str, axes))}"
            )
    starts = {
        axis: list(itertools.accumulate((pattern.shape[axis] for pattern in patterns), initial=0))
        for axis in axes
    }
    shape = as_shape(
        [starts[axis][-1] if axis in axes else n for axis, n in enumerate(first.shape)]
    )
    stored_bytes = sum(block._values._array.nbytes for block in blocks)
    first.kernels.require_room((stored_bytes,), _dtypes.uint8)

    blocks = [formats.coalesced(block) for block in blocks]  # before their dtypes are promoted
    ranks = {pattern.sparse_ndim for pattern in patterns}
    if len(ranks) > 1 or max(axes) >= first.sparse_ndim or (format and first.sparse_ndim < 2):
        blocks = [formats.elementwise(block) for block in blocks]
    coordinates = []
    by_axis = zip(*(block._pattern.coordinates() for block in blocks), strict=True)
    for axis, pieces in enumerate(by_axis):
        dtype = position_dtype(shape[axis])
        shifts = starts.get(axis, [0] * len(pieces))
        shifted = [
            piece.astype(dtype, copy=False) + shift
            for piece, shift in zip(pieces, shifts, strict=False)
        ]
        coordinates.append(first.kernels.xp.concatenate(shifted))
    if format is None:
        format = type(first) if len(set(map(type, patterns))) == 1 else COOPattern
    index_dtype = functools.reduce(_dtypes.promote, (pattern.index_dtype for pattern in patterns))
    values = cat([block._values for block in blocks])
    return assembled(format, coordinates, values, shape[: len(coordinates)], index_dtype)
