"""Triangular solves and incomplete LU factors, each in one launch."""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int32
from msparse._base.triangle import Triangle
from msparse.kernels_cuda.compiler.intrinsics import atomic_or
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.level_order import Schedule, in_level_order, launch_by_levels, take_ticket
from msparse.kernels_cuda.matrices import Matrix
from msparse.kernels_cuda.runtime import WARP, cuda, device_function
from msparse.kernels_cuda.storage import contiguous, empty, zeros
from msparse.kernels_cuda.warp import (
    WHOLE_WARP,
    Scalar,
    divide_for,
    group_sum_for,
    lanes_for,
    lower_bound,
)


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


class _Equation(NamedTuple):
    """`pivot * x[origin + row] + terms = b`, where the terms read `x` from `origin` on."""

    origin: int
    row: int
    terms: _Row
    pivot: Scalar
    b: Scalar


def substitute(triangle: Triangle, values: Array, is_unit: bool, b: Array) -> tuple[Array, Array]:
    """The solution for each row of the 2-D `b`, and a flag for whether any pivot was 0."""
    systems = _Systems(contiguous(b), empty(b.shape, b.dtype), b.shape[1])
    entries = _Entries(triangle.starts, triangle.ends, triangle.indices, contiguous(values))
    sweep, is_singular = _sweep_kernel(b.dtype, triangle.is_lower, is_unit), zeros((1,), int32)
    lanes = lanes_for(len(values) // max(2 * systems.size, 1))
    launch_by_levels(sweep, triangle, lanes, len(b), entries, systems, is_singular)
    return systems.x, is_singular


def factorize(
    lower: Triangle, lower_values: Array, upper: CSRIndex, upper_values: Array, is_hermitian: bool
) -> None:
    """Overwrite a matrix's two parts with its factors. Rows of `upper` start with their pivots.

    `is_hermitian` saves nothing here, since an entry would have to search for its mirror image.
    """
    left = Matrix(lower.indptr, lower.indices, lower_values, upper.columns)
    right = Matrix(upper.indptr, upper.indices, upper_values, upper.columns)
    launch_by_levels(_elimination_kernel(upper_values.dtype), lower, WARP, 1, left, right)


@kernel_factory
def _sweep_kernel(dtype: DType, is_lower: bool, is_unit: bool) -> Kernel:
    Number, group_sum, divide = dtype.type, group_sum_for(dtype), divide_for(dtype)

    @in_level_order
    @device_function
    def solve_rows(is_due: bool, equation: _Equation, x: Array, lanes: int) -> None:
        terms, lane, total = equation.terms, cuda.laneid & (lanes - 1), Number(0)
        entry = terms.start + lane
        while is_due and entry < terms.end:
            total += terms.values[entry] * x[equation.origin + terms.indices[entry]]
            entry += lanes
        total = equation.b - group_sum(total, lanes)
        if is_due and lane == 0:
            x[equation.origin + equation.row] = total if is_unit else divide(total, equation.pivot)

    @Kernel
    def sweep(schedule: Schedule, entries: _Entries, systems: _Systems, is_singular: Array) -> None:
        """Solve a system in each pass, and set `is_singular[0]` if a pivot is 0."""
        ticket = take_ticket(schedule)
        # These loads need no other row, so they are made before the wait.
        slot, origin = min(ticket.slot, ticket.last - 1), ticket.pass_number * systems.size
        row, start, end = schedule.rows[slot], entries.starts[slot], entries.ends[slot]
        pivot = Number(1) if is_unit else entries.values[end if is_lower else start - 1]
        if pivot == 0:
            atomic_or(is_singular, 0, 1)
        terms = _Row(entries.indices, entries.values, np.int64(start), np.int64(end))
        equation = _Equation(origin, row, terms, pivot, systems.b[origin + row])
        solve_rows(schedule, ticket, (equation, systems.x, schedule.lanes))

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
    divide = divide_for(dtype)

    @in_level_order
    @device_function
    def eliminate_rows(is_due: bool, left: _Row, right: _Row, upper: Matrix) -> None:
        entry = left.start
        while is_due and entry < left.end:
            above = left.indices[entry]
            pivot = upper.indptr[above]
            factor = divide(left.values[entry], upper.values[pivot])
            source = _rest_of_row(upper, above, pivot + 1)
            _subtract_shared(factor, source, _Row(left.indices, left.values, entry + 1, left.end))
            _subtract_shared(factor, source, right)
            cuda.syncwarp(WHOLE_WARP)
            if cuda.laneid == 0:
                left.values[entry] = factor
            entry += 1

    @Kernel
    def eliminate(schedule: Schedule, lower: Matrix, upper: Matrix) -> None:
        """Turn the rows into those of L and U, with no fill. Each row takes a warp."""
        ticket = take_ticket(schedule)
        row = schedule.rows[min(ticket.slot, ticket.last - 1)]
        left = _rest_of_row(lower, row, lower.indptr[row])
        right = _rest_of_row(upper, row, upper.indptr[row])
        eliminate_rows(schedule, ticket, (left, right, upper))

    return eliminate
