"""Triangular solves and incomplete LU factors, a level of independent rows at a time."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import bool_
from msparse._base.triangle import Triangle
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.matrices import Matrix
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, device_function
from msparse.kernels_cuda.storage import contiguous, empty, zeros
from msparse.kernels_cuda.warp import WHOLE_WARP, Scalar, group_sum_for, lanes_for, lower_bound

_NARROW_TURNS = 4  # a block can pass over a level this often in the time that a launch takes


class _Stage(NamedTuple):
    """One launch: the levels `range(first, last)`, with the `bounds` and `rows` of a `Triangle`."""

    first: int
    last: int
    bounds: Array
    rows: Array
    threads: int  # for each right-hand side
    lanes: int  # for each row


class _Entries(NamedTuple):
    """The row in a slot has the entries `range(starts[slot], ends[slot])` beside its diagonal."""

    starts: Array
    ends: Array
    indices: Array
    values: Array


class _Systems(NamedTuple):
    """Right-hand sides `b` and solutions `x`, in rows of `size` numbers."""

    b: Array
    x: Array
    size: int


class _Row(NamedTuple):
    """The entries `range(start, end)` of a matrix."""

    indices: Array
    values: Array
    start: np.int64
    end: np.int64


def substitute(triangle: Triangle, values: Array, is_unit: bool, b: Array) -> tuple[Array, Array]:
    """The solution for each row of the 2-D `b`, and a flag for whether any pivot was 0."""
    systems = _Systems(contiguous(b), empty(b.shape, b.dtype), b.shape[1])
    entries = _Entries(triangle.starts, triangle.ends, triangle.indices, contiguous(values))
    sweep, is_singular = _sweep_kernel(b.dtype, triangle.is_lower, is_unit), zeros((1,), bool_)
    for stage in _stages(triangle, lanes_for(len(values) // max(2 * systems.size, 1))):
        sweep.launch(len(b) * stage.threads, stage, entries, systems, is_singular)
    return systems.x, is_singular


def factorize(
    lower: Triangle, lower_values: Array, upper: CSRIndex, upper_values: Array, is_hermitian: bool
) -> None:
    """Overwrite a matrix's two parts with its factors. Rows of `upper` start with their pivots.

    `is_hermitian` saves nothing here, since an entry would have to search for its mirror image.
    """
    left = Matrix(lower.indptr, lower.indices, lower_values, upper.columns)
    right = Matrix(upper.indptr, upper.indices, upper_values, upper.columns)
    for stage in _stages(lower, WARP):
        _elimination_kernel(upper_values.dtype).launch(stage.threads, stage, left, right)


def _stages(triangle: Triangle, lanes: int) -> Iterator[_Stage]:
    """A wide level has a launch to itself. A run of narrow ones shares a block and its barrier."""
    widths = lanes * np.diff(triangle.host_bounds).astype(np.int64)
    wide = np.flatnonzero(widths > _NARROW_TURNS * BLOCK)
    cuts = np.unique(np.concatenate([[0, len(widths)], wide, wide + 1])).tolist()
    for first, last in itertools.pairwise(cuts):
        blocks = -(-int(widths[first]) // BLOCK) if last == first + 1 else 1
        yield _Stage(first, last, triangle.bounds, triangle.rows, blocks * BLOCK, lanes)


@functools.cache
def _divide_for(dtype: DType) -> Callable[[Scalar, Scalar], Scalar]:
    """A division that cannot raise. Numba's complex one would end its thread before a barrier."""
    Number = dtype.type

    @device_function
    def divide(dividend: Scalar, divisor: Scalar) -> Scalar:
        return dividend / divisor

    @device_function
    def divide_parts(dividend: Scalar, divisor: Scalar) -> Scalar:
        scale = max(abs(divisor.real), abs(divisor.imag))  # or the squares could overflow
        real, imaginary = divisor.real / scale, divisor.imag / scale
        turned = dividend * Number(complex(real, -imaginary))
        length = scale * (real * real + imaginary * imaginary)
        return Number(complex(turned.real / length, turned.imag / length))

    return divide_parts if dtype.kind == "c" else divide


