"""Balancing a product: rows are cut into pieces, and each piece goes to one group of threads.

A row in several pieces leaves partial results, which the same kernel combines in a further stage,
in a fixed order. Atomic additions would make the result depend on the schedule.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType, Scale, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.compiler.intrinsics import copy_vector, registers
from msparse.kernels_cuda.convert import segment_of_each
from msparse.kernels_cuda.runtime import cupy, device_function
from msparse.kernels_cuda.storage import empty
from msparse.kernels_cuda.warp import total_dtype

_WIDE_PIECE = 128


class Pieces(NamedTuple):
    """Piece `p` has the entries `offsets[p]:offsets[p + 1]`, and its result goes to `targets[p]`.

    A target is a row or, if negative, the partial result `-1 - target`. With None, pieces are rows.
    """

    offsets: Array
    targets: Array | None
    size: int
    entries: int
    parts: int  # the partial results, which are the entries of the next stage

    def partial(self, width: int, dtype: DType) -> Array | None:
        return None if self.targets is None else empty((self.parts, width), dtype)


class Terms(NamedTuple):
    """Entry `k` contributes `values[order[k]] * dense[indices[k]]`.

    A missing `order` or `indices` stands for `k` itself, and missing `values` for ones.
    """

    values: Array | None
    order: Array | None
    indices: Array | None
    dense: Array


def wide_stages(matrix: CSRIndex) -> tuple[Pieces, ...]:
    """The stages for results of several columns, whose parts stay within the operands' size."""
    return matrix.plan(_cut_wide)


def _cut_wide(matrix: CSRIndex) -> tuple[Pieces, ...]:
    return tuple(cut(matrix, max(_WIDE_PIECE, matrix.nnz // (matrix.rows + matrix.columns + 1))))


def cut(matrix: CSRIndex, length: int) -> Iterator[Pieces]:
    """Each stage's pieces, of up to `length` entries."""
    pointers, rows, entries = matrix.indptr, None, matrix.nnz
    while entries > length:
        counts = cupy.maximum(pointers[1:] - pointers[:-1] - 1, 0) // length + 1
        first_pieces = running_total(counts)
        size = int(first_pieces[-1])
        if size == len(counts):
            break
        owners, long = segment_of_each(first_pieces, size), cupy.flatnonzero(counts > 1)
        starts = pointers[owners] + (cupy.arange(size) - first_pieces[owners]) * length
        offsets = cupy.concatenate([starts.astype(pointers.dtype), pointers[-1:]])
        is_part, parts = counts[owners] > 1, size - len(counts) + len(long)
        slots = -cupy.cumsum(is_part, dtype=np.int64)
        targets = cupy.where(is_part, slots, owners if rows is None else rows[owners])
        target_dtype = position_dtype(max(size, matrix.rows))
        yield Pieces(offsets, targets.astype(target_dtype), size, entries, parts)
        pointers, entries = running_total(counts[long]).astype(pointers.dtype), parts
        rows = long.astype(target_dtype) if rows is None else rows[long]
    yield Pieces(pointers, rows, len(pointers) - 1, entries, 0)


def running_total(counts: Array) -> Array:
    """0, and then the cumulative sums, as int64."""
    totals = cupy.zeros(len(counts) + 1, np.int64)
    cupy.cumsum(counts, dtype=np.int64, out=totals[1:])
    return totals


def factors(scale: Scale, dtype: DType) -> tuple[Any, Any]:
    """`alpha` and `beta` as the kernels take them, for a result of this dtype."""
    if scale is None:
        return None, None
    alpha, beta = (np.asarray(number).astype(total_dtype(dtype))[()] for number in scale)
    return alpha, beta


@functools.cache
def store_for(dtype: DType, adjacent: int) -> Any:
    """A device function that delivers a piece's sums for some adjacent columns."""
    Element, Total = dtype.type, total_dtype(dtype).type
    zero, one = Total(0), Total(1)  # a Python number would turn float32 into float64

    @device_function
    def store(
        totals: Array,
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
        if targets is not None:
            row = np.int64(targets[piece])
            if row < 0:
                copy_vector(partial, (-1 - row) * width + column, totals, 0, adjacent)
                return
        position, results = row * width + column, registers(Element, adjacent)
        for slot in range(adjacent):
            total = totals[slot]
            if alpha is not None:
                if alpha != one:  # a complex 1 would turn infinities into NaN
                    total = alpha * total
                if beta == one:
                    total = total + Total(out[position + slot])
                elif beta != zero:
                    total = total + beta * Total(out[position + slot])
            results[slot] = Element(total)
        copy_vector(out, position, results, 0, adjacent)

    return store


@device_function
def looked_up(table: Array, position: int) -> int:
    """`table[position]`, or `position` if there is no table."""
    if table is None:
        return int(position)
    return int(table[position])
