"""Balancing a product: rows are cut into pieces, and each piece goes to one group of threads.

A row in several pieces leaves partial results, which the same kernel combines in a further stage,
in a fixed order. Atomic additions would make the result depend on the schedule.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType, Scale, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.plans import planned
from msparse.kernels_cuda.compiler.intrinsics import copy_vector, registers
from msparse.kernels_cuda.convert import row_lengths, running_total, segment_of_each
from msparse.kernels_cuda.runtime import cupy, device_function
from msparse.kernels_cuda.storage import empty
from msparse.kernels_cuda.warp import Scalar, total_dtype

_WIDE_PIECE = 128


class Output(NamedTuple):
    """Where a stage writes rows of `width` numbers: whole ones to `out`, the rest to `partial`."""

    out: Array
    partial: Array
    width: int


class Pieces(NamedTuple):
    """Piece `p` has the entries `offsets[p]:offsets[p + 1]`, and its result goes to `targets[p]`.

    A target is a row or, if negative, the partial result `-1 - target`. Without targets, each piece
    is a whole row.
    """

    offsets: Array
    targets: Array | None
    size: int
    entries: int
    parts: int  # the partial results, which are the entries of the next stage

    def output(self, out: Array, width: int, partial_dtype: DType) -> Output:
        shape = *out.shape[:-2], self.parts, width  # which keeps any axis of heads
        partial = None if self.targets is None else empty(shape, partial_dtype)
        return Output(out, partial, width)


class Terms(NamedTuple):
    """Entry `k` contributes `values[order[k]] * dense[indices[k]]`.

    A missing `order` or `indices` stands for `k` itself, and missing `values` for ones.
    """

    dense: Array
    indices: Array = None
    values: Array = None
    order: Array = None


class Factors(NamedTuple):
    """A sum is stored as `alpha * sum + beta * out`."""

    alpha: Scalar
    beta: Scalar


@planned
def wide_stages(matrix: CSRIndex) -> tuple[Pieces, ...]:
    """The stages for several columns. Their partial results are no larger than the operands."""
    return tuple(cut(matrix, max(_WIDE_PIECE, matrix.nnz // (matrix.rows + matrix.columns + 1))))


def cut(matrix: CSRIndex, length: int) -> Iterator[Pieces]:
    """Each stage's pieces, of up to `length` entries."""
    pointers, rows, entries = matrix.indptr, None, matrix.nnz
    while entries > length:
        counts = cupy.maximum(row_lengths(pointers) - 1, 0) // length + 1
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


def factors_of(scale: Scale, dtype: DType) -> Factors | None:
    """`scale` in the dtype of the sums that make a result of this dtype."""
    if scale is None:
        return None
    return Factors._make(np.asarray(number).astype(total_dtype(dtype))[()] for number in scale)


@functools.cache
def store_for(dtype: DType, adjacent: int) -> Callable[..., None]:
    """A device function that stores a piece's sums for `adjacent` columns, scaled if whole."""
    Element, Total = dtype.type, total_dtype(dtype).type
    zero, one = Total(0), Total(1)  # a Python number would turn float32 into float64

    @device_function
    def store(
        totals: Array,
        targets: Array | None,
        piece: int,
        column: int,
        output: Output,
        factors: Factors | None,
    ) -> None:
        row = np.int64(piece)
        if targets is not None:
            row = np.int64(targets[piece])
            if row < 0:
                copy_vector(output.partial, (-1 - row) * output.width + column, totals, 0, adjacent)
                return
        position, results = row * output.width + column, registers(Element, adjacent)
        for slot in range(adjacent):
            total = totals[slot]
            if factors is not None:
                if factors.alpha != one:  # a complex 1 would turn infinities into NaN
                    total = factors.alpha * total
                if factors.beta == one:
                    total = total + Total(output.out[position + slot])
                elif factors.beta != zero:
                    total = total + factors.beta * Total(output.out[position + slot])
            results[slot] = Element(total)
        copy_vector(output.out, position, results, 0, adjacent)

    return store


@device_function
def looked_up(table: Array | None, position: int) -> int:
    """`table[position]`, or `position` if there is no table."""
    if table is None:
        return int(position)
    return int(table[position])
