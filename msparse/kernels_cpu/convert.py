"""Conversions between row pointers, row numbers and dense arrays, and between dtypes."""

import numpy as np

from msparse._base.arrays import Array, DType, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import CSR, csr
from msparse.kernels_cpu.sharing import assign, elementwise
from msparse.kernels_cpu.stand_ins import structure
from msparse.kernels_cpu.storage import as_bits, contiguous, empty, is_contiguous, zeros

_LARGE = 1 << 18  # elements; NumPy's single thread is as fast below this
_CELLS_PER_ENTRY = 64
_KERNEL_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


@deferring(structure.expand_rows)
def expand_rows(matrix: CSRIndex) -> Array:
    """The row of each entry."""
    rows = empty((matrix.nnz,), position_dtype(matrix.rows))
    _expand_rows(matrix.rows, matrix.indptr, matrix.nnz + matrix.rows, matrix.indptr, rows)
    return rows


@deferring(structure.compress_rows)
def compress_rows(rows: Array, row_count: int) -> Array:
    """The row pointers of entries whose rows are sorted."""
    indptr = zeros((row_count + 1,), position_dtype(len(rows)))
    _mark_row_ends(len(rows), None, len(rows) + row_count, rows, indptr)
    return indptr


@deferring(structure.to_dense)
def to_dense(matrix: CSRIndex, values: Array) -> Array:
    """A (rows, columns, width) array from duplicate-free entries of `width` numbers each."""
    # Pages of zeros that no entry reaches take no memory. Others are quicker to clear in the cache.
    clears = matrix.rows * matrix.columns <= _CELLS_PER_ENTRY * matrix.nnz
    out = (empty if clears else zeros)((matrix.rows, matrix.columns, values.shape[1]), values.dtype)
    stored = csr(matrix, as_bits(contiguous(values)))
    by_row = as_bits(out).reshape(matrix.rows, matrix.columns * values.shape[1])
    _densify(matrix.rows, matrix.indptr, 4 * values.size, stored, clears, by_row)
    return out


@deferring(structure.from_dense)
def from_dense(dense: Array) -> tuple[CSRIndex, Array]:
    """The entries of a 2-D array that are not zero. NaN is one of them."""
    dense = contiguous(dense)
    launch = len(dense), None, dense.size // 2
    indptr = zeros((len(dense) + 1,), np.dtype(np.int64))
    _count_nonzero(*launch, dense, indptr[1:])
    np.cumsum(indptr, out=indptr)
    indices = empty((int(indptr[-1]),), position_dtype(dense.shape[1]))
    values = empty(indices.shape, dense.dtype)
    _collect_nonzero(*launch, dense, (indptr, indices, values))
    return CSRIndex(indptr, indices, dense.shape[1]), values


@ParallelKernel
def _expand_rows(rows: range, indptr: Array, out: Array) -> None:
    """Write the number of each row at all its entries."""
    for row in rows:
        for entry in range(indptr[row], indptr[row + 1]):
            out[entry] = row


@ParallelKernel
def _mark_row_ends(entries: range, rows: Array, indptr: Array) -> None:
    """At the last entry of a row, write where it ends, and any empty rows after it."""
    for entry in entries:
        following = rows[entry + 1] if entry + 1 < len(rows) else len(indptr) - 1
        if following != rows[entry]:
            indptr[rows[entry] + 1] = entry + 1
            for row in range(rows[entry] + 1, following):
                indptr[row + 1] = entry + 1


@ParallelKernel
def _densify(rows: range, matrix: CSR, clears: bool, out: Array) -> None:
    """Copy each entry's numbers to its cell of a flat row of `out`, which it `clears` first."""
    (indptr, indices, values), width = matrix, matrix.values.shape[1]
    for row in rows:
        if clears:
            for slot in range(out.shape[1]):
                out[row, slot] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            for k in range(width):
                out[row, indices[entry] * width + k] = values[entry, k]


@ParallelKernel
def _count_nonzero(rows: range, dense: Array, counts: Array) -> None:
    """Count the cells of each row that are not zero."""
    for row in rows:
        count = 0
        for column in range(dense.shape[1]):
            count += dense[row, column] != 0
        counts[row] = count


@ParallelKernel
def _collect_nonzero(rows: range, dense: Array, out: CSR) -> None:
    """Copy the cells that are not zero to `out`, whose row pointers are known."""
    indptr, indices, values = out
    for row in rows:
        entry, row_end = indptr[row], indptr[row + 1]
        # Every cell is written and only those that count are kept, so there is no branch to miss.
        for column in range(dense.shape[1]):
            if entry == row_end:
                break
            indices[entry], values[entry] = column, dense[row, column]
            entry += dense[row, column] != 0
        if entry < row_end:
            _collect_with_zeros(dense[row], indptr[row], row_end, indices, values)


@inlined
def _collect_with_zeros(cells: Array, entry: int, end: int, indices: Array, values: Array) -> None:
    """Give every entry a valid column, though another thread cleared cells after the count."""
    for column in range(len(cells)):
        if entry < end and (cells[column] != 0 or end - entry == len(cells) - column):
            indices[entry], values[entry] = column, cells[column]
            entry += 1


def is_nonzero(values: Array) -> Array:
    """Which values a sparse tensor has to store. NaN is one of them."""
    return elementwise(np.not_equal, values, 0)


def cast(values: Array, dtype: DType) -> Array:
    """A contiguous copy in `dtype`. NumPy does the casts on which C is undefined."""
    out = empty(values.shape, dtype)
    is_plain = values.dtype.kind in "biu" or values.dtype in _KERNEL_FLOATS
    if is_plain and dtype in _KERNEL_FLOATS and values.size >= _LARGE and is_contiguous(values):
        _cast_to_floats(values.reshape(-1), out.reshape(-1))
    elif dtype == values.dtype:
        assign(out, values)
    else:
        drops_imaginary = values.dtype.kind == "c" and dtype.kind not in "bc"
        with np.errstate(all="ignore"):
            assign(out, values.real if drops_imaginary else values)
    return out


@deferring(structure.cast)
def _cast_to_floats(values: Array, out: Array) -> None:
    _cast(len(out), None, len(out), values, out)


@ParallelKernel
def _cast(positions: range, values: Array, out: Array) -> None:
    """`out[:] = values`."""
    for position in positions:
        out[position] = values[position]
