"""Incomplete LU factorisation with no fill, a row at a time in a dense working row."""

from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.triangle import Triangle
from msparse.kernels_cpu.compiler.intrinsics import Number, multiply_add
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import CSR
from msparse.kernels_cpu.selection import search_row
from msparse.kernels_cpu.storage import zeros

_SEARCH_STEPS = 16  # a pivot's row that is this many times longer is searched, not walked


def factorize(
    lower: Triangle, lower_values: Array, upper: CSRIndex, upper_values: Array, is_hermitian: bool
) -> None:
    """Overwrite a matrix's two parts with its factors. Rows of `upper` start with their pivots.

    Rows that depend on a pivot of 0 are left meaningless.
    """
    parts = (lower.indptr, lower.indices, lower_values), (upper.indptr, upper.indices, upper_values)
    scratch = zeros((upper.rows,), upper_values.dtype), upper.indptr.copy()
    _eliminate(upper.rows, None, 0, *parts, is_hermitian, *scratch)


@ParallelKernel
def _eliminate(
    rows: range, lower: CSR, upper: CSR, is_hermitian: bool, working: Array, cursors: Array
) -> None:
    """Eliminate each row's lower part in the `working` row, and keep what lies in its pattern.

    What lands outside the pattern is never read, since each row first writes its own entries.
    A Hermitian row finds its lower part finished in the rows above, at their `cursors`.
    """
    lower_indptr, lower_indices, lower_values = lower
    indptr, indices, values = upper
    for row in rows:
        left = intp(lower_indptr[row]), intp(lower_indptr[row + 1])
        right = intp(indptr[row]), intp(indptr[row + 1])
        for entry in range(*left):
            working[lower_indices[entry]] = lower_values[entry]
        for entry in range(*right):
            working[indices[entry]] = values[entry]
        for entry in range(*left):
            above = lower_indices[entry]
            pivot, end = intp(indptr[above]), intp(indptr[above + 1])
            if values[pivot] == 0:
                continue
            first, rest = pivot + 1, lower_indices[entry + 1 : left[1]]
            if is_hermitian:
                cursors[above] = first = cursors[above] + 1
                working[above], rest = values[first].conjugate(), rest[:0]
            lower_values[entry] = factor = working[above] / values[pivot]
            if end - first > _SEARCH_STEPS * (len(rest) + right[1] - right[0]):
                for columns in rest, indices[right[0] : right[1]]:
                    _subtract_at(columns, factor, upper, first, end, working)
            else:
                for source in range(first, end):
                    column = indices[source]
                    working[column] = multiply_add(-factor, values[source], working[column])
        for entry in range(*right):
            values[entry] = working[indices[entry]]


@inlined
def _subtract_at(
    columns: Array, factor: Number, upper: CSR, first: int, end: int, working: Array
) -> None:
    """Subtract a multiple of the entries from `first` to `end`, but only in these columns."""
    _, indices, values = upper
    for column in columns:
        source = search_row(indices, first, end - first, column)
        if indices[source] == column:
            working[column] = multiply_add(-factor, values[source], working[column])
