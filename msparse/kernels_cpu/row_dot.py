"""One sparse row and a dense vector: their product, its scaled store, and their scaled sum."""

from collections.abc import Callable
from typing import NamedTuple

from numba import intp, types
from numba.extending import overload

from msparse._base.arrays import Array, Scale
from msparse.kernels_cpu.compiler import complex_simd, simd
from msparse.kernels_cpu.compiler.intrinsics import Number, as_element, multiply_add, prefetch
from msparse.kernels_cpu.compiler.jit import HELPER_OPTIONS, inlined
from msparse.kernels_cpu.compiler.unrolling import in_batches
from msparse.kernels_cpu.matrices import CSR


class Row(NamedTuple):
    """`length` values from `first` on, whose columns lie from `position` on."""

    values: Array
    first: int
    columns: Array
    position: int
    length: int


def row_dot(row: Row, order: Array | None, x: Array, ahead: int | None) -> Number:
    """The product of a row and `x`. With an `order`, the row's values are `values[order]`.

    The order of addition depends on the row's length alone. Unless `ahead` is None, the entries
    that far ahead are prefetched.
    """
    raise TypeError("row_dot can only be called from a kernel")


@overload(row_dot, jit_options=HELPER_OPTIONS, strict=False)
def _choose_row_dot(
    row: types.Type, order: types.Type, x: types.Array, ahead: types.Type
) -> Callable[..., Number]:
    return {types.Float: _float_dot, types.Complex: _complex_dot}.get(type(x.dtype), _generic_dot)


@inlined
def _value(values: Array, order: Array | None, entry: int) -> Number:
    return values[entry if order is None else order[entry]]


@inlined
def prefetch_value(values: Array, order: Array | None, entry: int) -> None:
    if order is None:
        prefetch(values, entry)
    else:
        prefetch(order, entry)


def _float_dot(row: Row, order: Array | None, x: Array, ahead: int | None) -> Number:
    values, first, columns, position, length = row
    total = as_element(x, 0)
    if ahead is not None:
        prefetch_value(values, order, position + ahead)
        prefetch(columns, position + ahead)
    if length >= 8:
        totals = simd.zeros(x, 4, 2)
        last_block = position + length - 8
        while position <= last_block:
            if order is None:
                factors = simd.load(totals, values, first, 8)
            else:
                factors = simd.gather(totals, values, order, first)
            totals = simd.multiply_add(factors, simd.gather(totals, x, columns, position), totals)
            first, position = first + 8, position + 8
            if ahead is not None:
                prefetch_value(values, order, position + ahead)
                prefetch(columns, position + ahead)
        total = simd.add_lanes(totals)
    # Three tests of the length's bits mispredict less often than a loop over what is left.
    # A masked vector step is no faster.
    if length & 4:
        for k in range(4):
            total = multiply_add(_value(values, order, first + k), x[columns[position + k]], total)
        first, position = first + 4, position + 4
    if length & 2:
        for k in range(2):
            total = multiply_add(_value(values, order, first + k), x[columns[position + k]], total)
        first, position = first + 2, position + 2
    if length & 1:
        total = multiply_add(_value(values, order, first), x[columns[position]], total)
    return total


def _complex_dot(row: Row, order: Array | None, x: Array, ahead: int | None) -> Number:
    values, first, columns, position, length = row
    total, whole = as_element(x, 0), length & -4
    if whole:
        straight = crossed = simd.zeros(x, 4, 2)
        for k in range(0, whole, 4):
            if ahead is not None:
                prefetch_value(values, order, position + k + ahead // 2)
            if order is None:
                factors = simd.load(straight, values, first + k, 8)
            else:
                factors = complex_simd.gather(straight, values, order, first + k)
            met = complex_simd.gather(straight, x, columns, position + k)
            straight = simd.multiply_add(factors, met, straight)
            crossed = simd.multiply_add(factors, complex_simd.swap_parts(met), crossed)
        real, imaginary = simd.add_lanes(complex_simd.conjugate(straight)), simd.add_lanes(crossed)
        total = as_element(x, complex(real, imaginary))
    for k in range(whole, length):
        total = multiply_add(_value(values, order, first + k), x[columns[position + k]], total)
    return total


def _generic_dot(row: Row, order: Array | None, x: Array, ahead: int | None) -> Number:
    values, first, columns, position, length = row
    total = as_element(x, 0)
    for k in range(length):
        total = multiply_add(_value(values, order, first + k), x[columns[position + k]], total)
    return total


@inlined
def store_scaled(out: Array, position: int, total: Number, scale: Scale) -> None:
    """`out[position] = alpha * total + beta * out[position]`, which is not read if beta is 0."""
    if scale is not None:
        alpha, beta = scale
        if alpha != 1:  # a complex 1 would turn infinities into NaN
            total = as_element(out, alpha * total)
        if beta == 1:
            total = as_element(out, total + out[position])
        elif beta != 0:
            total = multiply_add(beta, out[position], total)
    out[position] = total


@inlined
def store_row_product(row: int, matrix: CSR, x: Array, out: Array, scale: Scale) -> None:
    """Compute one element of mv."""
    indptr, columns, values = matrix
    entries = Row(values, indptr[row], columns, indptr[row], indptr[row + 1] - indptr[row])
    store_scaled(out, row, row_dot(entries, None, x, None), scale)


@inlined
def chosen_row(matrix: CSR, choices: Array, turn: int, ahead: int) -> tuple[int, int]:
    """The span of the row `choices[turn]`. The row that is `ahead` turns later is prefetched."""
    (indptr, indices, values), last = matrix, len(choices) - 1
    if ahead:
        prefetch(indptr, choices[min(turn + 2 * ahead, last)])
        later = indptr[choices[min(turn + ahead, last)]]
        prefetch(indices, later)
        prefetch(values, later)
    return intp(indptr[choices[turn]]), intp(indptr[choices[turn] + 1])


@in_batches
def add_scaled_row(entry: int, column: int, factor: Number, values: Array, totals: Array) -> None:
    """`totals[column] += factor * values[entry]`, for each entry of a row."""
    totals[column] = multiply_add(factor, values[entry], totals[column])