@kernel_factory
def _sweep_kernel(dtype: DType, is_lower: bool, is_unit: bool) -> Kernel:
    Number, group_sum, divide = dtype.type, group_sum_for(dtype), _divide_for(dtype)

    @Kernel
    def sweep(stage: _Stage, entries: _Entries, systems: _Systems, is_singular: Array) -> None:
        """Solve the stage's rows in each system, and set `is_singular[0]` if a pivot is 0."""
        level, lanes, x = stage.first, stage.lanes, systems.x
        system, thread = divmod(cuda.grid(1), stage.threads)
        group, lane = divmod(thread, lanes)
        origin, groups = system * systems.size, stage.threads // lanes
        while level < stage.last:
            first_slot, last_slot = int(stage.bounds[level]), int(stage.bounds[level + 1])
            while first_slot < last_slot:
                has_row, total = first_slot + group < last_slot, Number(0)
                slot = min(first_slot + group, last_slot - 1)
                row, entry, end = stage.rows[slot], lane + entries.starts[slot], entries.ends[slot]
                while has_row and entry < end:
                    total += entries.values[entry] * x[origin + entries.indices[entry]]
                    entry += lanes
                total = group_sum(total, lanes)
                if has_row and lane == 0:
                    total = systems.b[origin + row] - total
                    if not is_unit:
                        pivot = entries.values[end if is_lower else entries.starts[slot] - 1]
                        if pivot == 0:
                            is_singular[0] = True
                        total = divide(total, pivot)
                    x[origin + row] = total
                first_slot += groups
            cuda.syncthreads()
            level += 1

    return sweep


@device_function
def _rest_of_row(matrix: Matrix, row: int, start: int) -> _Row:
    """Its bounds are always int64, since Numba cannot choose between rows of different types."""
    return _Row(matrix.indices, matrix.values, np.int64(start), np.int64(matrix.indptr[row + 1]))


@device_function
def _subtract_shared(factor: Scalar, source: _Row, target: _Row) -> None:
    """`target -= factor * source`, in the columns of both. Lanes walk the shorter, and search."""
    walks_source = source.end - source.start < target.end - target.start
    walked = source if walks_source else target
    searched = target if walks_source else source
    entry = walked.start + cuda.laneid
    while entry < walked.end:
        found = lower_bound(searched.indices, searched.start, searched.end, walked.indices[entry])
        if found < searched.end and searched.indices[found] == walked.indices[entry]:
            in_source, in_target = (entry, found) if walks_source else (found, entry)
            target.values[in_target] -= factor * source.values[in_source]
        entry += WARP


@kernel_factory
def _elimination_kernel(dtype: DType) -> Kernel:
    divide = _divide_for(dtype)

    @Kernel
    def eliminate(stage: _Stage, lower: Matrix, upper: Matrix) -> None:
        """Turn the stage's rows into those of L and U, with no fill. Each row takes a warp."""
        level = stage.first
        while level < stage.last:
            slot = stage.bounds[level] + cuda.grid(1) // WARP
            while slot < stage.bounds[level + 1]:
                row = stage.rows[slot]
                left = _rest_of_row(lower, row, lower.indptr[row])
                right = _rest_of_row(upper, row, upper.indptr[row])
                entry = left.start
                while entry < left.end:
                    above = lower.indices[entry]
                    pivot = upper.indptr[above]
                    factor = divide(lower.values[entry], upper.values[pivot])
                    source = _rest_of_row(upper, above, pivot + 1)
                    _subtract_shared(
                        factor, source, _Row(left.indices, left.values, entry + 1, left.end)
                    )
                    _subtract_shared(factor, source, right)
                    cuda.syncwarp(WHOLE_WARP)
                    if cuda.laneid == 0:
                        lower.values[entry] = factor
                    entry += 1
                slot += cuda.gridsize(1) // WARP
            cuda.syncthreads()
            level += 1

    return eliminate
