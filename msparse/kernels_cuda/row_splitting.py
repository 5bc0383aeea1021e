"""Balancing a product: rows are cut into pieces, and each piece goes to one group of threads.

A row in several pieces leaves partial sums, which a second launch of the same kernel adds in a
fixed order. Atomic additions would make the result depend on the schedule.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType, Scale, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.convert import segment_of_each
from msparse.kernels_cuda.runtime import cupy, device_function
from msparse.kernels_cuda.storage import empty
from msparse.kernels_cuda.warp import total_dtype


class Pieces(NamedTuple):
    """Piece `p` has the entries `offsets[p]:offsets[p + 1]`, and its sum goes to `targets[p]`.

    A target is a row or, if negative, the partial sum `-1 - target`. With None, pieces are rows.
    """

    offsets: Array
    targets: Array | None
    entries: int


class Terms(NamedTuple):
    """Entry `k` contributes `values[order[k]] * dense[indices[k]]`.

    A missing `order` or `indices` stands for `k` itself, and missing `values` for ones.
    """

    values: Array | None
    order: Array | None
    indices: Array | None
    dense: Array


class Uses(NamedTuple):
    """Which optional arrays a kernel is specialised to read."""

    targets: bool
    values: bool
    order: bool
    indices: bool

    @classmethod
    def of(cls, pieces: Pieces, terms: Terms) -> "Uses":
        return cls(*(array is not None for array in (pieces.targets, *terms[:3])))


# Launches a kernel: (pieces, terms, the partial sums, alpha, beta).
Stage = Callable[[Pieces, Terms, Array | None, Any, Any], None]


def run_in_pieces(
    stage: Stage, matrix: CSRIndex, length: int, terms: Terms, out: Array, scale: Scale
) -> None:
    """Cut rows after about `length` entries, and launch `stage` once or twice."""
    dtype = total_dtype(out.dtype)
    alpha, beta = (np.asarray(number).astype(dtype)[()] for number in scale or (1, 0))
    pieces, long_rows = matrix.plan(_cut, length)
    if long_rows is None:
        stage(pieces, terms, None, alpha, beta)
    else:
        partial = empty((long_rows.entries * (out.size // matrix.rows),), dtype)
        stage(pieces, terms, partial, alpha, beta)
        stage(long_rows, Terms(None, None, None, partial), partial, alpha, beta)


def running_total(counts: Array) -> Array:
    """0, and then the cumulative sums, as int64."""
    return cupy.concatenate([cupy.zeros(1, np.int64), cupy.cumsum(counts, dtype=np.int64)])


def _cut(matrix: CSRIndex, length: int) -> tuple[Pieces, Pieces | None]:
    """The pieces of all rows and, if any row has several, those rows' partial sums."""
    whole_rows = Pieces(matrix.indptr, None, matrix.nnz), None
    # Longer pieces keep the partial sums within the operands' size, and the second launch short.
    length = max(
        length, matrix.nnz // (matrix.rows + matrix.columns + 1), math.isqrt(matrix.nnz) >> 6
    )
    if matrix.nnz <= length:
        return whole_rows
    counts = cupy.maximum(matrix.indptr[1:] - matrix.indptr[:-1] - 1, 0) // length + 1
    first_pieces = running_total(counts)
    count = int(first_pieces[-1])
    if count == matrix.rows:
        return whole_rows

    rows = segment_of_each(first_pieces, count)
    starts = matrix.indptr[rows] + (cupy.arange(count) - first_pieces[rows]) * length
    offsets = cupy.concatenate([starts.astype(matrix.indptr.dtype), matrix.indptr[-1:]])
    is_part, target_dtype = counts[rows] > 1, position_dtype(count)
    targets = cupy.where(is_part, -cupy.cumsum(is_part, dtype=np.int64), rows).astype(target_dtype)
    long_rows = cupy.flatnonzero(counts > 1).astype(target_dtype)
    slots = running_total(counts[long_rows]).astype(matrix.indptr.dtype)
    parts = count - matrix.rows + len(long_rows)
    return Pieces(offsets, targets, matrix.nnz), Pieces(slots, long_rows, parts)


@functools.cache
def store_for(dtype: DType, has_targets: bool) -> Any:
    """A device function that delivers one column of a piece's sum."""
    Element, Total = dtype.type, total_dtype(dtype).type
    zero, one = Total(0), Total(1)  # a Python number would turn float32 into float64

    @device_function
    def store(
        total: Any,
        piece: int,
        column: int,
        width: int,
        targets: Array,
        partial: Array,
        out: Array,
        alpha: Any,
        beta: Any,
    ) -> None:
        row = np.int64(piece)
        if has_targets:
            row = np.int64(targets[piece])
            if row < 0:
                partial[(-1 - row) * width + column] = total
                return
        position = np.uint64(row * width + column)
        if alpha != one:  # a complex 1 would turn infinities into NaN
            total = alpha * total
        if beta == one:
            total = total + Total(out[position])
        elif beta != zero:
            total = total + beta * Total(out[position])
        out[position] = Element(total)

    return store
